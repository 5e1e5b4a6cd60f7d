"""The linear model, from events through the join to its posterior."""

import random
from dataclasses import replace

import numpy as np
import pytest

from stream_bandit.counts.terms import MISSING, VALUE, Design, FeatureShape, category_code, term_of
from stream_bandit.experiments.definition import Experiment
from stream_bandit.join.spill import Spill
from stream_bandit.models.contextual.buckets import WeighedBuckets
from stream_bandit.models.contextual.linear import LinearPosterior, fit_linear, shared_effects
from stream_bandit.models.contextual.weights import Weights
from stream_bandit.models.fitting import fit
from stream_bandit.models.learning import learn
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY, HOUR, MINUTE
from tests.decisions.given import chooser_for
from tests.support.contextual import T, counts_of, events_of, join_for

FEATURES = {"age": "numeric", "device": "categorical"}
LATER = T + DAY


def experiment(arms=("a", "b"), **fields):
    return Experiment.model_validate({"name": "e", "arms": arms, "features": FEATURES, **fields})


def visitors(rng, count):
    ages, devices = rng.normal(40, 10, count), rng.choice(["phone", "desktop"], count)
    return [
        {"age": age, "device": device} for age, device in zip(ages.tolist(), devices.tolist(), strict=True)
    ]


def weights_of(definition, events, now=LATER):
    counts = counts_of(definition, events)
    counts.fold(now)
    return Weights.decode(fit(definition, counts, now).weights.encode())


def expected(weights, arms, age=None, device=None):
    values = np.array([[np.nan if age is None else age, np.nan if device is None else category_code(device)]])
    design = Design(FeatureShape(1, 1), values, np.zeros(1, np.int64), np.zeros(1))
    terms = design.rows(np.zeros(1, np.int64)) @ weights.scaling.matrix(design.terms)
    return (terms[0] @ weights.mean)[weights.columns_of(arms)]


def test_the_posterior_equals_a_batch_solution_whatever_the_order_cuts_and_restarts():
    rng, count = np.random.default_rng(0), 600
    attributes = [
        {"format": "video", "price": 1.0},
        {"format": "video", "price": 4.0},
        {"format": "text", "price": 2.0},
    ]
    names = ["a", "b", "c"]
    arms = [{"name": name, "attributes": own} for name, own in zip(names, attributes, strict=True)]
    definition, shown, contexts = (
        experiment(arms, reward="revenue"),
        rng.integers(3, size=count),
        visitors(rng, count),
    )
    for context in contexts[::10]:
        del context["age"]
    rewards = rng.exponential(3, count) * (rng.random(count) < 0.5)
    events = events_of(definition, np.array(names)[shown], contexts, rewards)
    events += events[::7]
    random.Random(0).shuffle(events)
    join = join_for(definition)
    for start in range(0, len(events), 97):
        join.route(events[start : start + 97], start)
        join.drain()
        join.restart()
    counts = join.counts["e"]
    counts.fold(LATER)
    history = WeighedBuckets(definition, counts, learn(definition, counts, LATER).exposure, LATER)
    moments, terms = history.moments(range(len(history.starts)), np.arange(3)), history.scaling.terms
    shared, owners = shared_effects(attributes, terms)
    _, prior = fit_linear(moments, terms, shared, owners)
    posterior = LinearPosterior(moments, shared, prior)

    # One regression on every shared and own effect, straight from the rows.
    ages = np.array([context.get("age", np.nan) for context in contexts])
    columns = {
        0: np.ones(count),
        int(term_of(0, VALUE)): np.nan_to_num((ages - np.nanmean(ages)) / np.nanstd(ages)),
        int(term_of(0, MISSING)): np.isnan(ages),
        **{
            int(term_of(1, category_code(d))): [one["device"] == d for one in contexts]
            for d in ("phone", "desktop")
        },
    }
    rows = np.array([columns[term] for term in sorted(columns)], float).T
    own = (np.eye(3)[shown][:, :, None] * rows[:, None]).reshape(count, -1)
    design = np.hstack([shared.traits[shown] * rows[:, shared.term], own])
    covariance = np.linalg.inv(
        design.T @ design + np.diag([*prior.shared_precision, *np.tile(prior.own_precision, 3)])
    )
    cross = design.T @ (rewards - prior.level)
    effects = covariance @ cross
    scale = prior.noise_scale + (((rewards - prior.level) ** 2).sum() - effects @ cross) / 2

    assert len(shared.term) == 3 * len(columns)
    np.testing.assert_allclose(np.append(posterior.shared_mean, posterior.own_mean), effects, atol=1e-9)
    np.testing.assert_allclose(np.append(*posterior.variances()), covariance.diagonal(), rtol=1e-7)
    np.testing.assert_allclose([posterior.noise_shape, posterior.noise_scale], [1 + count / 2, scale])
    of_first_arm = np.hstack([shared.traits[0] * np.eye(5)[:, shared.term], np.eye(5, 15)])
    wanted = of_first_arm @ covariance @ of_first_arm.T * scale / (count / 2)
    np.testing.assert_allclose(np.cov(posterior.draw(40_000, rng)[0]), wanted, atol=0.03 * wanted.max())


