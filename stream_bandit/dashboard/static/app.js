// The frame: shows the page that the address names, keeps its data fresh, and says so when that fails.

import { addressOf, arrive } from "./address.js";
import { forgetKey, hasKey, isOutage, read } from "./api.js";
import { ExperimentPage } from "./experiment.js";
import { ChangeForm } from "./form.js";
import { duration, moment } from "./format.js";
import { OverviewPage } from "./overview.js";
import { Component, Empty, Notice, html, render } from "./parts.js";
import { PipelinePage } from "./pipeline.js";
import { SignIn } from "./signin.js";
import { holdStill } from "./steady.js";

const POLL_MILLISECONDS = 2000;
const STALE_MILLISECONDS = 120000;
const MESSAGE_MILLISECONDS = { good: 3000, bad: 8000 };
const PAGES = { experiments: OverviewPage, experiment: ExperimentPage, pipeline: PipelinePage };

// Without keys, a 403 is about the address that the page was opened at.
const needsKey = (error) => error?.status === 401 || (error?.status === 403 && hasKey());

class App extends Component {
  state = { route: arrive(), viewer: null, data: null, error: null, updated: null, form: null, message: null };
  asked = 0;
  change = "";
  // Where to scroll once the page has its data.
  scroll = undefined;

  componentDidMount() {
    addEventListener("hashchange", () => this.follow());
    addEventListener("visibilitychange", () => this.poll());
    this.poll();
  }

  getSnapshotBeforeUpdate() {
    return holdStill();
  }

  componentDidUpdate(_props, before, putBack) {
    if (this.scroll === undefined || this.state.updated === before.updated) return putBack();
    scrollTo(0, this.scroll);
    document.querySelector("main").focus({ preventScroll: true });
    this.scroll = undefined;
  }

  follow({ isTyping } = {}) {
    const [before, route] = [this.state.route, arrive()];
    const isSameSubject = route.kind === before.kind && route.query.name === before.query.name;
    const staysPut = isTyping || (isSameSubject && route.query.page === before.query.page);
    this.scroll = staysPut ? undefined : (route.scroll ?? 0);
    this.setState(isSameSubject ? { route } : { route, data: null, error: null, form: null }, () => this.poll());
  }

  async poll() {
    clearTimeout(this.timer);
    if (document.hidden && this.state.data) return;
    const asked = ++this.asked;
    const { kind, query } = this.state.route;
    const news = await Promise.all([read(kind, { ...query, change: this.change }), read("viewer")]).then(
      ([data, viewer]) => ({ data, viewer, error: null, updated: Date.now() }),
      (error) => (needsKey(error) ? { error, data: null, viewer: null, form: null } : { error }),
    );
    if (asked !== this.asked) return;
    // A failure's message stays for as long as the outage that caused it, or else long enough to be read.
    const { message } = this.state;
    if (message && news.error) message.until = 0;
    const isOver = message?.tone === "bad" && !news.error && Date.now() > message.until;
    this.setState(isOver ? { ...news, message: null } : news);
    this.timer = setTimeout(() => this.poll(), POLL_MILLISECONDS);
  }

  /** What pages may do. */
  actions = {
    /** Typing in a search box makes no entries in the browser's history. */
    setQuery: (changes, { isTyping } = {}) => {
      const { kind, query } = this.state.route;
      const address = addressOf(kind, { ...query, ...changes });
      if (isTyping) history.replaceState(history.state, "", address);
      else history.pushState(null, "", address);
      this.follow({ isTyping });
    },
    refresh: () => {
      this.change = String(Date.now());
      return this.poll();
    },
    open: (form) => this.setState({ form }),
    say: (tone, text) => {
      const message = { tone, text, until: Date.now() + MESSAGE_MILLISECONDS[tone] };
      this.setState({ message });
      const clear = () => this.state.message === message && this.setState({ message: null });
      if (tone === "good") setTimeout(clear, MESSAGE_MILLISECONDS.good);
    },
  };

  signOut = () => {
    forgetKey();
    this.setState({ data: null, viewer: null, form: null, message: null }, () => this.poll());
  };

  content({ route, viewer, data, error, updated }) {
    if (needsKey(error)) return html`<${SignIn} error=${error} onKey=${() => this.poll()} />`;
    if (error?.status === 404) {
      return html`<${Empty} title="No such experiment"><a href="#/experiments">See all experiments</a><//>`;
    }
    if (!data) {
      return error
        ? html`<${Empty} title="Cannot load this page"><p>${error.message}</p><p>Trying again…</p><//>`
        : html`<p class="note">Loading…</p>`;
    }
    return html`
      ${error && html`<${Notice} tone="bad">Showing results from ${moment(updated)}. ${error.message}<//>`}
      ${!error &&
      data.behind > STALE_MILLISECONDS &&
      html`<${Notice} tone="warn">
        Counting is ${duration(data.behind)} behind. <a href="#/pipeline">See the pipeline</a>
      <//>`}
      <div key="page" class="page ${error ? "stale" : ""}">
        <${PAGES[route.kind]} key=${route.query.name} data=${data} query=${route.query} viewer=${viewer} actions=${this.actions} />
      </div>
    `;
  }

  header({ route, viewer, data, error }) {
    const onPipeline = route.kind === "pipeline";
    const isDown = error && isOutage(error);
    return html`<header class="top">
      <div>
        <a class="brand" href="#/experiments" aria-label="stream_bandit"><img src="assets/icon.svg" alt="" /><b>stream_bandit</b></a>
        <nav>
          <a href="#/experiments" aria-current=${onPipeline ? null : "page"}>Experiments</a>
          <a href="#/pipeline" aria-current=${onPipeline ? "page" : null}>Pipeline</a>
        </nav>
        ${(isDown || (data && !error)) &&
        html`<span class="connection ${isDown ? "bad" : "good"}">${isDown ? "Disconnected" : "Live"}</span>`}
        ${viewer?.has_key &&
        html`<div class="viewer">
          <span class="note"><bdi>${viewer.name}</bdi>${!viewer.may_change && " · read-only"}</span>
          <button onClick=${this.signOut}>Sign out</button>
        </div>`}
      </div>
    </header>`;
  }

  render(_props, state) {
    const { route, form, message } = state;
    document.title = `${route.query.name ?? (route.kind === "pipeline" ? "Pipeline" : "Experiments")} · stream_bandit`;
    return html`
      ${this.header(state)}
      <main tabindex="-1">${this.content(state)}</main>
      ${form && html`<${ChangeForm} key=${form} form=${form} actions=${this.actions} />`}
      <div class="message" role="status">${message && html`<p class="notice ${message.tone}">${message.text}</p>`}</div>
    `;
  }
}

render(html`<${App} />`, document.getElementById("app"));
