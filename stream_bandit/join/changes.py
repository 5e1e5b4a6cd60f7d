"""What the join has added to the counts, or taken back, impression by impression."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, stack
from stream_bandit.counts import columns
from stream_bandit.join.contexts import HeldContexts
from stream_bandit.join.labels import Labels
from stream_bandit.join.rows import Keys
from stream_bandit.join.rules import Contribution, Credits
from stream_bandit.times import MINUTE

# An impression stamped further than this after its arrival is bucketed by its arrival: no bucket is in the future.
_MOST_SKEW = 5 * MINUTE


class Shown(NamedTuple):
    label: np.ndarray
    key: Keys
    time: Ints
    propensity: Floats
    sign: Floats
    words: np.ndarray


# Some impressions, and what each adds to some columns.
Summands = tuple[Shown, dict[str, Floats]]


class Contextual(NamedTuple):
    """The impressions of contextual experiments once more, each with its whole reward and its context."""

    label: np.ndarray
    key: Keys
    time: Ints
    arrival: Ints
    reward: Floats
    sign: Floats
    values: Floats


class CountChange(NamedTuple):
    shown: Shown
    # The impressions that have a reward, and what it is.
    clicked: Shown | None
    credits: Credits | None
    # What some impressions add to columns that are no part of a reward.
    others: list[Summands]
    contextual: Contextual | None


def counted_time(stamp: Ints, arrival: Ints) -> Ints:
    return np.where(stamp > arrival + _MOST_SKEW, arrival, np.maximum(stamp, 0))


def change_of(contribution: Contribution, sign: float, labels: Labels, contexts: HeldContexts) -> CountChange:
    """With a sign of -1, it takes back what these rows contributed before new rows joined them."""
    rows, impressions, credits, conversions, own_sign = contribution

    def shown(indexes: Ints) -> Shown:
        time = counted_time(rows.time[indexes], rows.arrival[indexes])
        signs, words = np.full(len(indexes), sign * own_sign), rows.words.take(indexes, 0)
        return Shown(rows.label[indexes], rows.key[indexes], time, rows.number[indexes], signs, words)

    others = []
    if credits is not None:
        label = rows.label[credits.impression]
        is_plain = labels.is_paid_by_conversions[label]
        for name, marked in (
            (columns.CLICKS, is_plain),
            (columns.DISCOUNTED_CLICKS, labels.is_discounted[label]),
        ):
            if count := np.count_nonzero(marked):
                others.append((shown(credits.impression[marked]), {name: np.ones(count)}))
        credits = credits.take(~is_plain) if is_plain.any() else credits
        if conversions is not None:
            converted = conversions.credits.impression
            sums = {columns.CONVERSIONS: conversions.number, columns.CONVERSION_VALUE: conversions.value}
            others.append((shown(converted), sums))
            paid = conversions.credits.take(labels.is_paid_by_conversions[rows.label[converted]])
            credits = concatenated([credits, paid])
        credits = credits if len(credits.impression) else None

    contextual = None
    if len(these := impressions[labels.is_contextual[rows.label[impressions]]]):
        rewards = np.zeros(rows.size)
        if credits is not None:
            rewards[credits.impression] = credits.reward
        label, key, time, _, signs, _ = shown(these)
        values = contexts.find(rows.serial[these])
        contextual = Contextual(label, key, time, rows.arrival[these], rewards[these], signs, values)
    clicked = None if credits is None else shown(credits.impression)
    return CountChange(shown(impressions), clicked, credits, others, contextual)


def concatenated[Columns: tuple[np.ndarray, ...]](parts: list[Columns]) -> Columns:
    columns = zip(*parts, strict=True)
    return type(parts[0])(*(np.concatenate(one) if one[0].ndim == 1 else stack(one) for one in columns))
