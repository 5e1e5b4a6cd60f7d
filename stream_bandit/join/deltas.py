"""Sums what the joins have changed into a delta: one table of Counts for each experiment."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from stream_bandit.arrays import Floats, renumber, run_starts
from stream_bandit.counts import columns
from stream_bandit.counts.context_rows import ContextRows
from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.counts.pairs import Pairs, node_of
from stream_bandit.counts.places import COLUMNS as PLACE_COLUMNS
from stream_bandit.counts.places import EVENTS, NO_NODE, PlaceCounts
from stream_bandit.counts.table import Counts, pack_keys, unpack_keys
from stream_bandit.join.changes import Contextual, CountChange, Shown, Summands, concatenated
from stream_bandit.join.labels import REWARD_NAMES, Labels
from stream_bandit.join.rows import as_details
from stream_bandit.join.rules import Credits
from stream_bandit.rewards import REWARDS


def to_counts(changes: Sequence[CountChange], labels: Labels) -> dict[str, Counts]:
    """By generation. All experiments are summed together and then parted, so that many cost as little as one."""
    if not changes:
        return {}
    labels.judge_pooling()
    shown = concatenated([change.shown for change in changes])
    values = columns.of_impressions(shown.time, shown.propensity)
    if shown.words.size:
        values |= columns.of_requests(
            as_details(shown.words), labels.is_valued[shown.label], shown.propensity
        )
    parts, others = (
        [(shown, values)],
        list(_merge_others([one for change in changes for one in change.others])),
    )
    placed, pairs = parts + others, dict[str, Pairs]()
    if any(change.credits is not None for change in changes):
        clicked = concatenated([change.clicked for change in changes if change.clicked is not None])
        credits = concatenated([change.credits for change in changes if change.credits is not None])
        values = _reward_columns(clicked, credits, labels)
        events = _events(clicked, values, labels)
        pairs = dict(_pairs_by_generation(clicked, events, values[columns.REWARD], labels))
        if (is_converted := labels.is_paid_by_conversions[clicked.label]).any():
            values |= {columns.CONVERTED: 1.0 * is_converted, columns.CLICKS: 1.0 * ~is_converted}
        parts.append((clicked, values))
        placed.append((clicked, values | {EVENTS: events}))
        others += _outcomes(clicked, credits, labels)
    by_generation: dict[str, Counts] = {}
    # Outcome columns are named by users, so they are kept from the experiments that do not have them.
    for whole in (_stack(_sum(*one, labels) for one in parts), *(_sum(*one, labels) for one in others)):
        for generation, counts in _part(whole, labels):
            if by_generation.setdefault(generation, counts) is not counts:
                by_generation[generation].add(counts)
    for generation, places in (one for part in placed for one in _places_by_generation(*part, labels)):
        counts = by_generation.setdefault(generation, Counts())
        counts.places = PlaceCounts.sum([counts.places, places]) if counts.places else places
    for generation, own in pairs.items():
        by_generation.setdefault(generation, Counts()).pairs = own
    if contextual := [change.contextual for change in changes if change.contextual]:
        for generation, rows in _by_generation(concatenated(contextual), labels):
            by_generation.setdefault(generation, Counts()).contexts = _context_counts(rows, labels)
    return by_generation


def _merge_others(others: list[Summands]) -> Iterator[Summands]:
    for name in dict.fromkeys(name for _, values in others for name in values):
        shown, values = zip(*((one, sums[name]) for one, sums in others if name in sums), strict=True)
        yield concatenated(list(shown)), {name: np.concatenate(values)}


def _sum(shown: Shown, values: dict[str, Floats], labels: Labels) -> Counts:
    """Its cells are numbered as in `labels`, and not listed."""
    signed = {name: column * shown.sign for name, column in values.items()}
    return Counts.of((), labels.counted_cells(shown.label)[0], shown.time, signed)


def _places_by_generation(
    shown: Shown, values: dict[str, Floats], labels: Labels
) -> Iterator[tuple[str, PlaceCounts]]:
    cell, is_pooled = labels.counted_cells(shown.label)
    owner = labels.generation_of_cell[cell[is_pooled]]
    for number in np.bincount(owner).nonzero()[0].tolist():
        these = is_pooled.nonzero()[0][owner == number]
        label = shown.label[these]
        node = np.where(
            labels.is_discounted[label], NO_NODE, node_of(labels.arm_key[label], labels.segment_key[label])
        )
        sums = {name: values[name][these] * shown.sign[these] for name in values.keys() & PLACE_COLUMNS}
        place = labels.placement[label], labels.position[label]
        yield (
            labels.generations[number],
            PlaceCounts.of(list(labels.placements), node, *place, shown.time[these], sums),
        )


def _events(clicked: Shown, values: dict[str, Floats], labels: Labels) -> Floats:
    """What each one's reward has of the events that its rate counts."""
    events, reward = np.zeros(len(clicked.label)), labels.reward[clicked.label]
    for number in np.unique(reward).tolist():
        events += values[REWARDS[REWARD_NAMES[number]].events] * (reward == number)
    return events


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
    clicked: Shown, events: Floats, rewards: Floats, labels: Labels
) -> Iterator[tuple[str, Pairs]]:
    if not clicked.words.size:
        return
    details, label = as_details(clicked.words), clicked.label
    worth = rewards * columns.values_of(details, labels.is_valued[label])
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


def _outcomes(clicked: Shown, credits: Credits, labels: Labels) -> Iterator[Summands]:
    named = np.array([REWARDS[name].repeats == "best" for name in REWARD_NAMES])[labels.reward[clicked.label]]
    for label in np.unique(credits.outcome[named & (credits.outcome >= 0)]).tolist():
        these = named & (credits.outcome == label)
        values = {columns.outcome_column(labels[label].outcome): np.ones(these.sum())}
        yield Shown._make(column[these] for column in clicked), values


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
