// One experiment: the verdict, the gains, the arms and their charts.

import { Arms, byPromise } from "./arms.js";
import { ChartOr } from "./chart.js";
import { GREY, coloursOf } from "./colours.js";
import { chance, count, duration, percent, plural, signed, tick, wordsFor } from "./format.js";
import { ArmName, Badge, Card, Empty, Figure, Notice, html, withCode } from "./parts.js";

const POLICIES = {
  thompson: "Thompson sampling",
  textbook: "textbook Thompson sampling",
  ucb: "upper confidence bounds",
  "epsilon-greedy": "epsilon-greedy",
  uniform: "an even split",
};
const SPANS = { "1h": "Hour", "24h": "Day", "30d": "Month", "": "All" };
const DELAY_TICKS = [1, 5, 30, 120, 600, 3600, 6 * 3600, 86400, 7 * 86400].map((seconds) => 1000 * seconds);
const TOO_EARLY = "This chart starts after a little more traffic.";

function Verdict({ report, colourOf }) {
  const { winner, explanation } = report.verdict;
  const leader = [...report.arms].sort(byPromise).find((arm) => arm.state === "live");
  const name = (arm) => html`<${ArmName} arm=${arm} colour=${colourOf(arm)} />`;
  if (winner) {
    return html`<section class="card verdict won"><h2>${name(winner)} is the winner</h2><p>${explanation}</p></section>`;
  }
  const isLeading = leader && report.clicks > 0;
  return html`<section class="card verdict">
    <h2>${isLeading ? html`${name(leader.arm)} leads, but there is no winner yet` : "No winner yet"}</h2>
    <p>${withCode(explanation)}</p>
  </section>`;
}

function Gain({ label, gain, otherwise }) {
  if (!gain) return html`<${Figure} label=${label} value="–" note=${otherwise} />`;
  const [low, high] = gain.interval;
  const lift = gain.baseline > 0 && html` <small>${signed(gain.value / gain.baseline, (x) => percent(x, 0))}</small>`;
  return html`<${Figure}
    label=${label}
    value=${html`${signed(gain.value)}${lift}`}
    tone=${low > 0 ? "good" : high < 0 ? "bad" : ""}
    note="likely ${signed(low)} to ${signed(high)}"
  />`;
}

function Charts({ data: { charted, history, densities, delays, report }, span, setQuery, words, colourOf }) {
  const byArm = (lines) => charted.map((arm, at) => ({ label: arm, colour: colourOf(arm), values: lines[at] }));
  const others = report.arms.length - charted.length;
  const rest = others ? [{ label: plural(others, "other"), colour: GREY, values: history.shares.at(-1) }] : [];
  const shares = [...byArm(history.shares), ...rest];
  const spanButton = ([value, name]) =>
    html`<button aria-pressed=${value === span} onClick=${() => setQuery({ span: value })}>${name}</button>`;
  return html`
    <div class="key">
      <div>${shares.map(({ label, colour }) => html`<${ArmName} arm=${label} colour=${colour} />`)}</div>
      <div class="switch" role="group" aria-label="Period">${Object.entries(SPANS).map(spanButton)}</div>
    </div>
    <div class="pair">
      <${Card} title="Share of traffic" note="Traffic moves to the arms that do best.">
        <${ChartOr} label="Share of traffic over time" x=${history.times} series=${shares}
          fill="stack" top=${1} formatY=${tick} otherwise=${TOO_EARLY} />
      <//>
      <${Card} title=${words.rate} note="Smoothed over an arm's latest ${count(history.smoothed_over)} impressions, if it has so many.">
        <${ChartOr} label="${words.rate} over time" x=${history.times} series=${byArm(history.rates)}
          formatY=${words.rateTick} otherwise=${TOO_EARLY} />
      <//>
      <${Card} title="Where the true ${words.belief} lies" note="A narrow curve is a sure one. Curves that overlap are still competing.">
        <${ChartOr} label="Posterior densities" x=${densities.x} series=${byArm(densities.ys)}
          fill="under" top=${1.05} formatX=${words.beliefTick} otherwise=${TOO_EARLY} />
      <//>
      <${Card} title="How soon clicks come" note="The share of clicks that came within each time of their impression.">
        <${ChartOr} label="Click delay" x=${delays.x} series=${[{ label: "Clicks", colour: "#64748b", values: delays.ys[0] }]}
          fill="under" top=${1} logX=${DELAY_TICKS} formatX=${duration} formatY=${tick}
          otherwise=${report.clicks ? "All came within a second." : "No clicks yet."} />
      <//>
    </div>
  `;
}

