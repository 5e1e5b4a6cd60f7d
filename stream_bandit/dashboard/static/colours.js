// One colour per arm, throughout an experiment's page.

export const GREY = "#a3abb8";
const PALETTE = {
  blue: "#3b6fe0",
  orange: "#ee8329",
  green: "#2a9d5c",
  purple: "#9159d6",
  red: "#dc4446",
  teal: "#19a9b8",
  pink: "#e268b0",
  yellow: "#d0ad14",
  brown: "#96654a",
  lime: "#8bb42c",
};
const COLOURS = Object.values(PALETTE);

const hashOf = (name) => [...name].reduce((hash, letter) => (31 * hash + letter.codePointAt(0)) % 1000003, 0);

/**
 * A function from arm to colour, which depends only on the page's data, so that all viewers see the same. Where arms
 * outnumber colours, those that are not charted are grey, and the others get theirs by name, so that they seldom change.
 */
export function coloursOf(report, charted) {
  const areFew = report.arms.length <= COLOURS.length;
  const arms = areFew ? report.arms.map(({ arm }) => arm) : charted;
  // An arm called "red" that is drawn in green would mislead.
  const given = new Map(arms.filter((arm) => Object.hasOwn(PALETTE, arm)).map((arm) => [arm, PALETTE[arm]]));
  for (const arm of arms.filter((one) => !given.has(one))) {
    const first = areFew ? 0 : hashOf(arm) % COLOURS.length;
    const taken = [...given.values()];
    given.set(arm, [...COLOURS.slice(first), ...COLOURS].find((colour) => !taken.includes(colour)));
  }
  return (arm) => given.get(arm) ?? GREY;
}
