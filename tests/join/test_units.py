"""What is learned from conversions that come days later, and from units that click too much."""

import numpy as np
import pytest

from stream_bandit import limits
from stream_bandit.analysis.report import build_report
from stream_bandit.counts import columns
from stream_bandit.experiments.changes import (
    IncompatibleChange,
    check_compatible,
    parse_experiment,
    with_fields,
)
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.join.bots import BusyUnits
from stream_bandit.times import DAY, HOUR
from tests.support.contextual import T, counts_of, events_of, fitted, join_for, share_of

REWARDS = {
    "revenue": ({}, {"value": 20.0}),
    "count": ({}, {}),
    "outcome": ({"outcomes": {"buy": 20.0}}, {"outcome": "buy"}),
}


def shop(reward="revenue", **fields):
    return parse_experiment({"name": "e", "arms": ["a", "b"], "reward": reward, "conversions": {}, **fields})


def with_units(events, units):
    return [one | {"unit": units[one["impression_id"]]} if "arm" in one else one for one in events]


def purchases(units, times, **fields):
    return [
        {"unit": unit, "event_id": unit, "timestamp": time, "arrival": time, **fields}
        for unit, time in zip(units.tolist(), times.tolist(), strict=True)
    ]


@pytest.mark.parametrize("reward", REWARDS)
def test_a_new_ad_is_not_held_back_by_purchases_that_are_yet_to_come(reward):
    rng, (fields, worth), count, now = np.random.default_rng(0), REWARDS[reward], 30_000, T + 12 * DAY
    experiment, times = shop(reward, **fields), np.sort(rng.integers(T, now, count))
    arms = np.where((times > now - 2 * DAY) & (rng.random(count) < 0.7), "b", "a")
    clicked = rng.random(count) < 0.4
    bought_at = times + (2 * DAY * rng.lognormal(0, 0.6, count)).astype(np.int64)
    buyers = (clicked & (rng.random(count) < np.where(arms == "b", 0.6, 0.3)) & (bought_at < now)).nonzero()[
        0
    ]
    events = with_units(events_of(shop("click"), arms, [{}] * count, clicked, times), range(count))
    counts = counts_of(experiment, events + purchases(buyers, bought_at[buyers], **worth))

    so_far = {arm: counts.total_by_arm(columns.REWARD)[arm] / np.sum(arms == arm) for arm in "ab"}
    means = fitted(experiment, [counts], now).estimates(experiment, ["a", "b"], "").mean
    assert so_far["b"] < 0.6 * so_far["a"] and not counts.total(columns.MISFITS).any()
    assert means / (1 if reward == "count" else 20) == pytest.approx([0.12, 0.24], rel=0.3)


def test_a_contextual_model_learns_from_conversions_and_not_from_clicks():
    rng, count = np.random.default_rng(0), 6000
    experiment = shop(features={"device": "categorical"})
    arms, is_phone = rng.choice(["a", "b"], count), rng.random(count) < 0.5
    suits = (arms == "a") == is_phone
    clicked = rng.random(count) < np.where(suits, 0.3, 0.6)
    buyers = (clicked & (rng.random(count) < np.where(suits, 0.5, 0.05))).nonzero()[0]
    contexts = [{"device": "phone" if one else "desk"} for one in is_phone]
    events = with_units(events_of(experiment, arms, contexts, clicked), range(count))
    counts = counts_of(experiment, events + purchases(buyers, np.full(len(buyers), T + DAY), value=20.0))
    posterior = fitted(experiment, [counts], T + 9 * DAY)
    assert share_of("a", experiment, posterior, {"device": "phone"}) > 0.9
    assert share_of("b", experiment, posterior, {"device": "desk"}) > 0.9


@pytest.mark.parametrize("fields", [{}, {"features": {"age": "numeric"}}], ids=["plain", "contextual"])
def test_one_unit_adds_little_to_estimates_gains_and_the_verdict(fields):
    rng, count = np.random.default_rng(0), 20_000
    experiment = shop("click", conversions=None, **fields)
    arms, is_bot = rng.choice(["a", "b"], count), rng.random(count) < 0.05
    clicked = np.where(is_bot, arms == "b", rng.random(count) < np.where(arms == "a", 0.04, 0.02))
    events = events_of(experiment, arms, [{"age": 30}] * count, clicked)
    events = [one | {"propensity": 0.5} for one in with_units(events, np.where(is_bot, -1, np.arange(count)))]
    counts = counts_of(experiment, events)
    counts.fold(now := T + DAY)
    posterior, stored = (
        fitted(experiment, [counts], now),
        StoredExperiment(definition=experiment, generation="", version=""),
    )
    report = build_report(stored, counts, posterior, now)
    assert (report.clicks, report.discounted_clicks) == (clicked.sum(), (clicked & is_bot).sum())
    assert [arm.mean for arm in report.arms] == pytest.approx([0.04, 0.02], rel=0.2)
    assert report.winner == "a" and share_of("a", experiment, posterior, {"age": 30}) > 0.9


def test_a_units_impressions_are_discounted_past_the_limit_however_they_are_cut():
    rng, busy, most = np.random.default_rng(0), BusyUnits(), limits.UNIT_IMPRESSIONS_AN_HOUR
    unit = np.where(rng.random(20_000) < 0.1, 7, rng.integers(8, 2**63, 20_000)).astype(np.uint64)
    experiment, time = rng.integers(2, size=20_000), T + np.arange(20_000) * HOUR // 10_000
    cuts = [np.array_split(column, 7) for column in (unit, experiment, time)]
    is_excess = np.concatenate(list(map(busy.are_excess, *cuts, strict=True)))
    assert not is_excess[unit != 7].any()
    assert np.bincount((2 * experiment + (time - T) // HOUR)[(unit == 7) & ~is_excess]).tolist() == [most] * 4


def test_a_flood_of_conversions_for_one_unit_holds_no_more_than_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "CONVERSIONS_PER_UNIT", 50)
    join = join_for(shop())
    for start in range(0, 400, 100):
        join.route(
            [
                {"unit": "", "event_id": n + 1, "timestamp": T + n, "arrival": T}
                for n in range(start, start + 100)
            ],
            start,
        )
        join.drain()
    assert (join.join.size, join.tallies["duplicates"], join.state.flooded_at) == (50, 350, T)


def test_conversions_become_the_reward_only_with_a_reset():
    check_compatible(shop("click", conversions=None), shop("click"))
    with pytest.raises(IncompatibleChange, match="conversions"):
        check_compatible(with_fields(shop(), conversions=None), shop())
