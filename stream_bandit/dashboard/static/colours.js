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
const byExperiment = new Map();

/**
 * A function from arm to colour. Where arms outnumber colours, those that are not charted are grey, and an
 * arm keeps its colour for as long as it is charted.
 */
export function coloursOf(report, charted) {
  const arms = report.arms.length <= COLOURS.length ? report.arms.map(({ arm }) => arm) : charted;
  const given = new Map([...(byExperiment.get(report.experiment) ?? [])].filter(([arm]) => arms.includes(arm)));
  const give = (arm, choices) => {
    const free = choices.find((colour) => ![...given.values()].includes(colour));
    if (free && !given.has(arm)) given.set(arm, free);
  };
  // An arm called "red" that is drawn in green would mislead.
  for (const arm of arms) if (Object.hasOwn(PALETTE, arm)) give(arm, [PALETTE[arm]]);
  for (const arm of arms) give(arm, COLOURS);
  byExperiment.set(report.experiment, given);
  return (arm) => given.get(arm) ?? GREY;
}
