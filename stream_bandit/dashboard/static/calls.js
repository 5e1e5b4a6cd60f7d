// The calls that an ad server makes, ready to paste into a terminal.

import { Card, html } from "./parts.js";

const inShell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

export function FirstCalls({ data: { report }, viewer }) {
  const key = viewer.has_key ? ' -H "Authorization: Bearer $DECIDE_KEY"' : "";
  const call = (route, body) => `curl ${inShell(new URL(`v1/${route}`, location).href)}${key} \\\n  -d ${inShell(JSON.stringify(body))}`;
  const { experiment, arms } = report;
  const shown = { impression_id: `try-${experiment}`, experiment, arm: arms[0]?.arm ?? "ad-1" };
  const steps = [
    ["Ask which ad to show.", call("decide", arms.length ? { experiment } : { experiment, arms: ["ad-1", "ad-2"] })],
    ["Once it is shown, send the decision back whole, as the impression. This shorter one will do for a try.", call("impressions", shown)],
    ["If it is clicked, send its id.", call("clicks", { impression_id: shown.impression_id })],
  ];
  return html`<${Card} title="Waiting for the first impression" note="Results appear here seconds after your ad server makes these calls.">
    <ol class="calls">${steps.map(([words, command]) => html`<li>${words}<pre>${command}</pre></li>`)}</ol>
  <//>`;
}
