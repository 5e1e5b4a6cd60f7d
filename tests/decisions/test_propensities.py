"""Arms are chosen as often as their logged propensities say."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stream_bandit.counts.details import arm_key, pair_weights
from stream_bandit.decisions.arm_index import ArmIndex
from stream_bandit.decisions.draw_table import chances, shares
from stream_bandit.events.digest import requests_of
from stream_bandit.models.posterior import Posterior
from tests.decisions.given import (
    NOW,
    assert_follow_their_propensities,
    chooser_for,
    digest_of,
    stored_experiment,
)

CLICKS = {"a": 20, "b": 24, "c": 27, "d": 15, "e": 90}
FEATURES = {
    "holdout": {"holdout": {"arm": "d", "share": 0.15}},
    "min_share": {"arms": [{"name": "a", "min_share": 0.1}, "b", "c", {"name": "d", "min_share": 0.2}, "e"]},
    "floor": {"floor": 0.3},
    "auto": {"auto_arms": True},
}
MIXES = [mix for size in range(len(FEATURES) + 1) for mix in itertools.combinations(FEATURES, size)]


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("mix", MIXES, ids="+".join)
def test_every_mix_of_features(mix, slots):
    fields = {"arms": list("abcde")} | {key: value for name in mix for key, value in FEATURES[name].items()}
    decisions = chooser_for(CLICKS, **fields).decide(
        NOW, ["d", "new", "b", "a", "c"], slots=slots, count=6000
    )
    assert_follow_their_propensities(decisions, [*"abcd", *["new"] * ("auto" in mix)])
    slates = [decisions[start : start + slots] for start in range(0, len(decisions), slots)]
    assert all(len({one.arm for one in slate}) == slots for slate in slates)
    held = [(one.arm, one.position) for one in decisions if one.holdout]
    assert set(held) <= {("d", 0)}
    assert len(held) / 6000 == pytest.approx(0.15 * ("holdout" in mix), abs=0.02)


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("policy", ["thompson", "textbook", "ucb", "epsilon-greedy", "uniform"])
def test_every_policy_with_units_and_segments(policy, slots):
    clicks = {(arm, "device=phone"): count for arm, count in CLICKS.items()}
    chooser = chooser_for(
        clicks, policy=policy, segment_by=["device"], **FEATURES["holdout"], **FEATURES["min_share"]
    )
    asks = (chooser.decide(NOW, None, {"device": "phone"}, unit, slots) for unit in range(5000))
    assert_follow_their_propensities([one for decisions in asks for one in decisions], CLICKS)


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("others", [0, 300], ids=["narrow", "wide"])
@pytest.mark.parametrize("mix", [(), ("holdout", "min_share", "floor")], ids="+".join)
def test_a_list_that_never_repeats(mix, others, slots):
    fields = {"arms": list("abcde")} | {key: value for name in mix for key, value in FEATURES[name].items()}
    chooser = chooser_for(CLICKS, **fields | {"arms": [*fields["arms"], *range(others)]})
    slates = [chooser.decide(NOW, [*"dcba", f"unlisted-{index}"], slots=slots) for index in range(3000)]
    assert_follow_their_propensities([one for slate in slates for one in slate], "abcd")
    assert {(one.arm, one.position) for slate in slates for one in slate if one.holdout} <= {("d", 0)}


def test_inverse_propensities_stay_unbiased_while_tables_are_redrawn():
    chooser = chooser_for(CLICKS, floor=0.2)
    decisions = [one for tick in range(200) for one in chooser.decide(NOW + 20 * tick, count=3000)]
    assert len({one.propensity for one in decisions if one.arm == "c"}) > 5
    for arm in "abcd":
        assert sum(1 / one.propensity for one in decisions if one.arm == arm) == pytest.approx(
            600_000, rel=0.025
        )


@st.composite
def lotteries(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    arms = draw(st.lists(st.sampled_from("abcde"), min_size=1, unique=True))
    scores = rng.choice([-1.0, 0.0, 1.0, 2.5], (len(arms), draw(st.integers(1, 9))))
    min_shares = draw(st.dictionaries(st.sampled_from(arms), st.sampled_from([0.01, 0.1])))
    held = draw(st.none() | st.sampled_from("abcde"))
    fields = {
        "arms": [{"name": arm, "min_share": min_shares.get(arm, 0)} for arm in "abcde"],
        "floor": draw(st.sampled_from([0, 0.25])),
        "holdout": held and {"arm": held, "share": 0.2},
    }
    # Ties would leave the order open.
    return (
        stored_experiment(**fields).definition,
        arms,
        scores + rng.random(scores.shape) / 9,
        draw(st.integers(1, 5)),
    )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(lotteries())
def test_propensities_equal_a_count_of_every_outcome(case):
    experiment, arms, scores, slots = case
    pins = [(arms.index(arm), share) for arm, share in experiment.min_shares.items()]
    if experiment.holdout and experiment.holdout.arm in arms:
        pins.append((arms.index(experiment.holdout.arm), 0.2))
    pins.append((None, 1 - experiment.floor - sum(share for _, share in pins)))
    expected = np.full((len(arms), len(arms)), experiment.floor / len(arms))
    for ranking in (-scores.T).argsort().tolist():
        for pinned, share in pins:
            for position, arm in enumerate(sorted(ranking, key=lambda arm: arm != pinned)):
                expected[position, arm] += share / scores.shape[1]
    found = chances(ArmIndex(experiment, NOW, arms), Posterior.empty(), scores, 1.0, slots)
    np.testing.assert_allclose(found, expected[:slots], atol=1e-12)


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("policy", ["thompson", "textbook", "ucb", "epsilon-greedy"])
def test_values_and_predictions(policy, slots):
    chooser = chooser_for(CLICKS, policy=policy, auto_arms=True, **FEATURES["holdout"], floor=0.1)
    ask = {
        "values": {"a": 1.3, "b": 1, "c": 0.9, "new": 0.1},
        "predictions": {"a": 0.02, "d": 0.03, "new": 0.01},
    }
    decisions = chooser.decide(NOW, [*"abcd", "new"], slots=slots, count=6000, **ask)
    assert_follow_their_propensities(decisions, [*"abcd", "new"])
    for one in decisions:
        assert (one.value, one.prediction) == (ask["values"].get(one.arm), ask["predictions"].get(one.arm))


@pytest.mark.parametrize("slots", [1, 3])
def test_two_arms_weigh_the_same_in_their_pair_whatever_their_shares(slots):
    chooser = chooser_for(CLICKS, **FEATURES["min_share"], **FEATURES["holdout"], floor=0.1)
    decisions = chooser.decide(NOW, list("abcde"), slots=slots, count=60_000)
    names = {arm_key(arm): arm for arm in "abcde"}
    for position in range(slots):
        here = decisions[position::slots]
        details, propensities = requests_of(here).details, {one.arm: one.propensity for one in here}
        weights = Counter()
        for one, rival, weight in zip(here, details["rival"].tolist(), pair_weights(details), strict=True):
            weights[one.arm, names[rival]] += weight
        for (arm, rival), weight in weights.items():
            assert abs(weight - weights[rival, arm]) < 4.5 * (weight + weights[rival, arm]) ** 0.5
        for one, rival in zip(here[:200], details["rival"].tolist(), strict=False):
            possible = [digest_of(one.arm, names[rival], propensities, flags) for flags in (1, 3)]
            assert one.eligible_digest in possible


def test_a_sticky_unit_is_drawn_for_within_its_own_group():
    chooser = chooser_for(CLICKS, sticky="1d", **FEATURES["min_share"], **FEATURES["holdout"], floor=0.1)
    decisions = [chooser.decide(NOW, unit=unit)[0] for unit in range(8000)]
    assert {(one.arm, one.propensity) for one in decisions if one.holdout} == {("d", 1)}
    assert_follow_their_propensities([one for one in decisions if not one.holdout], CLICKS)


def test_shares_match_the_chance_of_being_best():
    chooser = chooser_for(
        {"a": 20, "b": 25}, arms=["a", "b"], policy="textbook", prior={"alpha": 1, "beta": 1}, floor=0
    )
    grid = np.linspace(0, 0.1, 20_001)
    a_is_best = np.trapezoid(stats.beta(21, 981).pdf(grid) * stats.beta(26, 976).cdf(grid), grid)
    found = shares(
        chooser.experiment, chooser.posterior, ["a", "gone", "b"], "", np.random.default_rng(1), NOW, 50_000
    )
    assert found == pytest.approx([a_is_best, 0, 1 - a_is_best], abs=0.01)
