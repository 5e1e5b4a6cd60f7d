// The pipeline: is everything being counted, and how soon?

import { ChartOr } from "./chart.js";
import { compact, count, duration, moment, plural } from "./format.js";
import { Card, Figure, Notice, html, withCode } from "./parts.js";

const TALLIES = {
  impressions: ["Impressions", "counted"],
  clicks: ["Clicks", "credited to their impression"],
  repeat_rewards: ["Repeat rewards", "further rewards on one impression"],
  duplicates: ["Duplicates", "seen before, so counted once"],
  late_clicks: ["Late clicks", "came after the window"],
  waiting_clicks: ["Waiting clicks", "their impression has not come yet"],
  unmatched_clicks: ["Unmatched clicks", "their impression never came"],
  conversions: ["Conversions", "credited to a click"],
  waiting_conversions: ["Waiting conversions", "a click may still come"],
  unmatched_conversions: ["Unmatched conversions", "no click earned them"],
  ignored: ["Ignored", "not meant for any experiment"],
  dead_letters: ["Dead letters", "could not be used"],
};
const SAMPLES_KEPT = 300;
// Answers further apart than this, as after a hidden tab or an outage, are not joined up.
const GAP_MILLISECONDS = 10000;
const samples = [];

/** Throughput is the growth of the tallies between two answers. */
function record({ now, status }) {
  const [last, total] = [samples.at(-1), Object.values(status.events).reduce((sum, tally) => sum + tally, 0)];
  if (last && now <= last.now) return;
  const follows = last && now - last.now < GAP_MILLISECONDS;
  if (last && !follows) samples.push({ now: last.now + 1, rate: null, lag: null });
  const rate = follows ? (1000 * Math.max(total - last.total, 0)) / (now - last.now) : null;
  samples.push({ now, total, rate, lag: status.lag });
  samples.splice(0, samples.length - SAMPLES_KEPT);
}

const Letter = ({ arrival, origin, reason, excerpt }) => html`<li key=${origin}>
  <b>${reason}</b>
  <code>${excerpt}</code>
  <span class="note">${moment(arrival)} · ${origin}</span>
</li>`;

export function PipelinePage({ data }) {
  record(data);
  const { now, status, dead_letters: letters } = data;
  const { rate } = samples.at(-1);
  const freshness = !status.lag ? "Up to date" : status.progress ? duration(Math.max(now - status.progress, 0)) : "Starting";
  const open = status.consumers.reduce((sum, consumer) => sum + consumer.open_rows, 0);
  const chart = (label, field, colour) => html`<${Card} title=${label} note="Since this page was opened.">
    <${ChartOr} label=${label} x=${samples.slice(1).map((sample) => sample.now)} fill="under" formatY=${compact}
      series=${[{ label, colour, values: samples.slice(1).map((sample) => sample[field]) }]} otherwise="Measuring…" />
  <//>`;
  return html`
    <header class="title">
      <div>
        <h1>Pipeline</h1>
        <p class="note">From Kafka to the counts that every experiment learns from</p>
      </div>
    </header>
    ${status.problems.map((problem) => html`<${Notice} tone="warn">${withCode(problem)}<//>`)}
    <div class="figures">
      <${Figure} label="Throughput" value=${rate === null ? "–" : count(rate)} note="events a second" />
      <${Figure} label="Lag" value=${count(status.lag)} note="events not counted yet" />
      <${Figure} label="Freshness" value=${freshness} note=${status.lag ? "everything older is counted" : "everything is counted"} />
      <${Figure} label="Consumers" value=${status.consumers.length} tone=${status.consumers.length ? "" : "bad"}
        note="holding ${plural(open, "open event")}" />
    </div>
    <div class="pair">
      ${chart("Events a second", "rate", "#3b6fe0")} ${chart("Events not counted yet", "lag", "#64748b")}
      <${Card} title="Where every event went" note="Each ends in exactly one of these.">
        <dl class="tallies">
          ${Object.entries(TALLIES).map(
            ([tally, [name, meaning]]) => html`<div>
              <dt>${name} <span class="note">${meaning}</span></dt>
              <dd>${count(status.events[tally])}</dd>
            </div>`,
          )}
        </dl>
      <//>
      <${Card} title="Recent dead letters" note="Messages that could not be used are kept, with the reason.">
        ${letters.length ? html`<ul class="letters" tabindex="0" aria-label="Recent dead letters">${letters.map(Letter)}</ul>` : html`<div class="chart blank note">None.</div>`}
      <//>
    </div>
  `;
}
