import random

import numpy as np

from stream_bandit.counts import context_rows
from stream_bandit.models.contextual.mixture import MixturePosterior
from tests.contextual.test_linear import expected, experiment, visitors, weights_of
from tests.support.contextual import T, counts_of, events_of, join_for

MIXTURE = experiment(["a"], model="mixture", reward="revenue")
LINEAR = experiment(["a"], reward="revenue")


def two_modes(seed, count=1000):
    rng = np.random.default_rng(seed)
    contexts = visitors(rng, count)
    rewards = (
        rng.choice([20.0, 80.0], count) + [0.1 * one["age"] for one in contexts] + rng.normal(0, 0.5, count)
    )
    return events_of(MIXTURE, ["a"] * count, contexts, rewards)


def slope(weights):
    return (expected(weights, ["a"], 50, "phone") - expected(weights, ["a"], 30, "phone"))[0] / 20


def test_well_parted_components_equal_a_regression_on_each():
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.ones(2000), rng.standard_normal(2000)])
    is_high = rng.random(2000) < 0.3
    rewards = np.where(is_high, rows @ [100, 5], rows @ [10, -2]) + rng.standard_normal(2000)
    parts = [mode.mean() * np.linalg.lstsq(rows[mode], rewards[mode])[0] for mode in (is_high, ~is_high)]

    posterior = MixturePosterior(rows, rewards, np.linalg.lstsq(rows, rewards)[0])
    np.testing.assert_allclose(posterior.mean, sum(parts), atol=0.05)
    # The level is as uncertain as the modes' shares are.
    assert 0.8 < posterior.draw(5000, rng)[0].std() / (90 * np.sqrt(0.3 * 0.7 / 2000)) < 1.3


def test_it_sees_a_slope_that_the_modes_hide_from_the_linear_model():
    errors = [
        [slope(weights_of(model, two_modes(seed))) - 0.1 for model in (MIXTURE, LINEAR)] for seed in range(4)
    ]
    mixture, linear = np.abs(errors).mean(axis=0)
    assert mixture < 0.01 < linear


def test_open_rows_are_left_to_the_linear_model():
    events = two_modes(0)
    np.testing.assert_allclose(
        weights_of(MIXTURE, events, T + 1).mean, weights_of(LINEAR, events, T + 1).mean
    )


def test_where_context_picks_the_mode_the_linear_model_is_used():
    rng = np.random.default_rng(1)
    contexts = visitors(rng, 2000)
    buys = rng.random(2000) < [0.5 if one["device"] == "phone" else 0.1 for one in contexts]
    weights = weights_of(MIXTURE, events_of(MIXTURE, ["a"] * 2000, contexts, buys * rng.normal(100, 1, 2000)))
    np.testing.assert_allclose(
        [expected(weights, ["a"], 40, one)[0] for one in ("phone", "desktop")], [50, 10], atol=4
    )


def test_the_sample_is_bounded_and_the_same_in_any_order(monkeypatch):
    monkeypatch.setattr(context_rows, "SAMPLE_ROWS_PER_ARM", 50)
    events = two_modes(0, 400)
    whole = counts_of(MIXTURE, events).contexts.sample
    random.Random(0).shuffle(events)
    join = join_for(MIXTURE)
    for start in range(0, len(events), 60):
        join.route(events[start : start + 60], start)
        join.drain()
    assert whole.key.tolist() == sorted(join.key_of(str(number)) for number in range(400))[:50]
    for pieced, at_once in zip(join.counts["e"].contexts.sample, whole, strict=True):
        np.testing.assert_array_equal(pieced, at_once)
