// The frame: which page the address names, keeping its data fresh, and what to say when that fails.

import { hasKey, request, setKey } from "./api.js";
import { ExperimentPage } from "./experiment.js";
import { duration, moment } from "./format.js";
import { OverviewPage } from "./overview.js";
import { Component, Empty, Notice, html, render } from "./parts.js";
import { PipelinePage } from "./pipeline.js";

const POLL_MILLISECONDS = 2000;
const STALE_MILLISECONDS = 120000;
const PAGES = { experiments: OverviewPage, experiment: ExperimentPage, pipeline: PipelinePage };

/** `#/experiment?name=a` shows what `dashboard/experiment?name=a` answers. */
function currentRoute() {
  const [, kind, search] = location.hash.match(/^#\/(\w+)\??(.*)$/) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  return Object.hasOwn(PAGES, kind) ? { kind, query } : { kind: "experiments", query };
}

class App extends Component {
  state = { route: currentRoute(), data: null, error: null, updated: null };
  asked = 0;
  change = "";

  componentDidMount() {
    addEventListener("hashchange", () => this.follow());
    addEventListener("visibilitychange", () => this.poll());
    this.poll();
  }

  follow() {
    const [before, route] = [this.state.route, currentRoute()];
    const isSamePage = route.kind === before.kind && route.query.name === before.query.name;
    if (!isSamePage) scrollTo(0, 0);
    this.setState(isSamePage ? { route } : { route, data: null, error: null }, () => this.poll());
  }

  async poll() {
    clearTimeout(this.timer);
    if (document.hidden && this.state.data) return;
    const asked = ++this.asked;
    const { kind, query } = this.state.route;
    const news = await request(`dashboard/${kind}?${new URLSearchParams({ ...query, change: this.change })}`).then(
      (data) => ({ data, error: null, updated: Date.now() }),
      (error) => ({ error }),
    );
    if (asked !== this.asked) return;
    this.setState(news);
    if (news.error?.status !== 401) this.timer = setTimeout(() => this.poll(), POLL_MILLISECONDS);
  }

  setQuery = (changes) => {
    const { kind, query } = this.state.route;
    const kept = Object.entries({ ...query, ...changes }).filter(([, value]) => value);
    history.replaceState(null, "", `#/${kind}?${new URLSearchParams(kept)}`);
    this.follow();
  };

  onChanged = () => {
    this.change = String(Date.now());
    return this.poll();
  };

  signIn = (event) => {
    event.preventDefault();
    setKey(event.target.elements.key.value.trim());
    this.poll();
  };

  content({ route, data, error, updated }) {
    if (error?.status === 401 || error?.status === 403) {
      return html`<${Empty} title="Enter a managing key">
        <p>This service needs one to show results. It is kept until you close the tab.</p>
        <form onSubmit=${this.signIn}>
          <input name="key" type="password" autocomplete="off" aria-label="Managing key" pattern="[ -~]+" required />
          <button class="primary">Open</button>
        </form>
        ${hasKey() && html`<${Notice} tone="bad">That key was not accepted.<//>`}
      <//>`;
    }
    if (error?.status === 404) {
      return html`<${Empty} title="No such experiment"><a href="#/experiments">See all experiments</a><//>`;
    }
    if (!data) {
      return error
        ? html`<${Empty} title="Cannot load this page"><p>${error.message}</p><p>Trying again…</p><//>`
        : html`<p class="note">Loading…</p>`;
    }
    const actions = { setQuery: this.setQuery, onChanged: this.onChanged };
    return html`
      ${error && html`<${Notice} tone="bad">Showing results from ${moment(updated)}. ${error.message}<//>`}
      ${!error &&
      data.behind > STALE_MILLISECONDS &&
      html`<${Notice} tone="warn">
        Counting is ${duration(data.behind)} behind. <a href="#/pipeline">See the pipeline</a>
      <//>`}
      <div class="page ${error ? "stale" : ""}">
        <${PAGES[route.kind]} key=${route.query.name} data=${data} query=${route.query} ...${actions} />
      </div>
    `;
  }

  render(_props, state) {
    const { route, data, error } = state;
    const onPipeline = route.kind === "pipeline";
    const isDown = error && ![401, 403, 404].includes(error.status);
    document.title = `${route.query.name ?? (onPipeline ? "Pipeline" : "Experiments")} · stream_bandit`;
    return html`
      <header class="top">
        <div>
          <a class="brand" href="#/experiments" aria-label="Home"><img src="assets/icon.svg" alt="" /><b>stream_bandit</b></a>
          <nav>
            <a href="#/experiments" aria-current=${onPipeline ? null : "page"}>Experiments</a>
            <a href="#/pipeline" aria-current=${onPipeline ? "page" : null}>Pipeline</a>
          </nav>
          ${(isDown || (data && !error)) &&
          html`<span class="connection ${isDown ? "bad" : "good"}">${isDown ? "Disconnected" : "Live"}</span>`}
        </div>
      </header>
      <main>${this.content(state)}</main>
    `;
  }
}

render(html`<${App} />`, document.getElementById("app"));
