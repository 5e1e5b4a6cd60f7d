"""One more event, or only time passing, moves a well-measured experiment little."""

import numpy as np
import pytest

from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions.draw_table import shares
from stream_bandit.models.fitting import advance, fit
from stream_bandit.rewards import REWARDS
from stream_bandit.times import DAY, HOUR, MINUTE, SECOND
from tests.models.counting import NOW, experiment, fitted, means, seen, traffic

OUTCOMES = {"visit": 1, "purchase": 20}
RATES = np.array([0.03, 0.04, 0.065])


def definition_of(reward, segments=0, **fields):
    outcomes = OUTCOMES if reward == "outcome" else {}
    return experiment("abc", reward=reward, outcomes=outcomes, segment_by=["s"] * bool(segments), **fields)


def counts_of(reward, cells, cell, time, delay, amount):
    """An `amount` of 0 is an impression that was not clicked."""
    unknown, hit = np.full(len(cell), np.nan), amount > 0
    counts = Counts.of(cells, cell, time, columns.of_impressions(time, unknown))
    if hit.any():
        sums = columns.of_clicked(delay[hit], amount[hit], unknown[hit]) | REWARDS[reward].statistics(
            amount[hit]
        )
        if reward == "outcome":
            sums |= {
                columns.outcome_column(name): 1.0 * (amount[hit] == worth) for name, worth in OUTCOMES.items()
            }
        counts.add(Counts.of(cells, cell[hit], time[hit], sums))
    return counts


def steady_traffic(rng, reward, span, segments, size, median_delay):
    cells = [Cell(arm, f"s={index}" * bool(segments)) for index in range(segments or 1) for arm in "abc"]
    cell, time = rng.integers(len(cells), size=size), NOW - rng.integers(span, size=size)
    delay = (median_delay * rng.lognormal(0, 1, size)).astype(np.int64)
    amount = {
        "click": np.ones(size),
        "count": rng.geometric(0.6, size),
        "revenue": rng.gamma(2, 10, size),
        "outcome": rng.choice([1, 20], size),
    }[reward]
    clicked = rng.random(size) < RATES[cell % 3]
    return cells, cell, time, delay, 1.0 * amount * clicked


def beliefs(definition, counts, now, segments):
    counts = counts.copy()
    counts.fold(now)
    posterior = fit(definition, counts, now)
    names = [f"s={index}" for index in range(segments)] or [""]
    estimates = [posterior.estimates(definition, "abc", name).mean for name in names]
    split = [shares(definition, posterior, "abc", name, np.random.default_rng(0), now, 256) for name in names]
    return np.array(estimates), np.array(split)


