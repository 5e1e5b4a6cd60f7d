"""The simulator's counts are join's, its policies see only what has arrived, and its sums are right."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.regret import covered
from stream_bandit.counts.table import Counts
from stream_bandit.models.fitting import fit
from stream_bandit.simulation.feed import Feed
from stream_bandit.simulation.learners import POLICIES, Baseline, Learner, WaitForWindow
from stream_bandit.simulation.runs import play, run_many, run_once
from stream_bandit.simulation.scenarios import SCENARIOS, VOLUMES, steady, world_of
from stream_bandit.times import DAY, HOUR, MINUTE
from tests.support.memory_join import MemoryJoin

WORLD = replace(world_of(np.array([0.1, 0.3, 0.2]), 30), impressions=60, median_delay=9 * MINUTE)


def entries(counts):
    return {
        (name, counts.cells[cell], start): value
        for name in counts.columns
        for cell, start, value in zip(*counts.column(name), strict=True)
        if value
    }


class BesideJoin(Learner):
    """Spells out every step as events, joins them, and compares."""

    def __init__(self, feed):
        super().__init__(feed)
        self.join, self.offset, self.unclicked = MemoryJoin({"e": feed.world.window}, 30 * MINUTE), 0, {}
        self.compared = 0

    def observe(self, step, cell, impressions, clicks):
        super().observe(step, cell, impressions, clicks)
        events, time = [], int(self.feed.time_of(step))
        for index, number in zip(cell, impressions, strict=True):
            ids = self.unclicked[step, index] = [f"{step}/{index}/{each}" for each in range(number)]
            shown = {"experiment": "e", "arm": self.feed.cells[index].arm, "timestamp": time, "arrival": time}
            events += [{"impression_id": each, **shown} for each in ids]
        for index, shown_in, kind, number in zip(*clicks, strict=True):
            time = int(self.feed.time_of(shown_in) + self.feed.delays[kind])
            assert self.feed.end_of(step - 1) < time <= self.feed.end_of(step)
            ids = [self.unclicked[shown_in, index].pop() for _ in range(number)]
            events += [{"impression_id": each, "timestamp": time, "arrival": time} for each in ids]
        self.join.route(sorted(events, key=lambda event: event["arrival"]), self.offset)
        self.join.drain()
        self.offset += len(events)

    def learn(self, step):
        super().learn(step)
        now, joined = int(self.feed.end_of(step)), self.join.counts["e"]
        joined.fold(now)
        assert entries(joined) == entries(self.counts)
        assert fit(self.experiment, joined, now).parameters == pytest.approx(self.posterior.parameters)
        self.compared += 1


def test_its_counts_and_posteriors_equal_those_from_join_at_every_step():
    learner = BesideJoin(Feed(WORLD, np.random.default_rng(0)))
    play(learner)
    assert learner.compared == 30
    assert learner.join.tallies["clicks"] == learner.counts.total("clicks").sum() > 200


def test_clicks_arrive_as_the_delay_distribution_says_and_none_after_the_window():
    feed, cell = Feed(WORLD, np.random.default_rng(0)), np.array([0])
    arrived = [
        feed.show(step, cell, np.array([10**7 * (step == 0)]), np.array([0.1])).number.sum()
        for step in range(6)
    ]
    expected = stats.lognorm(1, scale=9).cdf([5, 15, 25, 30, 30, 30])
    assert np.cumsum(arrived) / 10**6 == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("waits", [False, True])
def test_a_baseline_has_the_posterior_that_fit_gives_on_what_it_may_see(waits):
    feed, counts, cell = Feed(WORLD, np.random.default_rng(0)), Counts(), np.arange(3)
    learner = WaitForWindow(feed) if waits else Baseline(feed, "textbook")
    for step in range(8):
        impressions = np.array([50, 60, 70])
        clicks = feed.show(step, cell, impressions, WORLD.rates[0, 0])
        learner.observe(step, cell, impressions, clicks)
        learner.learn(step)
        counts.add(feed.counts(step, cell, impressions, clicks))
    newest = feed.end_of(7) - waits * WORLD.window
    shown, clicked = (
        np.bincount(column.cell, column.value * (column.start <= newest))
        for column in map(counts.column, ("impressions", "clicks"))
    )
    assert shown[0] == (250 if waits else 400)
    assert learner.posterior.parameters[:3].T.tolist() == [list(1 + clicked), list(1 + shown - clicked)]


def test_no_policy_learns_from_clicks_that_have_not_arrived():
    blind = replace(WORLD, median_delay=20 * DAY, delay_sigma=0.1, window=30 * DAY, step=HOUR)
    for policy, run in run_once(lambda rng: blind, POLICIES, 0, 0).items():
        assert run.regret == pytest.approx(1 / 3, abs=0.05), policy


def test_regret_is_against_the_best_live_arm():
    rates = np.array([[0.1, 0.3, np.nan], [0.1, np.nan, 0.5], [np.nan] * 3])
    runs = run_once(lambda rng: world_of(rates, 3), POLICIES, 0, 0)
    assert runs["uniform"].regret == pytest.approx((0.1 + 0.2) / (0.3 + 0.5), abs=0.005)
    assert {tuple(run.possible) for run in runs.values()} == {(600, 1000, 0)}


@pytest.mark.parametrize("name", sorted(SCENARIOS.keys() - VOLUMES.keys()))
def test_the_default_policy_learns_in_every_scenario(name):
    def shortened(rng):
        world = SCENARIOS[name](rng)
        return replace(world, rates=world.rates[:40], impressions=8000)

    runs = run_once(shortened, ["default", "uniform"], 0, 0)
    assert runs["default"].regret < 0.5 * runs["uniform"].regret


def test_95_percent_intervals_cover_the_truth_about_that_often():
    def short(rng):
        return replace(world := steady(rng), rates=world.rates[:20], impressions=20_000, step=HOUR)

    assert 0.91 < np.mean([covered(short, seed) for seed in range(40)]) < 0.99


def brief(rng):
    return replace(world := steady(rng), rates=world.rates[:5])


def test_results_depend_on_the_seed_alone():
    def regrets(seed):
        return [each["default"].regret for each in run_many(brief, ["default"], 3, seed)]

    assert regrets(1) == regrets(1) != regrets(2)
    assert len(set(regrets(1))) == 3
