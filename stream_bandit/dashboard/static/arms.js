// The table of arms, where they are also paused and resumed.

import { setPaused } from "./api.js";
import { chance, count, plural, share } from "./format.js";
import { ArmName, Badge, Card, Component, Notice, html } from "./parts.js";

const ROWS = 10;
const STATES = {
  paused: "Paused",
  scheduled: "Starts later",
  ended: "Ended",
  idle: "No recent traffic",
  unlisted: "Not listed",
  retired: "Retired",
  other: "Over the limit",
};

const isLive = (arm) => arm.state === "live";
const isLearned = (arm) => !["retired", "other"].includes(arm.state);
/** Small differences in the chance of being best are noise, and would make rows jump. */
export const byPromise = (a, b) =>
  isLive(b) - isLive(a) ||
  isLearned(b) - isLearned(a) ||
  Math.round(10 * b.p_best) - Math.round(10 * a.p_best) ||
  b.mean - a.mean;

function Interval({ arm, low, high, colour }) {
  const at = (value) => Math.min(Math.max((100 * (value - low)) / (high - low || 1), 0), 100);
  const [left, right] = arm.interval.map(at);
  return html`<span class="range">
    <i style=${{ left: `${left}%`, width: `${right - left}%`, background: colour }} />
    <b style=${{ left: `${at(arm.mean)}%`, background: colour }} />
  </span>`;
}

export class Arms extends Component {
  state = { search: "", rows: ROWS, busy: null, problem: null, held: null };

  async toggle({ arm, state }) {
    const { report, onChanged } = this.props;
    const pausing = state !== "paused";
    const isLast = pausing && state === "live" && report.arms.filter(isLive).length === 1;
    if (isLast && !confirm("This is the last live arm. With it paused, the experiment has nothing to show.")) return;
    this.setState({ busy: arm, problem: null });
    try {
      await setPaused(report.experiment, arm, pausing);
      await onChanged();
    } catch (error) {
      this.setState({ problem: `${arm} may not have been ${pausing ? "paused" : "resumed"}. ${error.message}` });
    }
    this.setState({ busy: null });
  }

  badges({ arm, state }) {
    const { report, holdoutArm } = this.props;
    return html`
      ${arm === report.winner && html`<${Badge} tone="good">Winner<//>`}
      ${report.verdict.ruled_out.includes(arm) && html`<${Badge}>Ruled out<//>`}
      ${STATES[state] && html`<${Badge} tone=${state === "paused" ? "warn" : ""}>${STATES[state]}<//>`}
      ${arm === holdoutArm && html`<${Badge}>Holdout<//>`}
    `;
  }

  row(arm, scale) {
    const { report, words, colourOf } = this.props;
    // Before any traffic, a belief is only the prior.
    const isInformed = report.impressions > 0 && isLearned(arm);
    const action = arm.state === "paused" ? "Resume" : "Pause";
    return html`<tr key=${arm.arm} class=${isLive(arm) ? "" : "resting"}>
      <th scope="row"><div><${ArmName} arm=${arm.arm} colour=${colourOf(arm.arm)} />${this.badges(arm)}</div></th>
      <td data-label="Impressions">${count(arm.impressions)}</td>
      <td data-label="Clicks">${count(arm.clicks)}</td>
      <td data-label="Raw rate">${arm.rate === null ? "–" : words.formatRate(arm.rate)}</td>
      <td data-label="Estimate"><b>${isInformed ? words.formatBelief(arm.mean) : "–"}</b></td>
      <td class="interval">
        ${isInformed &&
        html`<div>
          <${Interval} arm=${arm} colour=${colourOf(arm.arm)} ...${scale} />
          <span class="note">${arm.interval.map((end) => words.formatBelief(end)).join(" – ")}</span>
        </div>`}
      </td>
      <td data-label="Chance best">${isLive(arm) && isInformed ? chance(arm.p_best) : "–"}</td>
      <td data-label="Traffic now">${isLive(arm) ? share(arm.share) : "–"}</td>
      <td class="action">
        ${["live", "paused", "scheduled"].includes(arm.state) &&
        html`<button aria-label="${action} ${arm.arm}" disabled=${this.state.busy === arm.arm} onClick=${() => this.toggle(arm)}>
          ${action}
        </button>`}
      </td>
    </tr>`;
  }

  render({ report }, { search, rows, problem, held }) {
    const sorted = [...report.arms].sort(byPromise);
    // Rows keep their places under the pointer, so that a click cannot pause another arm.
    if (held) sorted.sort((a, b) => (held.get(a.arm) ?? held.size) - (held.get(b.arm) ?? held.size));
    const hold = () => this.setState({ held: new Map(sorted.map(({ arm }, place) => [arm, place])) });
    const found = sorted.filter(({ arm }) => arm.toLowerCase().includes(search.toLowerCase()));
    const shown = found.slice(0, rows);
    const ends = shown.flatMap((arm) => arm.interval);
    const scale = { low: Math.min(...ends), high: Math.max(...ends) };
    const finder = html`<input
      type="search"
      placeholder="Find an arm"
      aria-label="Find an arm"
      value=${search}
      onInput=${({ target }) => this.setState({ search: target.value })}
    />`;
    return html`<${Card}
      title="Arms"
      note="The estimate steadies the raw rate: it allows for small samples, busy hours and clicks still to come."
      tools=${sorted.length > ROWS && finder}
    >
      ${problem && html`<${Notice} tone="bad">${problem}<//>`}
      <table class="arms" onPointerEnter=${hold} onPointerLeave=${() => this.setState({ held: null })}>
        <thead>
          <tr>
            <th>Arm</th><td>Impressions</td><td>Clicks</td><td>Raw rate</td><td>Estimate</td>
            <td class="interval">Likely range (95%)</td><td>Chance best</td><td>Traffic now</td><td />
          </tr>
        </thead>
        <tbody>${shown.map((arm) => this.row(arm, scale))}</tbody>
      </table>
      ${found.length > rows &&
      html`<div class="pager">
        <span class="note">${count(rows)} of ${plural(found.length, "arm")}</span>
        <button onClick=${() => this.setState({ rows: rows + 200 })}>Show more</button>
      </div>`}
    <//>`;
  }
}
