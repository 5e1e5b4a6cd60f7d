"""One more event, or only time passing, moves a well-measured contextual experiment little."""

from itertools import pairwise

import numpy as np
import pytest

from stream_bandit.counts.table import Counts
from stream_bandit.times import DAY, HOUR, MINUTE
from tests.contextual.test_linear import expected, experiment, visitors
from tests.support.contextual import T, counts_of, events_of, fitted, join_for, share_of

MODELS = [
    ("click", "linear"),
    *((reward, model) for reward in ("count", "revenue", "outcome") for model in ("linear", "mixture")),
]
AGES = 25, 55


def definition_of(reward, model, **fields):
    outcomes = {"visit": 5, "purchase": 20} if reward == "outcome" else {}
    return experiment(reward=reward, model=model, outcomes=outcomes, window="30m", **fields)


def steady_events(definition, rng, count=12_000, span=5 * MINUTE):
    """`a` suits the young and `b` the old. For the mixture, everyone pays, and age moves the size and not the mode."""
    contexts, arms = visitors(rng, count), rng.choice(["a", "b"], count)
    suits = 1 + np.where(arms == "a", -0.02, 0.02) * (np.clip([one["age"] for one in contexts], 0, 80) - 40)
    if definition.model == "mixture" and not definition.outcomes:
        rewards = (rng.choice([10, 30], count) + 8 * suits + rng.normal(0, 1, count)).round()
    else:
        sizes = {"click": [1], "count": [1, 1, 2, 3]}.get(definition.reward, [5, 20])
        rewards = rng.choice(sizes, count) * (rng.random(count) < 0.2 * suits)
    return events_of(definition, arms, contexts, rewards, T - np.sort(rng.integers(span, size=count))[::-1])


def beliefs(definition, parts, now):
    posterior = fitted(definition, parts, now)
    means = [expected(posterior.weights, ["a", "b"], age, "phone") for age in AGES]
    shares = [share_of("a", definition, posterior, {"age": age, "device": "phone"}) for age in AGES]
    return np.array(means), np.array(shares)


def assert_close(before, after):
    assert before[1][0] > 0.95 and before[1][1] < 0.05
    assert after[0] == pytest.approx(before[0], rel=0.05)
    assert after[1] == pytest.approx(before[1], abs=0.03)


@pytest.mark.parametrize(("reward", "model"), MODELS)
@pytest.mark.parametrize(("seed", "span"), [(0, 5 * MINUTE), (1, 3 * HOUR), (2, 3 * DAY)])
def test_any_one_event(reward, model, seed, span):
    rng, definition = np.random.default_rng(seed), definition_of(reward, model)
    counts = counts_of(definition, steady_events(definition, rng, span=span))
    now = T + (HOUR if model == "mixture" else 0)
    before = beliefs(definition, [counts], now)
    for _ in range(10):
        age = rng.choice([-4 * MINUTE, 0, 20 * MINUTE, 5 * HOUR, 20 * DAY, 900 * DAY])
        sizes = {"click": [0, 1], "outcome": [0, 20]}.get(reward, [0, 1, 300, 1e4, 1e6, 1e15])
        context = {"age": rng.choice([25, 55, 300, -1e6, 1e15]), "device": rng.choice(["phone", "watch"])}
        odd = (
            rng.choice(["a", "b"], 1),
            [context],
            rng.choice(sizes, 1),
            [T - age],
            rng.choice([0, 20 * MINUTE], 1),
        )
        events = [one | {"position": 7 * int(age == 5 * HOUR)} for one in events_of(definition, *odd)]
        assert_close(before, beliefs(definition, [counts, counts_of(definition, events)], now))


@pytest.mark.parametrize(("reward", "model"), MODELS)
@pytest.mark.parametrize(("seed", "span"), [(0, 2 * HOUR), (1, 3 * DAY)])
def test_only_time_passing(reward, model, seed, span):
    definition = definition_of(reward, model)
    counts = counts_of(definition, steady_events(definition, np.random.default_rng(seed), span=span))
    before = beliefs(definition, [counts], T)
    for later in MINUTE, 20 * MINUTE, 5 * HOUR, 4 * DAY, 500 * DAY:
        assert_close(before, beliefs(definition, [counts], T + later))


@pytest.mark.parametrize("age", [1e6, -1e15])
@pytest.mark.parametrize(("place", "batch"), [(0, 1), (0, 9), (0, 5000), (20_000, 5000), (-1, 5000)])
def test_an_odd_number_does_not_disable_its_feature_wherever_it_arrives(age, place, batch):
    definition = definition_of("click", "linear")
    events = steady_events(definition, np.random.default_rng(0), 20_000)
    before = beliefs(definition, [counts_of(definition, events)], T)
    # Its click comes last, and so in another batch.
    shown, click = (one | {"impression_id": "odd"} for one in events_of(definition, "a", [{"age": age}], [1]))
    events.insert(place, shown)
    events.append(click)
    join = join_for(definition)
    for start, stop in pairwise([*range(0, len(events), batch)[:20], len(events)]):
        join.route(events[start:stop], start)
        join.drain()
        join.counts["e"].fold(T)
    for now in T, T + 2 * DAY:
        assert_close(before, beliefs(definition, [join.counts["e"]], now))


def test_a_number_that_is_seldom_above_zero_is_still_learned():
    rng, definition = np.random.default_rng(0), definition_of("click", "linear")
    flags, arms = rng.random(30_000) < 0.005, rng.choice(["a", "b"], 30_000)
    rewards = rng.random(30_000) < np.where(arms == "a", 0.2, np.where(flags, 0.9, 0.1))
    events = events_of(definition, arms, [{"age": int(flag)} for flag in flags], rewards)
    counts = Counts()
    for start in range(0, len(events), 1000):
        counts.add(counts_of(definition, events[start : start + 1000]))
        counts.fold(T)
    posterior = fitted(definition, [counts], T)
    assert share_of("a", definition, posterior, {"age": 0}) > 0.95
    assert share_of("b", definition, posterior, {"age": 1}) > 0.95


@pytest.mark.parametrize("model", ["linear", "mixture"])
@pytest.mark.parametrize(("reward", "jackpot"), [("count", 1e4), ("revenue", 1e6)])
@pytest.mark.parametrize("times", [1, 6])
def test_a_jackpot_wins_only_if_it_recurs(model, reward, jackpot, times):
    rng, definition, count = np.random.default_rng(0), definition_of(reward, model), 20_000
    arms = rng.choice(["a", "b"], count)
    rewards = rng.poisson(20, count) * (rng.random(count) < np.where(arms == "a", 0.08, 0.05))
    times_shown = T - rng.integers(3 * HOUR, size=count)
    counts = counts_of(definition, events_of(definition, arms, visitors(rng, count), rewards, times_shown))
    for moment in T - rng.integers(3 * HOUR, size=times):
        counts.add(counts_of(definition, events_of(definition, "b", visitors(rng, 1), [jackpot], [moment])))
        counts.fold(T)
    posterior = fitted(definition, [counts], T + HOUR)
    share = np.mean([share_of("b", definition, posterior, one) for one in visitors(rng, 10)])
    assert share < 0.05 if times == 1 else share > 0.7
