// Changes in words, and the experiment's list of them.

import { goBack, undo } from "./forms.js";
import { count, moment, quoted, sentence, tick } from "./format.js";
import { Card, Component, html } from "./parts.js";

const ROWS = 5;
const FIELDS = { url: "link", value: "bid", min_share: "least share", auto_arms: "serving unlisted arms" };
const ACTIONS = { created: "Created", imported: "Imported", reverted: "Went back", reset: "Reset, from no counts" };
const VALUES = {
  start: moment,
  end: moment,
  min_share: tick,
  holdout: ({ arm, share }) => `${tick(share)} to ${quoted(arm)}`,
  conversions: ({ window }) => `within ${window}`,
};

function valueInWords(field, value) {
  if (value === null) return "none";
  if (typeof value === "boolean") return value ? "yes" : "no";
  return VALUES[field]?.(value) ?? (typeof value === "string" ? value : JSON.stringify(value));
}

function inWords({ arm, field, old, new: value }) {
  if (field === "order") return "Reorder the arms";
  if (field === "archived") return value ? "Archive the experiment" : "Restore the experiment";
  if (field === "paused") return `${value ? "Pause" : "Resume"} ${quoted(arm)}`;
  if (field) {
    const whose = arm === null ? "" : ` of ${quoted(arm)}`;
    return `${sentence(FIELDS[field] ?? field)}${whose}: ${valueInWords(field, old)} → ${valueInWords(field, value)}`;
  }
  if (value === null) return `Remove ${quoted(arm)}`;
  const details = Object.entries(value).map(([name, part]) => `${FIELDS[name] ?? name}: ${valueInWords(name, part)}`);
  return `Add ${quoted(arm)}${details.length ? `, with ${details.join(", ")}` : ""}`;
}

export function headline({ action, edits: { first, total } }) {
  return ACTIONS[action] ?? inWords(first[0]) + (total > 1 ? `, and ${count(total - 1)} more` : "");
}

export const Edits = ({ edits: { first, total } }) => html`<ul class="edits">
  ${first.map((edit) => html`<li>${inWords(edit)}</li>`)}
  ${total > first.length && html`<li class="note">and ${count(total - first.length)} more</li>`}
</ul>`;

export class Changes extends Component {
  state = { isWhole: false };

  row(change) {
    const { data, viewer, actions } = this.props;
    const { version, time, by, via, action, edits } = change;
    const isLatest = version === data.version;
    const isOffered = viewer.may_change && !(isLatest && ["created", "imported", "reset"].includes(action));
    const open = () => actions.open((isLatest ? undo : goBack)(data, change));
    return html`<li key=${version}>
      <div>
        <p class="note">${moment(time)} · <bdi>${by}</bdi> · ${via}</p>
        ${ACTIONS[action] && html`<b>${ACTIONS[action]}</b>`}
        <${Edits} edits=${edits} />
      </div>
      ${isOffered && html`<button onClick=${open}>${isLatest ? "Undo" : "Go back to this"}</button>`}
    </li>`;
  }

  render({ data: { changes } }, { isWhole }) {
    return html`<${Card} title="History" note="The latest changes, from here and from anywhere else. Dashed lines mark them on the charts.">
      <ol class="changes">${(isWhole ? changes : changes.slice(0, ROWS)).map((change) => this.row(change))}</ol>
      ${changes.length > ROWS &&
      html`<div class="pager">
        <button onClick=${() => this.setState({ isWhole: !isWhole })}>${isWhole ? "Hide" : "Show"} earlier changes</button>
      </div>`}
    <//>`;
  }
}
