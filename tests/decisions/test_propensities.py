"""Arms are chosen as often as their logged propensities say."""

import itertools
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stream_bandit.decisions.lottery import Lottery
from stream_bandit.decisions.mixture import Mixture
from stream_bandit.decisions.shares import shares
from stream_bandit.decisions.single import draw_slate, draw_top
from stream_bandit.decisions.table import Duels, Table, Winners
from tests.decisions.given import NOW, assert_follow_their_propensities, chooser_for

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
    scores = rng.choice([-np.inf, -1.0, 0.0, 1.0, 2.5, np.inf], (draw(st.integers(1, 9)), 5))
    arms = draw(st.lists(st.sampled_from("abcde"), min_size=1, unique=True))
    index = st.integers(0, len(arms) - 1)
    min_shares = draw(st.dictionaries(index, st.sampled_from([0.01, 0.1])))
    holdout_arm, floor = draw(st.none() | index), draw(st.sampled_from([0, 0.25]))
    holdout = 0.0 if holdout_arm is None else 0.2
    mixture = Mixture(holdout_arm, holdout, min_shares, floor, 1 - holdout - floor - sum(min_shares.values()))
    return Table("abcde", scores), scores, arms, mixture, draw(st.integers(1, 5))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(lotteries())
def test_propensities_equal_a_count_of_every_outcome(case):
    table, scores, arms, mixture, slots = case
    rankings = table.rankings(arms, len(arms)).tolist()
    pins = [(None, mixture.policy), (mixture.holdout_arm, mixture.holdout), *mixture.min_shares.items()]
    expected = np.full((len(arms), len(arms)), mixture.floor / len(arms))
    for row, ranking in zip(scores, rankings, strict=True):
        ranked_scores = [row["abcde".index(arms[arm])] for arm in ranking]
        assert ranked_scores == sorted(ranked_scores, reverse=True)
        for pinned, share in pins:
            for position, arm in enumerate(sorted(ranking, key=lambda arm: arm != pinned)):
                expected[position, arm] += share / len(rankings)
    np.testing.assert_allclose(
        Lottery(table, arms, mixture, slots).propensities, expected[:slots], atol=1e-12
    )
    random = Random(slots)
    for contest in Duels("abcde", table.scores_of("abcde")), Winners(table.scores_of(arms)):
        arm, propensity, _ = draw_top(contest, arms, mixture, None, random)
        assert propensity == pytest.approx(expected[0, arms.index(arm)]) and propensity > 0
    slate, propensities, _ = draw_slate(table.scores_of(arms), mixture, slots, None, random)
    assert len(set(slate)) == len(slate) == min(slots, len(arms))
    assert propensities == pytest.approx(expected[range(len(slate)), slate]) and min(propensities) > 0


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
