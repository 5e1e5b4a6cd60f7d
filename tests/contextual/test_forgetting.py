"""Drift, `half_life` and `exclude`; and the size of the sums as years, arms and categories go by."""

import httpx
import numpy as np
import pytest

from stream_bandit import limits, times
from stream_bandit.counts import products
from stream_bandit.counts.table import Counts
from stream_bandit.counts.terms import INTERCEPT, REWARD, category_code, term_of
from stream_bandit.models.exclusions import excluding, restoring, rounded
from stream_bandit.times import DAY, HOUR, MINUTE
from tests.contextual.test_linear import expected, experiment, visitors
from tests.support import traffic
from tests.support.contextual import T, counts_of, events_of, fitted, share_of
from tests.support.waiting import wait_until

PHONE, DESKTOP = ({"age": 40, "device": device} for device in ("phone", "desktop"))
MODELS = pytest.mark.parametrize(
    "fields", [{}, {"model": "mixture", "reward": "revenue"}], ids=["linear", "mixture"]
)


def period(definition, start, end, count, on_phones, seed=0, arms=("a", "b")):
    """`on_phones` is the better arm there, and the other arm is on desktops."""
    rng = np.random.default_rng([seed, abs(start)])
    contexts, shown = visitors(rng, count), rng.choice(arms, count)
    suits = (shown == on_phones) == np.array([one["device"] == "phone" for one in contexts])
    rewards = rng.random(count) < np.where(suits, 0.2, 0.1)
    if definition.reward == "revenue":
        rewards = rng.choice([10, 50], count) + 10 * suits + rng.normal(0, 1, count)
    return counts_of(
        definition, events_of(definition, shown, contexts, rewards, T + rng.integers(start, end, count))
    )


def assert_suits(arm, definition, parts, now=T + HOUR):
    posterior = fitted(definition, parts, now)
    assert share_of(arm, definition, posterior, PHONE) > 0.9
    assert share_of(arm, definition, posterior, DESKTOP) < 0.1


@MODELS
def test_a_change_of_taste_is_followed_long_before_it_outweighs_the_past(fields):
    definition = experiment(window="10m", **fields)
    before = period(definition, -20 * DAY, -6 * HOUR, 30_000, "a")
    assert_suits("a", definition, [before])
    assert_suits("b", definition, [before, period(definition, -6 * HOUR, 0, 3000, "b")])


def test_a_slow_turn_of_taste_is_followed():
    definition, rng, count = experiment(), np.random.default_rng(0), 30_000
    contexts, arms, past = visitors(rng, count), rng.choice(["a", "b"], count), rng.random(count)
    sides = np.where((arms == "a") == [one["device"] == "phone" for one in contexts], 1, -1)
    rewards = rng.random(count) < 0.3 + 0.25 * sides * (past - 0.35)
    events = events_of(definition, arms, contexts, rewards, T - past * 20 * DAY)
    assert_suits("b", definition, [counts_of(definition, events)])


def test_a_bad_hour_is_got_over():
    definition = experiment()
    spans = (-9 * HOUR, -4 * HOUR, 5000, "a"), (-4 * HOUR, -3 * HOUR, 30_000, "b"), (-3 * HOUR, 0, 3000, "a")
    assert_suits("a", definition, [period(definition, *span) for span in spans])


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_forgotten_while_nothing_changes(seed):
    definition = experiment()
    spread, together = (period(definition, start, 0, 16_000, "a", seed) for start in (-3 * DAY, -1000))
    widths = [
        np.ptp(fitted(definition, [counts], T).estimates(definition, "ab", "")[1:], axis=0).mean()
        for counts in (spread, together)
    ]
    assert widths[0] < 1.3 * widths[1]


def test_an_outage_of_the_click_feed_is_left_out():
    definition, rng = experiment(), np.random.default_rng(0)
    silent = events_of(definition, "a" * 9000, [PHONE] * 9000, [0] * 9000, T + rng.integers(HOUR, size=9000))
    parts = [period(definition, -5 * HOUR, 0, 8000, "a"), counts_of(definition, silent)]
    weights = fitted(definition, parts, T + 2 * HOUR).weights
    assert expected(weights, ["a", "b"], **PHONE) == pytest.approx([0.2, 0.1], abs=0.025)


@MODELS
@pytest.mark.parametrize(("half_life", "leader"), [("1d", "b"), ("300d", "a")])
def test_a_half_life_takes_the_place_of_learned_drift(fields, half_life, leader):
    definition = experiment(half_life=half_life, window="10m", **fields)
    spans = (-9 * DAY, -8 * DAY, 20_000, "a"), (-HOUR, 0, 1500 if leader == "b" else 1000, "b")
    assert_suits(leader, definition, [period(definition, *span) for span in spans])


@MODELS
def test_an_excluded_period_stays_apart_as_buckets_widen_and_can_be_put_back(fields):
    definition = experiment(half_life="3000d", window="10m", **fields)
    counts = Counts.sum(
        [
            period(definition, -9 * HOUR, 0, 6000, "a"),
            period(definition, -70 * MINUTE, -10 * MINUTE, 20_000, "b"),
        ]
    )
    counts.fold(T)
    assert_suits("b", definition, [counts])
    span = rounded(definition, T - 70 * MINUTE, T - 10 * MINUTE, T)
    without = excluding(definition, *span)
    for now in T + HOUR, T + 90 * DAY:
        counts.fold(now, without.exclusion_edges)
        assert_suits("a", without, [counts], now)
    assert_suits("b", restoring(without, *span), [counts], now)


