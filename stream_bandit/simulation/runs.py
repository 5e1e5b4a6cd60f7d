"""Plays policies against worlds, and sums up the clicks that they lose."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.decisions.draw_table import shares
from stream_bandit.simulation.feed import Feed
from stream_bandit.simulation.learners import Learner, learner_for
from stream_bandit.simulation.request_runs import RequestLearner, play_requests
from stream_bandit.simulation.request_world import RequestWorld
from stream_bandit.simulation.world import World

AnyScenario = Callable[[np.random.Generator], World | RequestWorld]

# Each step's table of scores has a row for about this many impressions, within the bounds.
_IMPRESSIONS_A_ROW = 16
_ROWS = 64, 1024


class Run(NamedTuple):
    """Expected clicks in each step: those lost, and those that the best live arm would have won."""

    lost: Floats
    possible: Floats

    @property
    def regret(self) -> float:
        return float(self.lost.sum() / self.possible.sum()) if self.possible.any() else 0.0


class RegretSummary(NamedTuple):
    """The mean regret, and that of the unlucky runs. `standard_error` is None after a single run."""

    regret: float
    standard_error: float | None
    p95: float
    worst: float


def summarise(regrets: Sequence[float]) -> RegretSummary:
    error = float(np.std(regrets, ddof=1) / np.sqrt(len(regrets))) if len(regrets) > 1 else None
    return RegretSummary(
        float(np.mean(regrets)), error, float(np.quantile(regrets, 0.95)), float(max(regrets))
    )


def play(learner: Learner) -> Run:
    feed = learner.feed
    world, rng = feed.world, feed.rng
    lost, possible = np.zeros((2, world.steps))
    audience_shares = [audience.share for audience in world.audiences]
    for step in range(world.steps):
        shown = []
        now = int(feed.time_of(step))
        for index, visitors in enumerate(rng.multinomial(world.impressions, audience_shares).tolist()):
            arms, rates = world.live(step, index)
            impressions = np.zeros(0, np.int64)
            if len(arms):
                names = [world.arms[arm] for arm in arms.tolist()]
                rows = min(max(visitors // _IMPRESSIONS_A_ROW, _ROWS[0]), _ROWS[1])
                segment = world.audiences[index].segment
                chances = shares(learner.experiment, learner.posterior, names, segment, rng, now, rows)
                impressions = rng.multinomial(visitors, chances / chances.sum())
                best = rates.max()
                lost[step] += visitors * (chances @ (best - rates))
                possible[step] += visitors * best
            shown.append((arms + index * len(world.arms), impressions, rates))
        cell, impressions, rates = map(np.concatenate, zip(*shown, strict=True))
        learner.observe(step, cell, impressions, feed.show(step, cell, impressions, rates))
        learner.learn(step)
    return Run(lost, possible)


def run_once(scenario: AnyScenario, policies: Sequence[str], seed: int, number: int) -> dict[str, Run]:
    """All policies meet the same world, and start from the same random numbers."""

    def rng(stream: int) -> np.random.Generator:
        return np.random.default_rng([seed, number, stream])

    world = scenario(rng(0))
    if isinstance(world, RequestWorld):
        return {
            name: Run(*play_requests(world, RequestLearner(world, name, rng(2)), rng(1))) for name in policies
        }
    return {name: play(learner_for(name, Feed(world, rng(1)))) for name in policies}


def run_many(
    scenario: AnyScenario, policies: Sequence[str], runs: int, seed: int = 0, processes: int = 1
) -> Iterator[dict[str, Run]]:
    """The results do not depend on `processes`."""
    run = partial(run_once, scenario, policies, seed)
    if min(processes, runs) == 1:
        yield from map(run, range(runs))
        return
    with ProcessPoolExecutor(min(processes, runs), get_context("spawn")) as pool:
        yield from pool.map(run, range(runs))
