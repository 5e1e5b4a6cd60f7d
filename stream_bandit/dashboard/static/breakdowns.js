// Results by segment, placement and feature.

import { GREY } from "./colours.js";
import { chance, count, percent, rate, tick } from "./format.js";
import { ArmName, Card, Table, html } from "./parts.js";

const partOf = (shown, total) => (total > shown.length ? ` These are the ${shown.length} largest of ${count(total)}.` : "");
const bar = (part) => html`<span class="bar"><i style=${{ width: `${100 * part}%` }} /></span>`;
const COUNTS = [
  { label: "Impressions", cell: ({ impressions }) => count(impressions) },
  { label: "Clicks", cell: ({ clicks }) => count(clicks) },
];

export function Segments({ data: { report }, words, colourOf }) {
  const ofLeader = (format) => ({ arms, leader }) => leader && format(arms.find(({ arm }) => arm === leader));
  const part = ({ arm, share }) =>
    colourOf(arm) !== GREY && html`<i title="${arm}: ${tick(share)}" style=${{ width: `${100 * share}%`, background: colourOf(arm) }} />`;
  const columns = [
    { label: "Segment", cell: ({ segment }) => html`<bdi>${segment || "No segment"}</bdi>` },
    ...COUNTS,
    { label: "Leader", kind: "text", cell: ofLeader(({ arm }) => html`<${ArmName} arm=${arm} colour=${colourOf(arm)} />`) },
    { label: "Estimate", cell: ofLeader(({ mean }) => words.formatBelief(mean)) },
    { label: "Chance best", cell: ofLeader(({ p_best }) => chance(p_best)) },
    { label: "Traffic now", kind: "interval", cell: ({ arms }) => html`<span class="split">${arms.map(part)}</span>` },
  ];
  return html`<${Card} title="Segments" note="Each segment can have its own best arm.${partOf(report.segments, report.segment_count)}">
    <${Table} columns=${columns} rows=${report.segments} keyOf=${({ segment }) => segment} />
  <//>`;
}

export function Placements({ data: { placements, placement_count: total } }) {
  const rateOf = ({ clicks, impressions }) => clicks / impressions;
  const best = Math.max(...placements.map(rateOf)) || 1;
  const columns = [
    { label: "Placement", cell: ({ placement }) => html`<bdi>${placement || "No placement"}</bdi>` },
    ...COUNTS,
    { label: "Click rate", kind: "interval", cell: (one) => html`<div>${bar(rateOf(one) / best)}${rate(rateOf(one))}</div>` },
  ];
  return html`<${Card} title="Placements" note="Estimates allow for where each arm was shown.${partOf(placements, total)}">
    <${Table} columns=${columns} rows=${placements} keyOf=${({ placement }) => placement} />
  <//>`;
}

export function Features({ data: { report: { features } } }) {
  const most = Math.max(0.25, ...features.flatMap((one) => [one.on_choice, one.on_reward]));
  const effect = (size) => html`<div>${bar(size / most)}±${percent(size, 0)}</div>`;
  const columns = [
    { label: "Feature", cell: ({ feature }) => html`<bdi>${feature}</bdi>` },
    { label: "Changes which arm is best", kind: "interval", cell: (one) => effect(one.on_choice) },
    { label: "Changes all arms alike", kind: "interval", cell: (one) => effect(one.on_reward) },
  ];
  return html`<${Card} title="What matters" note="The arm is chosen for each visitor, so the leader is only the best on average.">
    <${Table} columns=${columns} rows=${features} keyOf=${({ feature }) => feature} />
  <//>`;
}