function Segments({ report: { segments, segment_count: total }, words, colourOf }) {
  const row = ({ segment, impressions, clicks, arms }) => {
    const [leader] = [...arms].sort(byPromise);
    const served = arms.filter((arm) => colourOf(arm.arm) !== GREY);
    return html`<tr key=${segment}>
      <th scope="row"><div><bdi>${segment || "No segment"}</bdi></div></th>
      <td data-label="Impressions">${count(impressions)}</td>
      <td data-label="Clicks">${count(clicks)}</td>
      <td data-label="Leader" class="text">${leader && html`<${ArmName} arm=${leader.arm} colour=${colourOf(leader.arm)} />`}</td>
      <td data-label="Estimate">${leader && words.formatBelief(leader.mean)}</td>
      <td data-label="Chance best">${leader && chance(leader.p_best)}</td>
      <td class="interval">
        <span class="split">
          ${served.map(({ arm, share }) => html`<i title="${arm}: ${tick(share)}" style=${{ width: `${100 * share}%`, background: colourOf(arm) }} />`)}
        </span>
      </td>
    </tr>`;
  };
  const part = total > segments.length ? ` These are the ${segments.length} largest of ${count(total)}.` : "";
  return html`<${Card} title="Segments" note="Each segment can have its own best arm.${part}">
    <table>
      <thead>
        <tr>
          <th>Segment</th><td>Impressions</td><td>Clicks</td><td class="text">Leader</td><td>Estimate</td>
          <td>Chance best</td><td class="interval">Traffic now</td>
        </tr>
      </thead>
      <tbody>${segments.map(row)}</tbody>
    </table>
  <//>`;
}

function Features({ report: { features } }) {
  const most = Math.max(0.25, ...features.flatMap((one) => [one.on_choice, one.on_reward]));
  const effect = (label, size) => html`<td class="interval" data-label=${label}>
    <div><span class="bar"><i style=${{ width: `${(100 * size) / most}%` }} /></span>±${percent(size, 0)}</div>
  </td>`;
  const [choice, reward] = ["Changes which arm is best", "Changes all arms alike"];
  return html`<${Card} title="What matters" note="The arm is chosen for each visitor, so the leader is only the best on average.">
    <table>
      <thead><tr><th>Feature</th><td class="interval">${choice}</td><td class="interval">${reward}</td></tr></thead>
      <tbody>
        ${features.map(
          (one) => html`<tr key=${one.feature}>
            <th scope="row"><div><bdi>${one.feature}</bdi></div></th>
            ${effect(choice, one.on_choice)}${effect(reward, one.on_reward)}
          </tr>`,
        )}
      </tbody>
    </table>
  <//>`;
}

export function ExperimentPage({ data, query, setQuery, onChanged }) {
  const { report } = data;
  const look = { report, words: wordsFor(report), colourOf: coloursOf(report, data.charted) };
  const live = report.arms.filter((arm) => arm.state === "live").length;
  const about = [`${plural(live, "live arm")}`, `chosen by ${POLICIES[report.policy]}`, `clicks count for ${report.window}`];
  return html`
    <header class="title">
      <div>
        <h1><bdi>${report.experiment}</bdi> ${report.archived && html`<${Badge}>Archived<//>`}</h1>
        <p class="note">${about.join(" · ")}</p>
      </div>
    </header>
    ${report.warnings.map((warning) => html`<${Notice} tone="warn">${withCode(warning)}<//>`)}
    ${report.impressions === 0
      ? html`<${Empty} title="Waiting for the first impression">
          <p>Results appear here seconds after your ad server sends impressions for this experiment.</p>
        <//>`
      : html`
          <${Verdict} ...${look} />
          <div class="figures">
            <${Figure} label="Impressions" value=${count(report.impressions)} note="since the start" />
            <${Figure} label="Clicks" value=${count(report.clicks)} note="${percent(report.clicks / report.impressions)} of impressions" />
            <${Gain} label="${look.words.gain} gained over an even split" gain=${report.gain_over_even_split}
              otherwise="needs decisions forwarded whole" />
            ${data.holdout_arm || report.gain_over_holdout
              ? html`<${Gain} label="${look.words.gain} gained over the holdout" gain=${report.gain_over_holdout}
                  otherwise="no comparable holdout traffic yet" />`
              : html`<${Figure} label="Still in the running" value=${count(live - report.verdict.ruled_out.length)}
                  note="of ${plural(live, "live arm")}" />`}
          </div>
          <${Charts} data=${data} span=${query.span ?? ""} setQuery=${setQuery} ...${look} />
        `}
    ${report.arms.length > 0 && html`<${Arms} holdoutArm=${data.holdout_arm} onChanged=${onChanged} ...${look} />`}
    ${report.features.length > 0 && html`<${Features} ...${look} />`}
    ${report.segments.length > 0 && html`<${Segments} ...${look} />`}
  `;
}
