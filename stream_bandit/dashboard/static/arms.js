// The table of arms, where they are also paused, resumed and edited.

import { isOutage, send } from "./api.js";
import { addArm, editArm } from "./forms.js";
import { chance, count, matches, money, plural, quoted, share } from "./format.js";
import { ArmName, Badge, Card, Component, Table, html } from "./parts.js";

const ROWS = 10;
const STATES = {
  live: "Live",
  paused: "Paused",
  scheduled: "Starts later",
  ended: "Ended",
  idle: "No recent traffic",
  unlisted: "Not listed",
  archived: "Archived",
  retired: "Retired",
  other: "Over the limit",
};

const isLive = (arm) => arm.state === "live";
const isLearned = (arm) => !["retired", "other"].includes(arm.state);
// Before its first impression, an arm's estimate is only the prior.
const isInformed = (arm) => arm.impressions > 0 && isLearned(arm);

function Interval({ arm, low, high, colour }) {
  const at = (value) => Math.min(Math.max((100 * (value - low)) / (high - low || 1), 0), 100);
  const [left, right] = arm.interval.map(at);
  return html`<span class="range">
    <i style=${{ left: `${left}%`, width: `${right - left}%`, background: colour }} />
    <b style=${{ left: `${at(arm.mean)}%`, background: colour }} />
  </span>`;
}

/** Rows keep their places until the viewer searches, filters or sorts, so that a press never lands on another arm. */
export class Arms extends Component {
  state = { search: "", only: "", rows: ROWS, added: null };
  // The arms that are found, by name, in their order. One that has left the report keeps its last row.
  found = new Map();
  busy = new Set();

  findAgain(changes) {
    this.found = new Map();
    this.setState({ rows: ROWS, added: null, ...changes });
  }

  find({ arms, winner, leader }, { search, only, added }) {
    const rank = (arm) => [
      ...[added, winner, leader].map((name) => arm.arm === name),
      ...[isLive(arm), isLearned(arm), arm.p_best, arm.mean],
    ];
    const byPromise = (a, b) => rank(b).map((part, at) => part - rank(a)[at]).find(Boolean) ?? 0;
    for (const [name, arm] of this.found) this.found.set(name, { ...arm, state: "unlisted" });
    for (const arm of arms) if (this.found.has(arm.arm)) this.found.set(arm.arm, arm);
    const isWanted = (arm) => !this.found.has(arm.arm) && (!only || arm.state === only) && matches(arm.arm, search);
    for (const arm of arms.filter(isWanted).sort(byPromise)) this.found.set(arm.arm, arm);
    return [...this.found.values()];
  }

  async toggle({ arm, state }, { detail: presses }) {
    const { data, actions } = this.props;
    const paused = state !== "paused";
    // The second half of a double tap would undo the first.
    if (presses > 1 || this.busy.has(arm)) return;
    const isLast = state === "live" && data.report.arms.filter(isLive).length === 1;
    if (isLast && !confirm("This is the last live arm. With it paused, the experiment has nothing to show.")) return;
    this.busy.add(arm);
    this.forceUpdate();
    const done = paused ? "paused" : "resumed";
    const change = { action: "edit", name: data.report.experiment, arm, fields: { paused } };
    // A pause goes through whatever has changed meanwhile.
    await send({ ...change, version: paused ? null : data.version }).then(
      () => actions.say("good", `${quoted(arm)} is ${done}.`),
      (error) => actions.say("bad", `${quoted(arm)} ${isOutage(error) ? "may not have been" : "was not"} ${done}. ${error.message}`),
    );
    await actions.refresh();
    this.busy.delete(arm);
    this.forceUpdate();
  }

