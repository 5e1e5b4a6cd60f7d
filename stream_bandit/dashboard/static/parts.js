// The pieces that pages share. Values in a template become text, never markup.

import htm from "./vendor/htm/htm.module.js";
import { h } from "./vendor/preact/preact.module.js";

export { Component, render } from "./vendor/preact/preact.module.js";
export const html = htm.bind(h);

export const Card = ({ title, note, tools, children }) => html`
  <section class="card">
    <header>
      <div>
        <h2>${title}</h2>
        ${note && html`<p class="note">${note}</p>`}
      </div>
      ${tools}
    </header>
    ${children}
  </section>
`;

export const Figure = ({ label, value, note, tone = "" }) => html`
  <div class="card figure">
    <span class="note">${label}</span>
    <strong class=${tone}>${value}</strong>
    <span class="note">${note}</span>
  </div>
`;

export const Badge = ({ tone, children }) => html`<span class="badge ${tone || "plain"}">${children}</span>`;

export const Notice = ({ tone, children }) => html`<p class="notice ${tone}" role="alert">${children}</p>`;

/** The service's messages put commands and settings in backticks. */
export const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));

export const ArmName = ({ arm, colour }) => html`
  <span class="arm"><i style=${{ background: colour }} /><bdi>${arm}</bdi></span>
`;

export const Empty = ({ title, children }) => html`
  <div class="card empty">
    <h1>${title}</h1>
    ${children}
  </div>
`;

/** Columns are `{label, kind, cell}`, or false to leave one out. The first names its row, and an empty cell gets a dash. */
export function Table({ kind, columns, rows, keyOf }) {
  const [first, ...others] = columns.filter(Boolean);
  return html`<table class=${kind}>
    <thead>
      <tr>${[first, ...others].map((column) => html`<th key=${column.label} scope="col" class=${column.kind}><span>${column.label}</span></th>`)}</tr>
    </thead>
    <tbody>
      ${rows.map(
        (row) => html`<tr key=${keyOf(row)}>
          <th scope="row"><div>${first.cell(row)}</div></th>
          ${others.map(({ label, kind, cell }) => html`<td key=${label} class=${kind} data-label=${label}>${cell(row) || "–"}</td>`)}
        </tr>`,
      )}
    </tbody>
  </table>`;
}