def test_a_bucket_that_a_written_period_cuts_through_goes_whole():
    definition = experiment(half_life="3000d")
    parts = [period(definition, -DAY, 0, 6000, "a"), period(definition, -50 * HOUR, -49 * HOUR, 20_000, "b")]
    counts = Counts.sum(parts)
    counts.fold(T)
    assert_suits("a", excluding(definition, T - 50 * HOUR, T - 49 * HOUR), [counts])


def test_years_of_sums_stay_small_and_exact(monkeypatch):
    definition, counts, sizes, clicks = experiment(), Counts(), [], 0
    for day in range(0, 1100, 5):
        counts.add(part := period(definition, day * DAY, (day + 5) * DAY, 60, "a"))
        counts.fold(T + (day + 5) * DAY)
        sizes.append(len(counts.contexts.products))
        clicks += part.total("clicks").sum()
    assert max(sizes) < 40

    monkeypatch.setattr(products, "MOST_ENTRIES", {8: 300})
    counts.fold(counts.folded_at)
    contexts = counts.contexts.tamed(counts.folded_at, ())
    assert sum(len(one.keys) for one in contexts.products) <= 300 or len(contexts.products) == 8
    assert contexts.totals(INTERCEPT, np.array([INTERCEPT, REWARD])).sum((0, 1)).tolist() == [
        220 * 60,
        clicks,
    ]


@pytest.mark.parametrize("gap", [MINUTE, 3 * HOUR])
def test_a_busy_newcomer_is_learned_after_too_many_arms_and_categories(gap):
    definition, rng, counts = experiment("auto"), np.random.default_rng(0), Counts()

    def show(arms, devices, rates, now):
        contexts, rewards = [{"device": one} for one in devices], rng.random(len(arms)) < rates
        counts.add(counts_of(definition, events_of(definition, arms, contexts, rewards, [now] * len(arms))))
        counts.fold(now)

    for wave in range(12):
        arms, devices = (rng.integers(size, size=2000) + size * wave for size in (100, 50))
        show(arms, devices, 0.1, T + wave * gap)
    arms, devices = rng.choice(["a", "b"], 4000), rng.choice(["usual", "new"], 4000)
    show(arms, devices, np.where((arms == "a") == (devices == "new"), 0.3, 0.1), T + 12 * gap)

    assert len(counts.contexts.arms) <= 2 * limits.CONTEXTUAL_ARMS
    assert len(counts.contexts.terms) <= 2 * limits.CATEGORIES + 4
    posterior = fitted(definition, [counts], T + 12 * gap)
    assert share_of("a", definition, posterior, {"device": "new"}, ["a", "b"]) > 0.9
    assert share_of("b", definition, posterior, {"device": "usual"}, ["a", "b"]) > 0.9


def test_idle_arms_and_categories_drop_out_and_are_learned_again():
    definition, watch = experiment("auto"), int(term_of(1, category_code("watch")))
    counts = counts_of(definition, events_of(definition, ["old"] * 99, [{"device": "watch"}] * 99, [1] * 99))
    # A pause forgets nothing.
    counts.add(period(definition, 200 * DAY, 201 * DAY, 200, "a"))
    counts.fold(T + 201 * DAY)
    assert "old" in counts.contexts.arms and watch in counts.contexts.terms
    for day in range(201, 260):
        counts.add(period(definition, day * DAY, (day + 1) * DAY, 100, "a"))
        counts.fold(T + (day + 1) * DAY)
    assert counts.contexts.arms == ["a", "b"] and watch not in counts.contexts.terms

    counts.add(period(definition, 260 * DAY, 261 * DAY, 4000, "old", arms=("old", "b")))
    posterior = fitted(definition, [counts], T + 261 * DAY)
    assert share_of("old", definition, posterior, PHONE, ["old", "b"]) > 0.9


def test_excluding_and_undoing_through_the_servers(deployment):
    deployment.init(partitions=2)
    definition = {"name": "e", "arms": ["a", "b"], "features": {"age": "numeric"}, "half_life": "30d"}
    traffic.apply(deployment, [definition])
    deployment.start("consume")
    rng, now = np.random.default_rng(0), times.now()
    bad = now - 70 * MINUTE, now - 40 * MINUTE
    shown, clicks = [], []
    for count, span, for_young in (2500, (now - 9 * HOUR, now - 3 * HOUR), "a"), (8000, bad, "b"):
        for arm, age, time in zip(
            rng.choice(["a", "b"], count), rng.uniform(20, 60, count), rng.integers(*span, count), strict=True
        ):
            event = {"impression_id": str(len(shown)), "timestamp": int(time)}
            shown.append(event | {"experiment": "e", "arm": str(arm), "context": {"age": float(age)}})
            clicks += [event] * int(rng.random() < (0.4 if (arm == for_young) == (age < 40) else 0.1))
    shown[0]["context"]["age"] = 1e15
    deployment.send("impressions", shown)
    deployment.send("clicks", clicks)
    deployment.drain()
    url = deployment.serve()

    def the_young_get(arm):
        asked = {"experiment": "e", "context": {"age": 22}, "count": 200}
        decisions = httpx.post(f"{url}/v1/decide", json=asked, timeout=30).json()["decisions"]
        return sum(one["arm"] == arm for one in decisions) > 190

    wait_until(lambda: the_young_get("b"))
    command = "exclude", "e", "--from", times.format_time(bad[0]), "--to", times.format_time(bad[1])
    deployment.cli(*command)
    wait_until(lambda: the_young_get("a"))
    deployment.cli(*command, "--undo")
    wait_until(lambda: the_young_get("b"))
