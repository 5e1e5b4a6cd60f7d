"""What the join has added to the counts, or taken back, and its translation into each experiment's Counts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, renumber, run_starts, stack
from stream_bandit.counts import columns
from stream_bandit.counts.context_rows import ContextRows
from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.counts.pairs import Pairs
from stream_bandit.counts.table import Counts, pack_keys, unpack_keys
from stream_bandit.join.contexts import HeldContexts
from stream_bandit.join.labels import REWARD_NAMES, Labels
from stream_bandit.join.rows import Keys, as_details
from stream_bandit.join.rules import Contribution, Credits
from stream_bandit.rewards import REWARDS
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
    others: list[tuple[Shown, dict[str, Floats]]]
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
            credits = _concatenate([credits, paid])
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


def to_counts(changes: Sequence[CountChange], labels: Labels) -> dict[str, Counts]:
    """By generation. All experiments are summed together and then parted, so that many cost as little as one."""
    if not changes:
        return {}
    shown = _concatenate([change.shown for change in changes])
    values = columns.of_impressions(shown.time, shown.propensity)
    if shown.words.size:
        values |= columns.of_requests(
            as_details(shown.words), labels.is_valued[shown.label], shown.propensity
        )
    parts = [_sum(shown, values, labels)]
    apart = list(_sum_others([one for change in changes for one in change.others], labels))
    pairs: dict[str, Pairs] = {}
    if any(change.credits is not None for change in changes):
        clicked = _concatenate([change.clicked for change in changes if change.clicked is not None])
        credits = _concatenate([change.credits for change in changes if change.credits is not None])
        values = _reward_columns(clicked, credits, labels)
        pairs = dict(_pairs_by_generation(clicked, values, labels))
        if (is_converted := labels.is_paid_by_conversions[clicked.label]).any():
            values |= {columns.CONVERTED: 1.0 * is_converted, columns.CLICKS: 1.0 * ~is_converted}
        parts.append(_sum(clicked, values, labels))
        apart += _sum_outcomes(clicked, credits, labels)
    by_generation: dict[str, Counts] = {}
    # Outcome columns are named by users, so they are kept from the experiments that do not have them.
    for whole in (_stack(parts), *apart):
        for generation, counts in _part(whole, labels):
            if by_generation.setdefault(generation, counts) is not counts:
                by_generation[generation].add(counts)
    for generation, own in pairs.items():
        by_generation.setdefault(generation, Counts()).pairs = own
    if contextual := [change.contextual for change in changes if change.contextual]:
        for generation, rows in _by_generation(_concatenate(contextual), labels):
            by_generation.setdefault(generation, Counts()).contexts = _context_counts(rows, labels)
    return by_generation


def _sum_others(others: list[tuple[Shown, dict[str, Floats]]], labels: Labels) -> Iterator[Counts]:
    for name in dict.fromkeys(name for _, values in others for name in values):
        shown, values = zip(*((one, sums[name]) for one, sums in others if name in sums), strict=True)
        yield _sum(_concatenate(list(shown)), {name: np.concatenate(values)}, labels)


def _sum(shown: Shown, values: dict[str, Floats], labels: Labels) -> Counts:
    """Its cells are numbered as in `labels`, and not listed."""
    signed = {name: column * shown.sign for name, column in values.items()}
    return Counts.of((), labels.cell[shown.label], shown.time, signed)


def _reward_columns(clicked: Shown, credits: Credits, labels: Labels) -> dict[str, Floats]:
    values = columns.of_clicked(credits.delay, credits.reward, clicked.propensity)
    if clicked.words.size:
        details, has_value = as_details(clicked.words), labels.is_valued[clicked.label]
        values |= columns.of_clicked_requests(details, has_value, credits.reward, clicked.propensity)
    values[columns.MISFITS] = credits.misfits
    reward = labels.reward[clicked.label]
    for number in np.bincount(reward).nonzero()[0].tolist():
        these = reward == number
        for name, column in REWARDS[REWARD_NAMES[number]].statistics(credits.reward[these]).items():
            values.setdefault(name, np.zeros(len(reward)))[these] = column
    return values


def _pairs_by_generation(
    clicked: Shown, values: dict[str, Floats], labels: Labels
) -> Iterator[tuple[str, Pairs]]:
    if not clicked.words.size:
        return
    details, label = as_details(clicked.words), clicked.label
    events = np.zeros(len(label))
    for number in np.unique(labels.reward[label]).tolist():
        events += values[REWARDS[REWARD_NAMES[number]].events] * (labels.reward[label] == number)
    worth = values[columns.REWARD] * columns.values_of(details, labels.is_valued[label])
    arm, segment = labels.arm_key[label], labels.segment_key[label]
    pairs = Pairs.of(arm, segment, clicked.time, details, events, worth, clicked.sign)
    is_pair = (details["rival"] != 0) & (details["rival"] != arm) & ~labels.is_discounted[label]
    owner = np.where(is_pair, labels.generation_of_cell[labels.cell[label]], -1)
    for number in np.unique(owner[owner >= 0]).tolist():
        yield labels.generations[number], pairs.take(owner == number)


def _by_generation(rows: Contextual, labels: Labels) -> Iterator[tuple[str, Contextual]]:
    owner = labels.generation_of_cell[labels.cell[rows.label]]
    for number in (owners := np.bincount(owner).nonzero()[0].tolist()):
        own = rows if len(owners) == 1 else Contextual._make(column[owner == number] for column in rows)
        yield labels.generations[number], own


def _context_counts(rows: Contextual, labels: Labels) -> ContextCounts:
    used, which = np.unique(rows.label, return_inverse=True)
    described = [labels[number] for number in used.tolist()]
    names = np.array([label.cell.arm for label in described if label.cell], object)
    arms, arm = np.unique(names, return_inverse=True)
    shape, latest = described[0].features, described[-1]
    window = latest.window + latest.conversion_window * latest.is_paid_by_conversions
    assert shape is not None
    sums = rows.sign * 1.0, rows.sign * rows.reward, rows.sign * rows.reward**2
    impressions = ContextRows(
        arm[which], rows.key, rows.time, labels.position[rows.label], *sums, rows.values[:, : sum(shape)]
    )
    sampled = np.array([label.is_sampled for label in described])[which]
    return ContextCounts.of(arms.tolist(), shape, window, impressions, rows.arrival, sampled)


def _sum_outcomes(clicked: Shown, credits: Credits, labels: Labels) -> Iterator[Counts]:
    named = np.array([REWARDS[name].repeats == "best" for name in REWARD_NAMES])[labels.reward[clicked.label]]
    for label in np.unique(credits.outcome[named & (credits.outcome >= 0)]).tolist():
        these = named & (credits.outcome == label)
        values = {columns.outcome_column(labels[label].outcome): np.ones(these.sum())}
        yield _sum(Shown._make(column[these] for column in clicked), values, labels)


def _stack(parts: Iterable[Counts]) -> Counts:
    """Joins tables that share their cells and have no column in common."""
    names: list[str] = []
    keys, values = [], []
    for part in parts:
        column, cell, start = unpack_keys(part.keys)
        keys.append(pack_keys(column + len(names), cell, start))
        values.append(part.values)
        names += part.columns
    return Counts((), names, np.concatenate(keys), np.concatenate(values))


def _part(whole: Counts, labels: Labels) -> Iterator[tuple[str, Counts]]:
    column, cell, start = unpack_keys(whole.keys)
    used, which = renumber(cell, len(labels.cells))
    by_owner = labels.generation_of_cell[used].argsort(kind="stable")
    owner, used = labels.generation_of_cell[used][which], used[by_owner]
    owners = labels.generation_of_cell[used]
    cell_cuts = np.append(run_starts(owners).nonzero()[0], len(used))
    own_index = np.empty(len(used), np.int64)
    own_index[by_owner] = np.arange(len(used)) - cell_cuts[:-1].repeat(np.diff(cell_cuts))

    order = owner.argsort(kind="stable")
    keys, values = pack_keys(column, own_index[which], start)[order], whole.values[order]
    cuts = [*run_starts(owner[order]).nonzero()[0].tolist(), len(order)]
    cells = list(map(labels.cells.__getitem__, used.tolist()))
    for (first, stop), (first_cell, stop_cell) in zip(
        pairwise(cuts), pairwise(cell_cuts.tolist()), strict=True
    ):
        counts = Counts(cells[first_cell:stop_cell], whole.columns, keys[first:stop], values[first:stop])
        yield labels.generations[owners[first_cell]], counts


def _concatenate[Columns: tuple[np.ndarray, ...]](parts: list[Columns]) -> Columns:
    columns = zip(*parts, strict=True)
    return type(parts[0])(*(np.concatenate(one) if one[0].ndim == 1 else stack(one) for one in columns))