@pytest.mark.parametrize(("unit", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e6)])
def test_the_units_of_a_number_do_not_matter(unit, offset):
    rng = np.random.default_rng(1)
    contexts, arms = visitors(rng, 3000), rng.choice(["a", "b"], 3000)
    rewards = rng.random(3000) < np.where(arms == "a", [one["age"] / 100 for one in contexts], 0.4)
    rescaled = [one | {"age": one["age"] * unit + offset} for one in contexts]
    plain, other = (
        weights_of(experiment(), events_of(experiment(), arms, some, rewards))
        for some in (contexts, rescaled)
    )
    for age, better in ((20, 1), (60, 0)):
        rates = expected(other, ["a", "b"], age * unit + offset, "phone")
        np.testing.assert_allclose(rates, expected(plain, ["a", "b"], age, "phone"), rtol=1e-3)
        assert rates.argmax() == better
    assert plain.importance[0].feature == "age"
    assert plain.importance[0].on_choice > 3 * plain.importance[1].on_choice


@pytest.mark.parametrize("contexts", [[{}] * 50, [{"age": 7, "device": "phone"}] * 50])
@pytest.mark.parametrize("clicked", [0, 1])
def test_features_and_rewards_that_never_vary_and_contexts_never_seen(contexts, clicked):
    weights = weights_of(experiment(), events_of(experiment(), "ab" * 25, contexts, [clicked] * 50))
    chooser = chooser_for(arms="auto", features=experiment().features, floor=0)
    chooser.follow(replace(Posterior.empty(), weights=weights))
    for context in ([None, None], [1e15, "watch"], [7, True]):
        given = dict(zip(["age", "device"], context, strict=True))
        decisions = chooser.decide(LATER, ["a", "b", "new", "newer"], given, count=500)
        assert len({one.arm for one in decisions}) == 4 and all(0 < one.rate <= 1 for one in decisions)


def test_a_new_ad_starts_from_what_similar_ads_have_shown():
    rng = np.random.default_rng(2)
    arms = [
        {"name": f"{kind}{n}", "attributes": {"format": kind}} for kind in ("video", "text") for n in range(4)
    ]
    shown = rng.choice([arm["name"] for arm in arms if "3" not in arm["name"]], 8000)
    contexts = visitors(rng, 8000)
    suits = [("video" in arm) == (one["device"] == "phone") for arm, one in zip(shown, contexts, strict=True)]
    rewards = rng.random(8000) < np.where(suits, 0.3, 0.1)
    weights = weights_of(experiment(arms), events_of(experiment(arms), shown, contexts, rewards))
    np.testing.assert_allclose(expected(weights, ["video3", "text3"], 40, "phone"), [0.3, 0.1], atol=0.04)
    np.testing.assert_allclose(expected(weights, ["video3", "text3"], 40, "desktop"), [0.1, 0.3], atol=0.04)


def test_clicks_that_are_still_coming_do_not_count_against_the_newest_traffic():
    rng, count, now = np.random.default_rng(3), 30_000, T + 6 * HOUR
    definition = experiment(["a"], window="4h")
    times = np.sort(rng.integers(T, now, count))
    # Phones came only in the last hour, and most of their clicks are still to come.
    contexts = [
        {"device": "phone" if time > now - HOUR and rng.random() < 0.5 else "desktop"} for time in times
    ]
    delays = np.minimum(rng.lognormal(np.log(40 * MINUTE), 0.7, count), 4 * HOUR)
    events = events_of(definition, ["a"] * count, contexts, rng.random(count) < 0.5, times, delays)
    arrived = [event for event in events if event["arrival"] < now]
    phones = {index for index, one in enumerate(contexts) if one["device"] == "phone"}
    assert sum("arm" not in event and event["impression_id"] in phones for event in arrived) < 0.2 * len(
        phones
    )

    weights = weights_of(definition, arrived, now)
    rates = [expected(weights, ["a"], None, device)[0] for device in ("phone", "desktop")]
    np.testing.assert_allclose(rates, 0.5, atol=0.05)


def test_a_lower_position_does_not_count_against_the_arm_in_it():
    rng, count = np.random.default_rng(4), 20_000
    arms = rng.choice(["a", "b"], count)
    lower = rng.random(count) < np.where(arms == "a", 0.1, 0.9)
    events = events_of(experiment(), arms, [{}] * count, rng.random(count) < np.where(lower, 0.1, 0.3))
    events = [event | {"position": int(lower[event["impression_id"]])} for event in events]
    np.testing.assert_allclose(expected(weights_of(experiment(), events), ["a", "b"]), 0.3, atol=0.03)


def test_contexts_are_freed_with_their_rows():
    definition = experiment()
    join = join_for(definition)
    join.spill = Spill(budget=0)
    join.restart()
    events = events_of(definition, "ab" * 1500, [{"age": 1}] * 3000, [1] * 3000)
    join.route(events + events, progress=T)
    join.drain()
    assert join.spill.disk_bytes > join.join.size * 52 + 3000 * 3 * 8
    join.route([], 2 * len(events), LATER)
    join.drain()
    assert join.spill.disk_bytes == 0