  name({ arm, state }) {
    const { data: { report, holdout_arm: holdoutArm }, colourOf } = this.props;
    return html`<${ArmName} arm=${arm} colour=${colourOf(arm)} />
      <span class="badges">
        ${arm === report.winner && html`<${Badge} tone="good">Winner<//>`}
        ${state !== "live" && html`<${Badge} tone=${state === "paused" ? "warn" : ""}>${STATES[state]}<//>`}
        ${report.verdict.ruled_out.includes(arm) && html`<${Badge}>Ruled out<//>`}
        ${arm === holdoutArm && html`<${Badge}>Holdout<//>`}
      </span>`;
  }

  buttons(arm) {
    const { data, actions } = this.props;
    const action = arm.state === "paused" ? "Resume" : "Pause";
    const canPause = ["live", "paused", "scheduled", "idle"].includes(arm.state);
    return html`
      ${(canPause || arm.state === "ended") &&
      html`<button aria-label="Edit ${arm.arm}" onClick=${() => actions.open(editArm(data, arm.arm))}>Edit</button>`}
      ${canPause &&
      html`<button class="toggle" aria-label="${action} ${arm.arm}" aria-disabled=${this.busy.has(arm.arm)} onClick=${(event) => this.toggle(arm, event)}>
        ${action}
      </button>`}
    `;
  }

  columns(shown) {
    const { data: { report }, words, colourOf, mayChange } = this.props;
    const ends = shown.filter(isInformed).flatMap((arm) => arm.interval);
    const scale = { low: Math.min(...ends), high: Math.max(...ends) };
    const withNote = (figure, note) => html`${figure}<span class="note under">${note}</span>`;
    const range = (arm) => html`<div>
      <${Interval} arm=${arm} colour=${colourOf(arm.arm)} ...${scale} />
      <span class="note">${arm.interval.map((end) => words.formatBelief(end)).join(" – ")}</span>
    </div>`;
    return [
      { label: "Arm", cell: (arm) => this.name(arm) },
      { label: "Impressions", cell: (arm) => count(arm.impressions) },
      {
        label: "Clicks",
        cell: (arm) => withNote(count(arm.clicks), arm.discounted_clicks >= 0.5 && `${count(arm.discounted_clicks)} discounted`),
      },
      report.conversions != null && {
        label: "Conversions",
        cell: (arm) => withNote(count(arm.conversions), arm.conversion_value > 0 && `worth ${money(arm.conversion_value)}`),
      },
      { label: "Raw rate", cell: (arm) => arm.rate !== null && words.formatRate(arm.rate) },
      report.arms.some((arm) => arm.value !== null) && { label: "Bid", cell: (arm) => arm.value !== null && money(arm.value) },
      { label: "Estimate", cell: (arm) => isInformed(arm) && html`<b>${words.formatBelief(arm.mean)}</b>` },
      { label: "Likely range (95%)", kind: "interval", cell: (arm) => isInformed(arm) && range(arm) },
      { label: "Chance best", cell: (arm) => isLive(arm) && isInformed(arm) && chance(arm.p_best) },
      { label: "Traffic now", cell: (arm) => isLive(arm) && share(arm.share) },
      mayChange && { label: "Actions", kind: "action", cell: (arm) => this.buttons(arm) },
    ];
  }

  tools({ data, mayChange, actions }, { search, only }) {
    const { arms } = data.report;
    const showAdded = ({ arm }) => this.findAgain({ search: "", only: "", added: arm });
    const option = ([state, words]) => {
      const number = arms.filter((arm) => arm.state === state).length;
      return (number > 0 || state === only) && html`<option key=${state} value=${state}>${words} (${count(number)})</option>`;
    };
    return html`<div class="tools">
      ${(arms.length > ROWS || search || only) &&
      html`<input type="search" placeholder="Find an arm" aria-label="Find an arm" value=${search}
          onInput=${({ target }) => this.findAgain({ search: target.value })} />
        <select aria-label="Show" value=${only} onInput=${({ target }) => this.findAgain({ only: target.value })}>
          <option value="">All (${count(arms.length)})</option>
          ${Object.entries(STATES).map(option)}
        </select>`}
      ${arms.length > 1 && html`<button onClick=${() => this.findAgain()}>Best first</button>`}
      ${mayChange && html`<button onClick=${() => actions.open({ ...addArm(data), afterwards: showAdded })}>Add an ad</button>`}
    </div>`;
  }

  render(props, state) {
    const found = this.find(props.data.report, state);
    const shown = found.slice(0, state.rows);
    const none = props.data.report.arms.length ? "No arm matches." : "Arms appear here as impressions name them.";
    return html`<${Card} title="Arms" tools=${this.tools(props, state)}
      note="Each arm is one ad. The estimate steadies the raw rate: it allows for small samples, busy hours and clicks still to come.">
      ${shown.length
        ? html`<${Table} kind="arms" columns=${this.columns(shown)} rows=${shown} keyOf=${({ arm }) => arm} />`
        : html`<p class="none note" role="status">${none}</p>`}
      ${found.length > shown.length &&
      html`<div class="pager">
        <span class="note">${count(shown.length)} of ${plural(found.length, "arm")}</span>
        <button onClick=${() => this.setState({ rows: state.rows + 200 })}>Show more</button>
      </div>`}
    <//>`;
  }
}
