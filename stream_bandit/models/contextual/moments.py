"""Each arm's regression sums, corrected for clicks that are still coming and put on one scale."""

from typing import NamedTuple

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats, Ints, sum_by
from stream_bandit.counts.contexts import SETTLED, ContextCounts, bucket_width
from stream_bandit.counts.table import Counts
from stream_bandit.counts.terms import INTERCEPT, MISSING, REWARD, VALUE, FeatureShape, split_terms, term_of
from stream_bandit.models import delay
from stream_bandit.models.observations import delay_histogram, numbered, observe, table_of

# Arms times terms squared, which bounds a fit's time and memory. The rarest categories make way.
_MOST_CELLS = 2_000_000
_MOST_TERMS = 200
# A spread smaller than this share of a number's size is lost to rounding in its sum of squares.
_ROUNDING = 1e-7


class Scaling(NamedTuple):
    """The terms in use, intercept first. A numeric feature enters as (value - centre) / scale, or 0 if missing."""

    terms: Ints
    centre: Floats
    # Infinite for a feature that has never varied.
    scale: Floats

    def matrix(self, raw_terms: Ints) -> Floats:
        """Takes rows in `raw_terms` to rows in `terms`."""
        matrix: Floats = (raw_terms[:, None] == self.terms).astype(np.float64)
        for feature, (centre, scale) in enumerate(zip(self.centre, self.scale, strict=True)):
            column = self.terms == term_of(feature, VALUE)
            shift = (raw_terms == term_of(feature, MISSING)) * centre - (raw_terms == INTERCEPT) * centre
            matrix[:, column] = (matrix[:, column] + shift[:, None]) / scale
        return matrix


class Moments(NamedTuple):
    """By arm: X'X, X'y and y'y."""

    scaling: Scaling
    gram: Floats
    cross: Floats
    squares: Floats

    def at_levels(self, levels: Floats) -> "Moments":
        """Where an arm's rewards were its level times those of a standard request, and their variance likewise."""
        return Moments(self.scaling, self.gram * levels[:, None, None], self.cross, self.squares)


def busiest_arms(contexts: ContextCounts) -> list[str]:
    impressions = np.zeros(len(contexts.arms))
    for products in contexts.products.values():
        arm, _, second = products.indexes()
        impressions += sum_by(arm, products.values * (second == INTERCEPT), len(impressions))
    return [contexts.arms[index] for index in (-impressions).argsort(kind="stable")[: limits.CONTEXTUAL_ARMS]]


def moments_of(
    counts: Counts, contexts: ContextCounts, shape: FeatureShape, arms: list[str], now: int
) -> Moments:
    arrived = _arrived(counts, contexts, now)
    parts = []
    for start, products in contexts.products.items():
        arm, first, second = products.indexes()
        # An impression weighs as much as the share of its clicks that would have come by now.
        is_reward = (first == REWARD) | (second == REWARD)
        parts.append((arm, first, second, products.values * np.where(is_reward, 1.0, arrived[start][arm])))
    arm, first, second, values = map(np.concatenate, zip(*parts, strict=True))

    frequency = sum_by(second, values * (first == INTERCEPT), len(contexts.terms))
    kept = _commonest_terms(contexts.terms, frequency, shape, len(arms))
    size = len(kept) + 1
    # What is left out goes to a last row and column, which are then cut off.
    term_index = np.full(len(contexts.terms), len(kept))
    term_index[kept] = np.arange(len(kept))
    indexes = {name: index for index, name in enumerate(arms)}
    arm_index = np.array([indexes.get(name, len(arms)) for name in contexts.arms])
    cells = (arm_index[arm] * size + term_index[first]) * size + term_index[second]
    upper = sum_by(cells, values, (len(arms) + 1) * size * size).reshape(-1, size, size)[:-1, :-1, :-1]
    raw = upper + np.triu(upper, 1).transpose(0, 2, 1)

    raw_terms = contexts.terms[kept]
    scaling = _scaling(raw.sum(axis=0), raw_terms, shape)
    matrix = scaling.matrix(raw_terms)
    return Moments(scaling, matrix.T @ raw @ matrix, raw[:, REWARD] @ matrix, raw[:, REWARD, REWARD])


def _arrived(counts: Counts, contexts: ContextCounts, now: int) -> dict[int, Floats]:
    """For each bucket of products, each arm's share of clicks that has arrived."""
    shares = {start: np.ones(len(contexts.arms)) for start in contexts.products}
    if shares.keys() == {SETTLED}:
        return shares
    arms, arm_of_cell = numbered([*contexts.arms, *(cell.arm for cell in counts.cells)])
    own, arm_of_cell = arm_of_cell[: len(contexts.arms)], arm_of_cell[len(contexts.arms) :]
    buckets, cell, bucket, impressions = observe(counts)
    table = table_of(arm_of_cell[cell], bucket, impressions, (len(arms), len(buckets.start)))
    arrived = delay.arrived(
        delay_histogram(counts, arm_of_cell, len(arms)), table, buckets, now, contexts.window
    )
    for start in shares.keys() - {SETTLED}:
        # The counts' own buckets are finer while young. An older, wider one stands for all that lies in it.
        first = max(int(buckets.start.searchsorted(start, side="right")) - 1, 0)
        inside = slice(
            first, max(int(buckets.start.searchsorted(start + bucket_width(contexts.window))), first + 1)
        )
        weights = table[own, inside] + 1e-9
        shares[start] = (weights * arrived.share[own, inside]).sum(axis=1) / weights.sum(axis=1)
    return shares


def _commonest_terms(terms: Ints, frequency: Floats, shape: FeatureShape, arms: int) -> Ints:
    is_category = split_terms(terms)[0] >= shape.numeric
    room = min(int((_MOST_CELLS / arms) ** 0.5), _MOST_TERMS)
    order = np.where(is_category, -frequency, -np.inf).argsort(kind="stable")
    return np.sort(order[: max(room, np.count_nonzero(~is_category))])


def _scaling(pooled: Floats, terms: Ints, shape: FeatureShape) -> Scaling:
    features = np.arange(shape.numeric)
    value = terms.searchsorted(term_of(features, VALUE))
    missing = (terms == term_of(features, MISSING)[:, None]) @ pooled[INTERCEPT]
    present = np.maximum(pooled[INTERCEPT, INTERCEPT] - missing, 1e-12)
    centre = pooled[INTERCEPT, value] / present
    spread = np.sqrt(np.maximum(pooled[value, value] / present - centre**2, 0))
    return Scaling(terms[terms != REWARD], centre, np.where(spread > _ROUNDING * abs(centre), spread, np.inf))
