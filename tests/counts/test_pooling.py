"""An experiment with too many cells pools its placements and positions. No total changes, and it learns the same."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from stream_bandit import limits
from stream_bandit.counts import pooling
from stream_bandit.counts.columns import CLICKS, IMPRESSIONS
from stream_bandit.counts.places import POOLED
from stream_bandit.counts.retirement import RETIRED
from stream_bandit.counts.table import OTHER, Counts
from stream_bandit.experiments.retirement import retire_idle
from stream_bandit.models.fitting import advance, fit
from stream_bandit.simulation.network_worlds import launches, premium
from stream_bandit.simulation.request_runs import RequestLearner, play_requests
from stream_bandit.times import DAY, HOUR, MINUTE
from tests.models.counting import NOW, experiment, means, seen, summed

ADS = experiment("abc")
RATES, LEVELS, POSITIONS = {"a": 0.02, "b": 0.015, "c": 0.01}, {"top": 5, "side": 1, "feed": 0.5}, [1, 0.5]
AGES = [HOUR, 6 * HOUR, 2 * DAY, 5 * DAY, 12 * DAY]


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(pooling, "MOST_SUMS_APART", 50)


def network(ages=AGES, reward="click"):
    """The worst ad is nearly always on the best placement, and the best ad is mostly in the lower position."""
    for age, arm, placement, position in product(ages, RATES, LEVELS, range(2)):
        shown = 4000 * (10 if (arm, placement) == ("c", "top") else 1) * (5 if arm == "a" and position else 1)
        clicks = round(shown * RATES[arm] * LEVELS[placement] * POSITIONS[position])
        amounts = None if reward == "click" else [1 + (placement == "side")] * clicks
        yield seen(arm, shown, clicks, age, 0, reward, amounts, placement=placement, position=position)


def pooled(counts, definition=ADS):
    counts.fold(NOW)
    return retire_idle(definition, counts)[0]


def by_placement(counts):
    rows, names = counts.places.rows(), counts.places.placements
    return {name: rows.impressions[rows.placement == index].sum() for index, name in enumerate(names)}


def test_totals_stay_as_they_were_in_one_cell_for_each_arm():
    whole = summed(*network())
    small = Counts.decode(pooled(whole).encode())
    assert [(cell.arm, cell.placement) for cell in small.cells] == [(arm, POOLED) for arm in RATES]
    for name in whole.columns:
        assert small.total_by_arm(name) == whole.total_by_arm(name)
    assert by_placement(small) == {"top": 560_000, "side": 200_000, "feed": 200_000}
    assert small.places.rows().clicks.sum() == whole.total(CLICKS).sum()


@pytest.mark.parametrize("reward", ["click", "count"])
def test_arms_and_levels_are_learned_as_if_nothing_were_pooled(reward):
    definition, whole = experiment("abc", reward=reward), summed(*network(reward=reward))
    apart, together = (fit(definition, counts, NOW) for counts in (whole, pooled(whole, definition)))
    assert means(definition, together) == pytest.approx(means(definition, apart), rel=0.01)
    assert list(means(definition, together).argsort()) == [2, 1, 0]
    assert together.factors.placements == pytest.approx(apart.factors.placements, rel=0.01)
    assert together.factors.positions == pytest.approx(POSITIONS, rel=0.02)


def test_a_late_click_meets_its_pooled_impression_while_newer_buckets_stay_apart():
    counts = pooled(summed(*network()))
    before = counts.total(CLICKS).sum(), counts.places.rows().clicks.sum()
    counts.add(seen("a", 0, 7, 2 * DAY, placement="top"), seen("a", 100, 2, MINUTE, placement="side"))
    counts = pooled(counts)
    assert {cell.placement for cell in counts.cells} == {POOLED, "side"}
    assert (counts.total(CLICKS).sum() - 9, counts.places.rows().clicks.sum() - 7) == before
    assert list(means(ADS, fit(ADS, counts, NOW)).argsort()) == [2, 1, 0]


def test_between_fits_pooled_counts_advance_an_arm_at_its_places_levels():
    posterior = fit(ADS, pooled(summed(*network([DAY]))), NOW)
    advanced = advance(ADS, posterior, pooled(summed(*network())))
    assert means(ADS, advanced) == pytest.approx(means(ADS, posterior), rel=0.03)


def test_cells_that_come_from_segments_are_left_alone():
    counts = summed(*(seen("a", 100, 2, segment=f"s={n}", placement="top") for n in range(50)))
    assert pooled(counts).places is None


def test_retired_arms_and_old_placements_leave_nothing_behind_but_their_totals(monkeypatch):
    monkeypatch.setattr(limits, "PLACEMENTS", 4)
    definition, counts, shown = experiment([], auto_arms=True), Counts(), 0
    for day in reversed(range(60)):
        for arm, placement in product(range(3), range(3)):
            counts.add(seen(f"ad-{day // 5}-{arm}", 100, 2, day * DAY, placement=f"{day // 5}-{placement}"))
            shown += 100
        counts.fold(NOW - day * DAY)
        counts = retire_idle(definition, counts)[0]
    rows = counts.places.rows()
    assert RETIRED in {cell.arm for cell in counts.cells}
    assert len(set(rows.node)) <= len(counts.cells) < 20
    assert len(counts.places.by_start) <= 5
    assert {"0-0", OTHER} <= set(counts.places.placements)
    assert len(counts.places.placements) <= 8
    apart = sum(
        n for cell, n in zip(counts.cells, counts.total(IMPRESSIONS), strict=True) if cell.placement != POOLED
    )
    assert rows.impressions.sum() + apart == shown


@pytest.mark.parametrize("make", [premium, launches])
def test_a_join_that_pools_loses_no_more_clicks(monkeypatch, make):
    def played():
        rng = np.random.default_rng(0)
        world = replace(make(rng), steps=20)
        learner = RequestLearner(world, "placement", rng)
        lost, possible = play_requests(world, learner, rng)
        return learner, lost.sum() / possible.sum()

    apart, usual_regret = played()
    monkeypatch.setattr(pooling, "MOST_CELLS_APART", 10)
    together, regret = played()
    assert (apart.counts.places, {cell.placement for cell in together.counts.cells}) == (None, {POOLED})
    assert regret < 1.4 * usual_regret
    levels = [one.chooser.posterior.factors.placements for one in (together, apart)]
    assert levels[0] == pytest.approx(levels[1], rel=0.25)
