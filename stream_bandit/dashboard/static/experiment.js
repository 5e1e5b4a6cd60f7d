// One experiment: its state, the verdict and the gains, above its charts, arms and history.

import { downloadCsv } from "./api.js";
import { Arms } from "./arms.js";
import { Features, Placements, Segments } from "./breakdowns.js";
import { FirstCalls } from "./calls.js";
import { Changes } from "./changes.js";
import { coloursOf } from "./colours.js";
import { setArchived, setHoldout, ship, unfreeze } from "./forms.js";
import { count, money, plural, rate, signed, wordsFor } from "./format.js";
import { ArmName, Badge, Figure, Notice, html, withCode } from "./parts.js";
import { Trends } from "./trends.js";

const POLICIES = {
  thompson: "Thompson sampling",
  textbook: "textbook Thompson sampling",
  ucb: "upper confidence bounds",
  "epsilon-greedy": "epsilon-greedy",
  uniform: "an even split",
};
const IDLE = {
  no_live_arms: ["bad", "No arm is live, so requests for this experiment fail. Resume or add one."],
  scheduled: ["warn", "No arm is live until the next one starts. Requests for this experiment fail until then."],
  ended: ["warn", "No arm is live: this experiment has ended, and requests for it fail."],
};

function Title({ data, live, viewer, mayChange, actions }) {
  const { experiment, archived, policy, window } = data.report;
  const about = [plural(live, "live arm"), `chosen by ${POLICIES[policy]}`, `clicks count for ${window}`];
  const download = (byDay) => () =>
    downloadCsv(experiment, byDay).catch((error) => actions.say("bad", `The file could not be made. ${error.message}`));
  return html`<header class="title">
    <div>
      <h1>
        <bdi>${experiment}</bdi> ${archived && html`<${Badge}>Archived<//>`} ${data.frozen && html`<${Badge} tone="warn">Frozen<//>`}
      </h1>
      <p class="note">${about.join(" · ")}</p>
    </div>
    <div class="tools">
      <button onClick=${download(false)}>Results CSV</button>
      <button onClick=${download(true)}>Daily CSV</button>
      ${mayChange && html`<button onClick=${() => actions.open(setHoldout(data))}>Holdout</button>`}
      ${viewer.may_change &&
      html`<button onClick=${() => actions.open(setArchived(data, !archived))}>${archived ? "Restore" : "Archive"}</button>`}
    </div>
  </header>`;
}

const Notices = ({ data, mayChange, actions }) => html`
  ${data.idle && html`<${Notice} tone=${IDLE[data.idle][0]}>${IDLE[data.idle][1]}<//>`}
  ${data.frozen &&
  html`<${Notice} tone="warn">
    It is frozen: events are counted, but estimates and shares stay as they were.
    ${mayChange && html`<button onClick=${() => actions.open(unfreeze(data))}>Unfreeze</button>`}
  <//>`}
  ${data.report.warnings.map((warning) => html`<${Notice} tone="warn">${withCode(warning)}<//>`)}
`;

function Verdict({ data, live, colourOf, mayChange, actions }) {
  const { winner, leader, verdict } = data.report;
  const name = (arm) => html`<${ArmName} arm=${arm} colour=${colourOf(arm)} />`;
  const best = winner ?? leader;
  const headline = winner ? html`${name(winner)} is the winner` : leader && html`${name(leader)} leads, but there is no winner yet`;
  return html`<section class="card verdict ${winner ? "won" : ""}">
    <div>
      <h2>${headline ?? (live > 1 ? "No winner yet" : "No winner")}</h2>
      <p>${winner ? verdict.explanation : withCode(verdict.explanation)}</p>
      ${winner && leader && leader !== winner && html`<p>Lately ${name(leader)} leads, and so gets more traffic.</p>`}
    </div>
    ${mayChange && best && live > 1 &&
    html`<button class=${winner ? "primary" : ""} onClick=${() => actions.open(ship(data, best))}>Ship the ${winner ? "winner" : "leader"}</button>`}
  </section>`;
}

function Gain({ label, gain, otherwise }) {
  if (!gain) return html`<${Figure} label=${label} value="–" note=${otherwise} />`;
  const [low, high] = gain.interval;
  const lift = gain.baseline > 0 && html` <small>${signed((100 * gain.value) / gain.baseline)}%</small>`;
  return html`<${Figure}
    label=${label}
    value=${html`${signed(gain.value)}${lift}`}
    tone=${low > 1e-8 ? "good" : high < -1e-8 ? "bad" : ""}
    note="likely ${signed(low)} to ${signed(high)}"
  />`;
}

function Figures({ data: { report, holdout_arm: holdoutArm }, live, words }) {
  const discounted = report.discounted_clicks >= 0.5 ? `; ${count(report.discounted_clicks)} discounted` : "";
  const standing = report.arms.filter(({ arm, state }) => state === "live" && !report.verdict.ruled_out.includes(arm));
  return html`<div class="figures">
    <${Figure} label="Impressions" value=${count(report.impressions)} note="since the start" />
    <${Figure} label="Clicks" value=${count(report.clicks)} note="${rate(report.clicks / report.impressions)} of impressions${discounted}" />
    ${report.conversions != null &&
    html`<${Figure} label="Conversions" value=${count(report.conversions)} note="worth ${money(report.conversion_value)}" />`}
    ${report.earned !== null && html`<${Figure} label="Earned" value=${money(report.earned)} note="at the bids of the time" />`}
    <${Gain} label="${words.gain} gained over an even split" gain=${report.gain_over_even_split} otherwise="needs decisions forwarded whole" />
    ${holdoutArm || report.gain_over_holdout
      ? html`<${Gain} label="${words.gain} gained over the holdout" gain=${report.gain_over_holdout} otherwise="no comparable holdout traffic yet" />`
      : html`<${Figure} label="Still in the running" value=${count(standing.length)} note="of ${plural(live, "live arm")}" />`}
  </div>`;
}

export function ExperimentPage(props) {
  const { data, viewer } = props;
  const { report } = data;
  const shared = {
    ...props,
    live: report.arms.filter((arm) => arm.state === "live").length,
    mayChange: viewer.may_change && !report.archived,
    words: wordsFor(report),
    colourOf: coloursOf(report, data.charted),
  };
  const parts = [
    Title,
    Notices,
    ...(report.impressions ? [Verdict, Figures, Trends] : [!report.archived && FirstCalls]),
    Arms,
    report.features.length && Features,
    report.segments.length && Segments,
    data.placements.length && Placements,
    data.changes.length && Changes,
  ];
  return parts.filter(Boolean).map((Part) => html`<${Part} key=${Part.name} ...${shared} />`);
}