def assert_close(before, after):
    assert after[0] == pytest.approx(before[0], rel=0.12)
    assert np.abs(after[1] - before[1]).mean() < 0.05


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize("seed", range(6))
def test_any_one_event(reward, seed):
    rng = np.random.default_rng(seed)
    span, segments = [5 * MINUTE, 3 * HOUR, 3 * DAY][seed % 3], [0, 4][seed % 2]
    definition = definition_of(reward, segments)
    cells, cell, time, delay, amount = steady_traffic(
        rng, reward, span, segments, 40_000, rng.choice([50, 20_000])
    )
    counts = counts_of(reward, cells, cell, time, delay, amount * (time + delay < NOW))
    before = beliefs(definition, counts, NOW, segments)
    for _ in range(12):
        age = rng.choice([-4 * MINUTE, 0, 20 * MINUTE, 5 * HOUR, 20 * DAY, 900 * DAY])
        late = rng.choice([0, SECOND, 20 * MINUTE, 29 * MINUTE])
        size = rng.choice({"click": [1], "outcome": [1, 20]}.get(reward, [1, 300, 1e4, 1e6, 1e15]))
        where = {"position": int(rng.choice([0, 0, 7])), "placement": str(rng.choice(["", "", "new"]))}
        odd = Cell("ab"[rng.integers(2)], cells[rng.integers(len(cells))].segment, **where)
        one = counts_of(
            reward, [odd], *np.array([[0], [NOW - age], [late]]), np.array([size * rng.choice([0, 1, 1])])
        )
        assert_close(before, beliefs(definition, Counts.sum([counts, one]), NOW, segments))


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize("seed", range(8))
def test_only_time_passing(reward, seed):
    rng, segments = np.random.default_rng(seed), [30, 30, 0, 4][seed % 4]
    definition = definition_of(reward, segments)
    counts = counts_of(
        reward, *steady_traffic(rng, reward, [3 * DAY, 2 * HOUR][seed // 6], segments, 16_000, 500)
    )
    before = beliefs(definition, counts, NOW, segments)
    for later in MINUTE, 3 * MINUTE, 20 * MINUTE, 5 * HOUR, 4 * DAY, 500 * DAY:
        assert_close(before, beliefs(definition, counts, NOW + later, segments))


def test_a_late_click_on_a_stray_old_impression():
    bids = experiment([{"name": "a", "value": 1}, {"name": "b", "value": 0.9}])
    parts = [
        seen(arm, 4000, clicks, age * MINUTE) for arm, clicks in (("a", 120), ("b", 160)) for age in range(5)
    ]
    posterior = fitted(bids, *parts, seen("a", 1, 1, 20 * MINUTE, 20 * MINUTE))
    assert means(bids, posterior) == pytest.approx([0.03, 0.036], rel=0.03)
    assert traffic(bids, posterior)[1] > 0.98


@pytest.mark.parametrize(("reward", "usual", "jackpot"), [("count", 1, 10_000), ("revenue", 20, 1e6)])
@pytest.mark.parametrize(
    "ages", [[HOUR], [HOUR] * 4, [HOUR, 5 * HOUR, 2 * DAY]], ids=["once", "together", "apart"]
)
def test_a_jackpot_wins_only_if_it_recurs(reward, usual, jackpot, ages):
    definition = experiment(reward=reward)
    parts = [seen(arm, 20_000, 0, reward=reward, amounts=[usual] * n) for arm, n in (("a", 800), ("b", 600))]
    parts += [seen("b", 1, 0, age, reward=reward, amounts=[jackpot]) for age in ages]
    share = traffic(definition, fitted(definition, *parts))[1]
    assert share < 0.03 if len(ages) == 1 else share > 0.8


@pytest.mark.parametrize(("reward", "usual"), [("count", 1), ("revenue", 20)])
def test_an_outsized_reward_does_not_take_the_traffic_between_fits(reward, usual):
    definition = experiment(reward=reward)
    parts = [seen(arm, 20_000, 0, reward=reward, amounts=[usual] * n) for arm, n in (("a", 800), ("b", 600))]
    posterior = advance(definition, fitted(definition, *parts), seen("b", 1, 0, reward=reward, amounts=[1e6]))
    assert traffic(definition, posterior)[0] > 0.97


@pytest.mark.parametrize("policy", ["thompson", "textbook"])
def test_a_click_with_no_outcome_is_worth_nothing(policy):
    definition = experiment(reward="outcome", outcomes={"purchase": 50}, policy=policy)
    parts = [seen(arm, 5000, n, reward="outcome", outcome="purchase") for arm, n in (("a", 100), ("b", 20))]
    posterior = fitted(definition, *parts, seen("b", 0, 280, reward="outcome"))
    assert means(definition, posterior) == pytest.approx([1.0, 0.2], rel=0.12)
    assert traffic(definition, posterior)[0] > 0.98


def test_the_default_floor_shrinks_as_traffic_grows_and_one_that_is_set_stays():
    def loser_s_share(definition, size):
        return traffic(
            definition, fitted(definition, seen("a", size, size // 20), seen("b", size, size // 100))
        )[1]

    assert loser_s_share(experiment(), 5000) == pytest.approx(0.005)
    assert 0 < loser_s_share(experiment(), 10_000_000) < 0.0001
    assert loser_s_share(experiment(floor=0.01), 10_000_000) == pytest.approx(0.005)
