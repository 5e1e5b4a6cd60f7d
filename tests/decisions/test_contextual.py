from collections import Counter

import numpy as np
import pytest

from stream_bandit.errors import InvalidInput
from stream_bandit.times import format_time
from tests.decisions.given import (
    FEATURES,
    NOW,
    assert_follow_their_propensities,
    chooser_for,
    contextual_posterior,
)

YOUNG, OLD = {"age": 20, "device": "phone"}, {"age": 60, "device": "phone"}


def contextual_chooser(**fields):
    chooser = chooser_for(features=FEATURES, **fields)
    chooser.follow(contextual_posterior(chooser.experiment))
    return chooser


def leader(chooser, context, now=NOW, arms=None):
    return Counter(chooser.decide(now, arms, context)[0].arm for _ in range(100)).most_common(1)[0][0]


def test_the_context_decides_the_arm():
    chooser = contextual_chooser()
    assert (leader(chooser, YOUNG), leader(chooser, OLD)) == ("a", "b")
    assert leader(chooser, OLD, arms=["a", "c"]) == "c"


def test_values_and_dates_apply():
    chooser = contextual_chooser(
        arms=["a", "b", {"name": "c", "value": 50, "end": format_time(NOW + 1)}, "d"]
    )
    assert (leader(chooser, YOUNG), leader(chooser, YOUNG, NOW + 1)) == ("c", "a")


@pytest.mark.parametrize(("slots", "count"), [(1, 1), (2, 1), (1, 4000), (3, 4000)])
def test_arms_follow_their_propensities(slots, count):
    arms = ["a", "b", {"name": "c", "min_share": 0.1}, "d", "new", "newer"]
    chooser = contextual_chooser(arms=arms, floor=0.1, holdout={"arm": "d", "share": 0.1})
    eligible = ["newer", "d", "c", "b", "new"]
    asks = (chooser.decide(NOW, eligible, {"age": 40}, None, slots, count) for _ in range(4000 // count))
    assert_follow_their_propensities([one for decisions in asks for one in decisions], eligible)


@pytest.mark.parametrize(
    "chooser", [contextual_chooser, lambda: chooser_for(features=FEATURES)], ids=["fitted", "new"]
)
def test_a_decision_carries_only_declared_features_and_a_wrong_type_is_named(chooser):
    decide = chooser().decide
    assert decide(NOW, None, {"age": np.float32(31), "device": np.int64(2), "email": "x"})[0].context == {
        "age": 31,
        "device": 2,
    }
    assert decide(NOW)[0].context is None
    assert decide(NOW, None, {"age": "31"})[0].context == {"age": 31}
    for context in [{"age": "old"}, {"age": float("nan")}, {"device": ["tv"]}]:
        with pytest.raises(InvalidInput, match=rf"^context\.{next(iter(context))}: "):
            decide(NOW, None, context)


def test_the_rate_follows_the_context():
    chooser = contextual_chooser()
    rates = [chooser.decide(NOW, [arm], context)[0].rate for context in (YOUNG, OLD) for arm in "ab"]
    assert rates == pytest.approx([0.38, 0.02, 0.02, 0.38], abs=0.05)


def test_a_request_s_values_and_predictions_apply():
    chooser = contextual_chooser()
    for ask in {"values": dict.fromkeys("abd", 1) | {"c": 5}}, {"predictions": {"a": 0.01, "c": 0.2}}:
        assert sum(one.arm == "c" for one in chooser.decide(NOW, None, YOUNG, count=100, **ask)) > 90
