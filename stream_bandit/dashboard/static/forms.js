// Each change that the dashboard offers, as ChangeForm takes it.

import { addressOf } from "./address.js";
import { read } from "./api.js";
import { moment, quoted } from "./format.js";

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const optional = (text) => text || null;

const required = (problem) => (text) => {
  if (!text) throw new Error(problem);
  return text;
};

function number(text) {
  if (text && !/^(\d+\.?\d*|\.\d+)(e-?\d+)?$/.test(text)) throw new Error("Expected a number of 0 or more, such as 0.25.");
  return text ? Number(text) : null;
}

// Rounding keeps 7% from becoming 7.000000000000001%.
const asPercent = (share) => (share ? String(+(100 * share).toPrecision(12)) : "");

function fromPercent(text) {
  const percent = Number(text.replace(/\s*%$/, ""));
  if (!(percent >= 0 && percent <= 100)) throw new Error("Expected a percentage from 0 to 100.");
  return +(percent / 100).toPrecision(12);
}

function asLocalTime(text) {
  const time = new Date(text);
  return text ? new Date(time - 60000 * time.getTimezoneOffset()).toISOString().slice(0, 16) : "";
}

const fromLocalTime = (text) => (text ? new Date(text).toISOString() : null);

const ARM_FIELDS = [
  { name: "payload", label: "Payload", rows: 3, parse: optional, hint: "JSON or plain text, which your ad server gets with each decision." },
  { name: "url", label: "Link", parse: optional, hint: "Where a click leads, such as https://shop.example/sale." },
  { name: "value", label: "Bid", inputmode: "decimal", parse: number, hint: "What a click is worth." },
  { name: "min_share", label: "Least share (%)", inputmode: "decimal", parse: fromPercent, hint: "Traffic set aside for it." },
  { name: "start", label: "Start", type: "datetime-local", parse: fromLocalTime, hint: `In ${ZONE} time.` },
  { name: "end", label: "End", type: "datetime-local", parse: fromLocalTime, hint: "Leave it empty to run on." },
];

/** For a change that is judged from what the page shows, until the viewer asks for the latest version. */
const asShown = ({ report, version }) => (isAgain) => (isAgain ? read("form", { name: report.experiment }) : { version });

export const createExperiment = () => ({
  title: "New experiment",
  note: "A set of ads that compete for one place. Payloads, links and bids can be added next.",
  submit: "Create",
  done: "Created.",
  fields: [
    { name: "name", label: "Name", parse: required("Give it a name."), hint: "Your ad server asks by this name, such as home-banner." },
    {
      name: "arms",
      label: "Arms (the ads)",
      rows: 4,
      parse: (text) => (text ? text.split("\n").map((line) => line.trim()).filter(Boolean) : "auto"),
      hint: "One name on each line. Leave it empty to serve any arm that a request names.",
    },
    { name: "reward", label: "Aim for", parse: String, options: { click: "Clicks", revenue: "Revenue", count: "Number of events" } },
    { name: "window", label: "Clicks count for", inputmode: "text", parse: required("Give a time, such as 30m."), hint: "Such as 30m or 6h." },
    { name: "conversions", label: "Conversions count for", inputmode: "text", parse: (text) => (text ? { window: text } : null), hint: "Such as 7d. Leave it empty for none." },
  ],
  load: () => ({ texts: { reward: "click", window: "30m" } }),
  request: ({ name, ...fields }) => ({ action: "create", name, fields }),
  afterwards: ({ name }) => location.assign(addressOf("experiment", { name })),
});

export const addArm = ({ report }) => ({
  title: "Add an ad",
  note: "It is served at once, unless it starts later.",
  submit: "Add",
  done: "Added.",
  fields: [{ name: "name", label: "Name", parse: required("Give it a name."), hint: "It cannot be changed later." }, ...ARM_FIELDS],
  load: () => ({}),
  request: ({ name, ...fields }) => ({ action: "add", name: report.experiment, arm: name, fields }),
});

export const editArm = (data, arm) => ({
  title: `Edit ${quoted(arm)}`,
  submit: "Save",
  done: "Saved.",
  fields: ARM_FIELDS,
  other: removeArm(data, arm),
  async load() {
    const { version, arm: listed } = await read("form", { name: data.report.experiment, arm });
    const { payload, url, value, min_share: share, start, end } = listed ?? {};
    const texts = { payload, url, value: String(value ?? ""), min_share: asPercent(share), start: asLocalTime(start), end: asLocalTime(end) };
    return { version, texts, isListed: Boolean(listed) };
  },
  request: (_values, fields) => ({ action: "edit", name: data.report.experiment, arm, fields }),
});

const removeArm = (data, arm) => ({
  title: `Remove ${quoted(arm)}`,
  note: data.auto_arms
    ? "It loses its settings, but is still served to requests that name it. To stop that, pause it instead."
    : "It is no longer served. Its results stay.",
  submit: "Remove",
  done: "Removed.",
  load: asShown(data),
  request: () => ({ action: "remove", name: data.report.experiment, arm }),
});

export const setHoldout = ({ report }) => ({
  title: "Holdout",
  note: "A share of visitors always gets one arm, such as your old default, so that the gain over it can be measured.",
  submit: "Save",
  done: "Saved.",
  fields: [
    { name: "arm", label: "Arm", parse: optional, suggestions: report.arms.map(({ arm }) => arm), hint: "Leave it empty for no holdout." },
    {
      name: "share",
      label: "Share (%)",
      inputmode: "decimal",
      parse: (text, { arm }) => arm && fromPercent(required("Give a share, such as 5.")(text)),
    },
  ],
  async load() {
    const { version, holdout } = await read("form", { name: report.experiment });
    return { version, texts: { arm: holdout?.arm, share: asPercent(holdout?.share ?? 0.05) } };
  },
  request: (holdout) => ({ action: "set", name: report.experiment, fields: { holdout: holdout.arm && holdout } }),
});

export const ship = (data, arm) => ({
  title: `Ship ${quoted(arm)}`,
  note: `${arm === data.report.winner ? "" : "It is not proven to be the best yet. "}Every other arm is paused, so that this one gets all traffic.`,
  submit: "Ship",
  done: "Shipped.",
  load: asShown(data),
  request: () => ({ action: "ship", name: data.report.experiment, arm }),
});

export const unfreeze = (data) => ({
  title: "Unfreeze",
  note: "It learns again, from all that was counted meanwhile too.",
  submit: "Unfreeze",
  done: "Learning again.",
  load: asShown(data),
  request: () => ({ action: "set", name: data.report.experiment, fields: { frozen: false } }),
});

export const setArchived = (data, archived) => ({
  title: `${archived ? "Archive" : "Restore"} ${quoted(data.report.experiment)}`,
  note: archived ? "Requests for it will fail. Its results are kept, and it can be restored." : "It is served again, from where it stopped.",
  submit: archived ? "Archive" : "Restore",
  done: archived ? "Archived." : "Restored.",
  load: asShown(data),
  request: () => ({ action: "archive", name: data.report.experiment, archived }),
});

const revert = (data, to, words) => ({
  ...words,
  load: asShown(data),
  request: () => ({ action: "revert", name: data.report.experiment, to }),
});

export const undo = (data, { previous }) => revert(data, previous, { title: "Undo the last change", submit: "Undo", done: "Undone." });

export const goBack = (data, { version, time }) =>
  revert(data, version, { title: `Go back to ${moment(time)}`, note: "Every change since then is undone.", submit: "Go back", done: "Gone back." });
