// Which page the address names, and where the viewer had scrolled to on each one.

const KINDS = ["experiments", "experiment", "pipeline"];
// By entry of the browser's history. The browser cannot restore these itself, since a page's data comes later.
const scrolls = new Map();
let entry = null;

history.scrollRestoration = "manual";

export function addressOf(kind, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${kind}${search && "?"}${search}`;
}

/**
 * Call it when the address has changed. `#/experiment?name=a` shows what `dashboard/experiment?name=a` answers.
 * `scroll` is undefined unless the viewer has come back.
 */
export function arrive() {
  scrolls.set(entry, scrollY);
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
  const [, kind, search] = location.hash.match(/^#\/(\w+)\??(.*)$/) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  return { kind: KINDS.includes(kind) ? kind : KINDS[0], query, scroll: scrolls.get(entry) };
}
