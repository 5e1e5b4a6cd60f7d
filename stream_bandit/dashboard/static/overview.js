// All experiments at a glance.

import { addressOf } from "./address.js";
import { createExperiment } from "./forms.js";
import { chance, compact, count, plural, quoted, rate } from "./format.js";
import { Badge, Empty, Notice, html, withCode } from "./parts.js";

const NAMED = 5;
const HEALTH = {
  healthy: ["good", "Healthy"],
  archived: ["", "Archived"],
  waiting: ["", "Waiting for traffic"],
  quiet: ["", "No traffic for an hour"],
  scheduled: ["", "Starts later"],
  ended: ["", "Ended"],
  frozen: ["warn", "Frozen"],
  no_live_arms: ["bad", "No live arms"],
  no_clicks: ["bad", "No clicks arriving"],
  unlisted: ["bad", "Arms are not listed"],
  unsure: ["warn", "See the problems above"],
  crowded: ["warn", "Over a limit"],
  misfit: ["warn", "Traffic looks wrong"],
};

function Sparkline({ values }) {
  const top = Math.max(...values) || 1;
  const line = values.map((value, at) => `${at},${(38 - (34 * value) / top).toFixed(1)}`).join(" ");
  const right = values.length - 1;
  return html`<svg class="spark" viewBox="0 0 ${right} 40" preserveAspectRatio="none" role="img">
    <title>Traffic through the last hour</title>
    <polygon points="0,40 ${line} ${right},40" />
    <polyline points=${line} />
  </svg>`;
}

function Leader({ winner, leader, p_best }) {
  if (winner) return html`<span class="good">Winner</span><b><bdi>${winner}</bdi></b>`;
  if (!leader) return html`<span class="note">No leader yet</span>`;
  return html`<span class="note">Leading</span><b><bdi>${leader}</bdi></b>
    <span class="note">${chance(p_best)} likely best</span>`;
}

function Summary(experiment) {
  const { name, health, impressions, clicks } = experiment;
  const [tone, words] = HEALTH[health];
  return html`<a class="card summary" href=${addressOf("experiment", { name })}>
    <header>
      <h2><bdi>${name}</bdi></h2>
      <${Badge} tone=${tone}>${words}<//>
    </header>
    <p class="leader"><${Leader} ...${experiment} /></p>
    <dl>
      <div><dt>Impressions</dt><dd title=${count(impressions)}>${compact(impressions)}</dd></div>
      <div><dt>Click rate</dt><dd>${impressions ? rate(clicks / impressions) : "–"}</dd></div>
      <div><dt>Per minute</dt><dd>${compact(Math.round(experiment.per_minute))}</dd></div>
      <div><dt>Live arms</dt><dd>${count(experiment.live_arms)}</dd></div>
    </dl>
    <${Sparkline} values=${experiment.traffic} />
  </a>`;
}

const Welcome = ({ create }) => html`<${Empty} title="No experiments yet">
  <p>An experiment is a set of ads, its arms, that compete for one place. Create one, and its page shows the calls that your ad server makes.</p>
  ${create && html`<button class="primary" onClick=${create}>Create the first experiment</button>`}
  <p class="note">Or write them in a file, and run <code>stream-bandit apply experiments.yaml</code>.</p>
<//>`;

/** Trouble on any page, not only this one. */
function Troubles({ troubled, isFiltered }) {
  if (isFiltered) return html`<${Notice} tone="warn">These are the experiments that need attention. <a href="#/experiments">Show all</a><//>`;
  if (!troubled.length) return null;
  const link = (name) => html`<a href=${addressOf("experiment", { name })}><bdi>${name}</bdi></a>, `;
  return html`<${Notice} tone="warn">
    ${plural(troubled.length, "experiment")} ${troubled.length > 1 ? "need" : "needs"} attention: ${troubled.slice(0, NAMED).map(link)}
    <a href=${addressOf("experiments", { trouble: "1" })}>show only ${troubled.length > 1 ? "these" : "this"}</a>
  <//>`;
}

export function OverviewPage({ data, query, viewer, actions }) {
  const { experiments, page, pages, total, troubled, unchecked, problems } = data;
  const create = viewer.may_change && (() => actions.open(createExperiment()));
  if (!total) return html`<${Welcome} create=${create} />`;
  const search = ({ target }) => actions.setQuery({ search: target.value, page: "" }, { isTyping: true });
  const turn = (words, to) => html`<button disabled=${to < 1 || to > pages} onClick=${() => actions.setQuery({ page: to })}>${words}</button>`;
  return html`
    <header class="title">
      <div>
        <h1>Experiments</h1>
        <p class="note">
          ${plural(total, "experiment")}, with traffic through the last hour${unchecked > 0 && `. Still checking ${count(unchecked)}`}
        </p>
      </div>
      <div class="tools">
        <input type="search" placeholder="Find an experiment" aria-label="Find an experiment" maxlength="256"
          value=${query.search ?? ""} onInput=${search} />
        ${create && html`<button class="primary" onClick=${create}>New experiment</button>`}
      </div>
    </header>
    ${problems.map((problem) => html`<${Notice} tone="warn">${withCode(problem)}<//>`)}
    <${Troubles} troubled=${troubled} isFiltered=${Boolean(query.trouble)} />
    <div class="summaries">${experiments.map((one) => html`<${Summary} key=${one.name} ...${one} />`)}</div>
    ${!experiments.length && html`<p class="card none" role="status">No experiment matches${query.search && ` ${quoted(query.search)}`}.</p>`}
    ${pages > 1 &&
    html`<div class="pager">${turn("Previous", page - 1)}<span class="note">Page ${page} of ${pages}</span>${turn("Next", page + 1)}</div>`}
  `;
}
