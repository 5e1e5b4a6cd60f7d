// All experiments at a glance.

import { chance, compact, count, percent, plural } from "./format.js";
import { Badge, Empty, Notice, html, withCode } from "./parts.js";

const HEALTH = {
  healthy: ["good", "Healthy"],
  archived: ["", "Archived"],
  waiting: ["", "Waiting for traffic"],
  quiet: ["", "No traffic for an hour"],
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
  return html`<a class="card summary" href="#/experiment?${new URLSearchParams({ name })}">
    <header>
      <h2 title=${name}>${name}</h2>
      <${Badge} tone=${tone}>${words}<//>
    </header>
    <p class="leader"><${Leader} ...${experiment} /></p>
    <dl>
      <div><dt>Impressions</dt><dd title=${count(impressions)}>${compact(impressions)}</dd></div>
      <div><dt>Click rate</dt><dd>${impressions ? percent(clicks / impressions) : "–"}</dd></div>
      <div><dt>Per minute</dt><dd>${compact(Math.round(experiment.per_minute))}</dd></div>
      <div><dt>Live arms</dt><dd>${count(experiment.live_arms)}</dd></div>
    </dl>
    <${Sparkline} values=${experiment.traffic} />
  </a>`;
}

const EXAMPLE = "experiments:\n  - name: home-banner\n    arms: [blue, green, red]";

export function OverviewPage({ data: { experiments, page, pages, total, problems }, query, setQuery }) {
  if (!total) {
    return html`<${Empty} title="No experiments yet">
      <p>An experiment is a set of ads, its arms, that compete for one place. Write one in a file:</p>
      <pre>${EXAMPLE}</pre>
      <p>Then run <code>stream-bandit apply experiments.yaml</code>, and it appears here.</p>
    <//>`;
  }
  return html`
    <header class="title">
      <div>
        <h1>Experiments</h1>
        <p class="note">${plural(total, "experiment")}, with traffic through the last hour</p>
      </div>
      <input
        type="search"
        placeholder="Find an experiment"
        aria-label="Find an experiment"
        maxlength="256"
        value=${query.search ?? ""}
        onInput=${({ target }) => setQuery({ search: target.value, page: 0 })}
      />
    </header>
    ${problems.map((problem) => html`<${Notice} tone="warn">${withCode(problem)}<//>`)}
    <div class="summaries">${experiments.map((one) => html`<${Summary} key=${one.name} ...${one} />`)}</div>
    ${!experiments.length && html`<${Empty} title="No experiment has that name" />`}
    ${pages > 1 &&
    html`<div class="pager">
      <button disabled=${page === 0} onClick=${() => setQuery({ page: page - 1 })}>Previous</button>
      <span class="note">Page ${page + 1} of ${pages}</span>
      <button disabled=${page === pages - 1} onClick=${() => setQuery({ page: page + 1 })}>Next</button>
    </div>`}
  `;
}
