// Numbers, times and names as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

export const count = (value) => whole.format(Math.round(value) || 0);
export const compact = (value) => short.format(value);
export const amount = (value) => precise.format(value);
export const percent = (value, digits = 2) => `${(100 * value).toFixed(digits)}%`;
export const tick = (value) => `${amount(100 * value)}%`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function signed(value) {
  // What is left after this many decimals is rounding.
  const size = +Math.abs(value).toFixed(8);
  return (size ? (value < 0 ? "−" : "+") : "") + (size < 100 ? rough : whole).format(size);
}

/** These two give small values the digits that they need. */
export const rate = (value) => (value > 0 && value < 0.001 ? tick(value) : percent(value));
export const money = (value) => (Math.abs(value) < 1 && +value.toFixed(2) !== value ? precise : cents).format(value);
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** The marks keep a name in another script from reordering the words around it. */
export const quoted = (name) => (/[\u0590-\u08ff\u202a-\u202e]/.test(name) ? `“\u2068${name}\u2069”` : `“${name}”`);
/** Only for text that cannot begin with a name. */
export const sentence = (text) => text.replace(/^[a-z]+\b(?![_:])/, (word) => word[0].toUpperCase() + word.slice(1));

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
/** Whatever the case, accents, spaces and order of the words. */
export const matches = (name, search) => plain(search).split(/\s+/).every((word) => plain(name).includes(word));

/** Never says certain or impossible, which draws cannot show. */
export const chance = (value) => (value > 0.99 ? ">99%" : value < 0.01 ? "<1%" : percent(value, 0));

export const share = (value) => (value > 0 && value < 0.001 ? "<0.1%" : percent(value, 1));

export function duration(milliseconds) {
  const units = { d: 86400000, h: 3600000, min: 60000, s: 1000 };
  const [name, length] = Object.entries(units).find(([, size]) => milliseconds >= size) ?? ["s", 1000];
  const number = milliseconds / length;
  return `${number < 10 ? +number.toFixed(1) : Math.round(number)} ${name}`;
}

/** What an experiment's numbers are called, and how they are written. */
export function wordsFor(report) {
  const counted =
    report.reward === "click"
      ? { rate: "Click rate", formatRate: rate, rateTick: tick }
      : { rate: "Reward per impression", formatRate: amount, rateTick: amount };
  const believed =
    report.reward === "click" && report.arms.every((arm) => arm.value === null)
      ? { belief: "click rate", gain: "Clicks", formatBelief: rate, beliefTick: tick }
      : { belief: "value per impression", gain: "Value", formatBelief: amount, beliefTick: amount };
  return { ...counted, ...believed };
}
