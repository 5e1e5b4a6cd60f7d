"""How often the verdict is wrong, and how soon it is right, when it is checked every hour for six days.

Traffic follows plain Thompson sampling on lifetime counts, which time of day misleads. Each check folds the
counts as the consumer does and calls the product's `judge`, so the later checks see buckets a day wide.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row, argument_parser, main
from stream_bandit.analysis.rounds import rounds_of
from stream_bandit.analysis.verdict import Verdict, judge
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.table import Cell, Counts, pack_keys
from stream_bandit.experiments.definition import Experiment
from stream_bandit.times import DAY, HOUR, MINUTE

STEP = 10 * MINUTE
STEPS = 6 * DAY // STEP
IMPRESSIONS_PER_STEP = 4_000_000 // STEPS
STARTS = 20_000 * DAY + STEP * np.arange(STEPS)
TABLE_ROWS = 128
COLUMNS = [
    columns.IMPRESSIONS,
    columns.LOGGED,
    columns.WEIGHT,
    columns.WEIGHT_SQUARED,
    columns.REWARD,
    columns.WEIGHTED_REWARD,
    columns.WEIGHTED_REWARD_SQUARED,
]


class Scenario(NamedTuple):
    arms: int
    floor: float
    # The first arm's relative advantage.
    lift: float = 0.0
    # All rates follow 1 + swing * sin over a day, at a random phase.
    swing: float = 0.0
    # "replaced": every 17 hours a new arm replaces the oldest. "part-time": the last arm runs 16 hours a day.
    comings: str = ""
    rate: float = 0.02
    # How many arms have the lift. With more than one, any winner is wrong.
    leaders: int = 1


SCENARIOS = {
    "2 identical arms": Scenario(2, 0.01),
    "10 identical arms": Scenario(10, 0.2),
    "2 identical arms, daily swings": Scenario(2, 0.01, swing=0.6),
    "2 identical arms live at a time, replaced, daily swings": Scenario(
        2, 0.2, swing=0.6, comings="replaced"
    ),
    "2 identical arms, one part-time, daily swings": Scenario(2, 0.2, swing=0.6, comings="part-time"),
    "2 identical arms at 30%, one part-time, daily swings": Scenario(
        2, 0.01, swing=0.6, comings="part-time", rate=0.3
    ),
    "10 arms, three equally 50% better, floor 0.2": Scenario(10, 0.2, lift=0.5, leaders=3),
    "10 arms, 20% lift, floor 0.2": Scenario(10, 0.2, lift=0.2),
}


def live_by_step(scenario: Scenario) -> np.ndarray:
    elapsed = STEP * np.arange(STEPS)[:, None]
    if scenario.comings == "replaced":
        oldest = elapsed // (17 * HOUR)
        arms = np.arange(oldest.max() + scenario.arms)
        return (oldest <= arms) & (arms < oldest + scenario.arms)
    live = np.ones((STEPS, scenario.arms), bool)
    if scenario.comings == "part-time":
        live[:, -1:] = (elapsed + 20 * MINUTE) % DAY < 16 * HOUR
    return live


def simulate(scenario: Scenario, runs: int, rng: np.random.Generator) -> np.ndarray:
    """Sums by run, column, arm and step."""
    live = live_by_step(scenario)
    rates = np.full(live.shape[1], scenario.rate)
    rates[: scenario.leaders] *= 1 + scenario.lift
    phase = rng.uniform(0, 2 * np.pi, (runs, 1))
    seen, clicked = np.zeros((2, runs, len(rates)))
    sums = np.zeros((runs, len(COLUMNS), len(rates), STEPS), np.float32)
    for step in range(STEPS):
        mean = (clicked + 1) / (seen + 2)
        spread = np.sqrt(mean * (1 - mean) / (seen + 3))
        draws = mean[:, None] + spread[:, None] * rng.standard_normal((TABLE_ROWS, len(rates)))
        tops = np.where(live[step], draws, -np.inf).argmax(axis=2)
        chances = (tops[..., None] == np.arange(len(rates))).mean(axis=1)
        propensity = (1 - scenario.floor) * chances + scenario.floor * live[step] / live[step].sum()
        shown = rng.multinomial(IMPRESSIONS_PER_STEP, propensity)
        level = 1 + scenario.swing * np.sin(2 * np.pi * STARTS[step] / DAY + phase)
        clicks = rng.binomial(shown, rates * level)
        weight = 1 / np.where(shown > 0, propensity, 1)
        step_sums = [
            shown,
            shown,
            shown * weight,
            shown * weight**2,
            clicks,
            clicks * weight,
            clicks * weight**2,
        ]
        sums[..., step] = np.stack(step_sums, axis=1)
        seen += shown
        clicked += clicks
    return sums


def hourly_verdicts(scenario: Scenario, sums: np.ndarray) -> Iterator[tuple[int, Verdict]]:
    """For one run, the impressions so far and the verdict at each check."""
    live = live_by_step(scenario)
    names = [f"arm-{index}" for index in range(live.shape[1])]
    experiment = Experiment(name="simulated", arms=names, floor=scenario.floor)
    cells, sums = [Cell(name) for name in names], sums.astype(np.float64)
    column, cell = np.arange(len(COLUMNS))[:, None, None], np.arange(len(names))[:, None]
    for steps in range(HOUR // STEP, STEPS + 1, HOUR // STEP):
        now = int(STARTS[steps - 1]) + STEP
        starts, firsts = np.unique(buckets.fold(STARTS[:steps], now), return_index=True)
        values = np.add.reduceat(sums[..., :steps], firsts, axis=2)
        keys = pack_keys(column, cell, starts)
        counts = Counts(cells, COLUMNS, keys[values != 0], values[values != 0], now)
        live_now = [name for name, is_live in zip(names, live[steps - 1], strict=True) if is_live]
        yield steps * IMPRESSIONS_PER_STEP, judge(experiment, counts, rounds_of(experiment, counts), live_now)


def first_winners(scenario: Scenario, runs: int, seed: int = 0) -> list[tuple[int, str]]:
    """The impressions used and the arm named, for each run that ever names a winner."""
    found = []
    for sums in simulate(scenario, runs, np.random.default_rng(seed)):
        named = (
            (used, verdict.winner) for used, verdict in hourly_verdicts(scenario, sums) if verdict.winner
        )
        if first := next(named, None):
            found.append(first)
    return found


def rows_of(name: str, runs: int) -> list[Row]:
    scenario = SCENARIOS[name]
    found = first_winners(scenario, runs)
    has_best = scenario.lift and scenario.leaders == 1
    wrong = sum(not has_best or arm != "arm-0" for _, arm in found)
    unit = f"% of {runs} runs"
    rows = [Row(f"{name}: a wrong winner is named", 100 * wrong / runs, unit, target=5, lower_is_better=True)]
    if has_best:
        used = [impressions for impressions, arm in found if arm == "arm-0"]
        median = np.median(used + [np.inf] * (runs - len(used)))
        rows.append(Row(f"{name}: the best arm is named", 100 * len(used) / runs, unit, target=80))
        rows.append(Row(f"{name}: median impressions until then", float(median), "impressions"))
    return rows


def run(quick: bool = False, only: str = "") -> list[Row]:
    return [row for name in SCENARIOS if only in name for row in rows_of(name, 5 if quick else 100)]


if __name__ == "__main__":
    parser = argument_parser()
    parser.add_argument("--only", default="", help="run the scenarios whose name holds this text")
    arguments = parser.parse_args()
    main(lambda quick: run(quick, arguments.only), arguments)
