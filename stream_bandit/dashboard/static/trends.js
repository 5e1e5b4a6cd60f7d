// An experiment's four charts.

import { headline } from "./changes.js";
import { ChartOr } from "./chart.js";
import { GREY } from "./colours.js";
import { count, duration, plural, sentence, tick } from "./format.js";
import { ArmName, Card, html } from "./parts.js";

const SPANS = { "1h": "Hour", "24h": "Day", "30d": "Month", "": "All" };
const DELAY_TICKS = [1, 5, 30, 120, 600, 3600, 6 * 3600, 86400, 7 * 86400].map((seconds) => 1000 * seconds);
const TOO_EARLY = "This chart starts after a little more traffic.";

export function Trends({ data: { charted, series, densities, delays, changes, report, is_paid_by_conversions: isPaid }, query, actions, words, colourOf }) {
  const span = Object.hasOwn(SPANS, query.span) ? query.span : "";
  const byArm = (lines) => charted.map((arm, at) => ({ label: arm, colour: colourOf(arm), values: lines[at] }));
  const others = report.arms.filter((arm) => arm.impressions).length - charted.length;
  const rest = others > 0 ? [{ label: plural(others, "other"), colour: GREY, values: series.shares.at(-1) }] : [];
  const shares = [...byArm(series.shares), ...rest];
  const marks = changes.filter(({ action }) => action !== "created").map((change) => ({ at: change.time, label: headline(change) }));
  const rewards = isPaid ? "conversions" : "clicks";
  const spanButton = ([value, name]) =>
    html`<button aria-pressed=${value === span} onClick=${() => actions.setQuery({ span: value })}>${name}</button>`;
  return html`
    <div class="key">
      <div>${shares.map(({ label, colour }) => html`<${ArmName} arm=${label} colour=${colour} />`)}</div>
      <div class="switch" role="group" aria-label="Period">${Object.entries(SPANS).map(spanButton)}</div>
    </div>
    <div class="pair">
      <${Card} title="Share of traffic" note="Traffic moves to the arms that do best.">
        <${ChartOr} label="Share of traffic over time" x=${series.times} series=${shares} marks=${marks}
          fill="stack" top=${1} formatY=${tick} otherwise=${TOO_EARLY} />
      <//>
      <${Card} title=${words.rate} note="Smoothed over an arm's latest ${count(series.smoothed_over)} impressions, if it has so many.">
        <${ChartOr} label="${words.rate} over time" x=${series.times} series=${byArm(series.rates)} marks=${marks}
          formatY=${words.rateTick} otherwise=${TOO_EARLY} />
      <//>
      <${Card} title="Where the true ${words.belief} lies" note="A narrow curve is a sure one. Curves that overlap are still competing.">
        <${ChartOr} label="Posterior densities" x=${densities.x} series=${byArm(densities.ys)}
          fill="under" top=${1.05} formatX=${words.beliefTick} otherwise=${TOO_EARLY} />
      <//>
      <${Card} title="How soon ${rewards} come" note="The share of ${rewards} that came within each time of their impression.">
        <${ChartOr} label="Delay of ${rewards}" x=${delays.x} series=${[{ label: sentence(rewards), colour: "#64748b", values: delays.ys[0] }]}
          fill="under" top=${1} logX=${DELAY_TICKS} formatX=${duration} formatY=${tick}
          otherwise=${delays.x.length ? "All came within a second." : `No ${rewards} yet.`} />
      <//>
    </div>
  `;
}
