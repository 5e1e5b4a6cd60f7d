"""Gains and verdicts when each request has its own eligible list. Decisions, join, fit and report are the
product's own, and the verdict is checked after every step."""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row, argument_parser, main
from stream_bandit.analysis.gains import Gain, over_even_split, over_holdout
from stream_bandit.analysis.rounds import rounds_of
from stream_bandit.analysis.verdict import judge
from stream_bandit.simulation.network_worlds import premium, targeted
from stream_bandit.simulation.request_runs import RequestLearner, play_requests
from stream_bandit.simulation.request_world import RequestWorld
from stream_bandit.times import HOUR, MINUTE


class Scenario(NamedTuple):
    """`winner` is the better ad, if there is one."""

    world: Callable[[np.random.Generator], RequestWorld]
    fields: dict
    winner: str | None = None
    steps: int = 15
    policy: str = "default"


class Result(NamedTuple):
    """The first winner named, the requests until then, and the gains at the end."""

    winner: str | None
    requests: float
    even_split: Gain | None
    holdout: Gain | None


def spread_out(rng, lift=0.0, slots=(1.0,)):
    """30 ads that are alike but for the first, each on about half of 8 placements whose rates differ tenfold."""
    rates, reach = np.append(1 + lift, np.ones(29)), np.where(rng.random((8, 30)) < 0.5, 0.6, 0)
    reach[np.arange(30) % 8, np.arange(30)] = 0.6
    return replace(targeted(rates, np.geomspace(0.015, 0.15, 8), reach, len(slots)), positions=slots)


def one_list(rng, arms=4):
    return targeted(np.append(1.2, np.ones(arms - 1)), np.array([0.2]), np.ones((1, arms)))


_HELD = {"holdout": {"arm": "arm-11", "share": 0.1}}
_IDENTICAL = partial(premium, worse=1, spread=0)
SCENARIOS = {
    "12 identical ads, the holdout's only on the best placement": Scenario(_IDENTICAL, _HELD),
    "The same, with the placement named": Scenario(_IDENTICAL, _HELD, policy="placement"),
    "30 identical ads, 3 slots": Scenario(partial(spread_out, slots=(1, 0.6, 0.4)), _HELD, steps=8),
    "30 ads, one three times as good": Scenario(partial(spread_out, lift=2), {}, "arm-0", 400),
    "30 ads, one three times as good, floor 0.2": Scenario(
        partial(spread_out, lift=2), {"floor": 0.2}, "arm-0", 100
    ),
    "One list of 4, one 20% better, floor 0.2": Scenario(one_list, {"floor": 0.2}, "arm-0", 100),
    "The same, without digests": Scenario(one_list, {"floor": 0.2}, "arm-0", 100, "no-digest"),
}


def play(scenario: Scenario, seed: int) -> Result:
    rng = np.random.default_rng(seed)
    world = replace(scenario.world(rng), steps=1, step=HOUR, window=5 * MINUTE, median_delay=5_000)
    learner, winner, requests = RequestLearner(world, scenario.policy, rng, **scenario.fields), None, np.inf
    experiment = learner.experiment
    for step in range(1, scenario.steps + 1):
        play_requests(world, learner, rng)
        rounds = rounds_of(experiment, learner.counts)
        if not winner and (
            winner := judge(experiment, learner.counts, rounds, experiment.live_arms(0)).winner
        ):
            requests = step * world.impressions
        if winner and scenario.winner:
            break
    return Result(winner, requests, over_even_split(rounds).gain, over_holdout(experiment, rounds).gain)


def covers_zero(gain: Gain | None) -> bool:
    return gain is not None and gain.interval[0] <= 0 <= gain.interval[1]


def rows_of(name: str, runs: int) -> list[Row]:
    scenario = SCENARIOS[name]
    runs = max(runs // 5, 1) if scenario.winner else runs
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(partial(play, scenario), range(runs)))

    def share(work: str, holds: Callable[[Result], bool], **target: float) -> Row:
        return Row(f"{name}: {work}", 100 * np.mean(list(map(holds, results))), f"% of {runs} runs", **target)

    rows = [
        share(
            "a wrong winner",
            lambda one: one.winner not in (None, scenario.winner),
            target=5,
            lower_is_better=True,
        )
    ]
    if scenario.winner:
        median = np.median([one.requests for one in results])
        rows.append(share("the better ad is named", lambda one: one.winner == scenario.winner, target=80))
        return [*rows, Row(f"{name}: median requests until then", float(median), "requests")]
    rows.append(
        share("the gain over an even split covers 0", lambda one: covers_zero(one.even_split), target=90)
    )
    return [
        *rows,
        share("the gain over the holdout covers 0", lambda one: covers_zero(one.holdout), target=90),
    ]


def run(quick: bool = False, only: str = "", runs: int = 100) -> list[Row]:
    return [row for name in SCENARIOS if only in name for row in rows_of(name, 5 if quick else runs)]


if __name__ == "__main__":
    parser = argument_parser()
    parser.add_argument("--only", default="", help="run the scenarios whose name holds this text")
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    main(lambda quick: run(quick, arguments.only, arguments.runs), arguments)
