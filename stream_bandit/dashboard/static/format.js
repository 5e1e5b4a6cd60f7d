// Numbers and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (value) => whole.format(Math.round(value) || 0);
export const compact = (value) => short.format(value);
export const amount = (value) => precise.format(value);
export const percent = (value, digits = 2) => `${(100 * value).toFixed(digits)}%`;
export const tick = (value) => `${amount(100 * value)}%`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const signed = (value, format = count) => (value < 0 ? "−" : "+") + format(Math.abs(value));
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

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
      ? { rate: "Click rate", formatRate: percent, rateTick: tick }
      : { rate: "Reward per impression", formatRate: amount, rateTick: amount };
  const believed =
    report.reward === "click" && report.arms.every((arm) => arm.value === null)
      ? { belief: "click rate", gain: "Clicks", formatBelief: percent, beliefTick: tick }
      : { belief: "value per impression", gain: "Value", formatBelief: amount, beliefTick: amount };
  return { ...counted, ...believed };
}
