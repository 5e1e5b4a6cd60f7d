"""Sums that the first layout stored are still learned from."""

import msgspec
import numpy as np
import pytest

from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.times import DAY, HOUR
from tests.contextual.test_forgetting import MODELS, assert_suits, period
from tests.contextual.test_linear import experiment
from tests.support.contextual import T, counts_of, events_of, fitted


def in_layout_1(contexts):
    """All windows have closed, so there is one bucket, at time 0."""
    first, *rest = contexts.tamed(T, ()).products
    for one in rest:
        first = first.plus(one)
    rows = contexts.sample
    sample = [*rows[:4], rows.shown.astype(np.int64), rows.reward, rows.values] if rows.size else []
    products = {0: (first.keys.tobytes(), first.values.tobytes())}
    terms, sample = contexts.tamed(T, ()).terms.tolist(), [column.tobytes() for column in sample]
    return msgspec.msgpack.encode([contexts.arms, terms, contexts.window, products, sample, 2])


@MODELS
def test_they_give_the_same_weights_and_can_be_added_to_and_forgotten(fields):
    definition = experiment(window="10m", **fields)
    counts = period(definition, -3 * DAY, -DAY, 3600, "a")
    old = counts.copy()
    old.contexts = ContextCounts.decode(in_layout_1(counts.contexts))
    new_weights, old_weights = (fitted(definition, [one], T).weights for one in (counts, old))
    assert old_weights.mean == pytest.approx(new_weights.mean, abs=0.01)

    stray = counts_of(definition, events_of(definition, "a", [{}], [0], [T - 90 * DAY]))
    assert_suits("a", definition, [old, stray], T)
    old.fold(T)
    assert_suits("b", definition, [old, period(definition, HOUR, 2 * HOUR, 2500, "b")], T + 3 * HOUR)
