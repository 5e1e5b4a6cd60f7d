"""Moves placements and positions out of an experiment's cells, into its `places`. Every total stays as it was."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from msgspec.structs import replace

from stream_bandit import limits
from stream_bandit.arrays import Bools, renumber, sum_by_key
from stream_bandit.counts.pairs import nodes_of
from stream_bandit.counts.places import COLUMNS, EVENTS, NO_NODE, POOLED, PlaceCounts
from stream_bandit.counts.table import OTHER, Cell, Counts, pack_keys, unpack_keys

# Pooling starts when an experiment has so many cells in use, or so many sums in cells that are not pooled.
MOST_CELLS_APART = 20_000
MOST_SUMS_APART = 2_000_000
# It must divide the number of cells by this much. It does nothing for one that has them from its segments.
LEAST_GAIN = 2


def pooled_cell(cell: Cell) -> Cell:
    return replace(cell, placement=POOLED, position=0)


def pool(counts: Counts, events_column: str, edges: Sequence[int]) -> Counts:
    """`counts` itself if nothing needs pooling.

    They are folded at `edges`, and `events_column` has what their rate counts."""
    if counts.places and len(counts.places.placements) > 2 * limits.PLACEMENTS:
        places, counts = counts.places, counts.copy()
        counts.places = places.with_latest_placements(limits.PLACEMENTS, OTHER)
    if not counts.places and len(counts.keys) <= MOST_SUMS_APART:
        return counts
    is_apart = [cell.placement != POOLED for cell in counts.cells]
    if not (apart := list(compress(counts.cells, is_apart))):
        return counts
    _, cell, start = unpack_keys(counts.keys)
    moving = np.array(is_apart)[cell]
    is_too_large = np.count_nonzero(moving) > MOST_SUMS_APART
    if not (is_too_large and len(apart) >= LEAST_GAIN * len(set(map(pooled_cell, apart)))):
        # A bucket is pooled whole or not at all, so that a late click meets its impression.
        moving &= start <= start[~moving].max(initial=-1)
    if moving.any():
        counts = _moved(counts, moving, events_column)
        counts.fold(counts.folded_at, edges)
    return counts


def _moved(counts: Counts, moving: Bools, events_column: str) -> Counts:
    column, cell, start = unpack_keys(counts.keys)
    indexes = {one: index for index, one in enumerate(counts.cells)}
    target = np.array([indexes.setdefault(pooled_cell(one), len(indexes)) for one in counts.cells])
    used, new_cell = renumber(np.where(moving, target[cell], cell), len(indexes))
    pooled, cells = counts.copy(), list(indexes)
    pooled.cells = [cells[index] for index in used.tolist()]
    pooled.keys, pooled.values = sum_by_key(
        pack_keys(column, new_cell.astype(np.int64), start), counts.values
    )

    names: dict[str, int] = {}
    placement = np.array([names.setdefault(one.placement, len(names)) for one in counts.cells])
    position = np.array([one.position for one in counts.cells])
    node = nodes_of((one.segment, one.arm) for one in counts.cells)
    node[[one.discounted for one in counts.cells]] = NO_NODE
    parts = [counts.places] if counts.places else []
    for index, name in enumerate(counts.columns):
        if kept_as := [name] * (name in COLUMNS) + [EVENTS] * (name == events_column):
            these = moving & (column == index)
            own, sums = cell[these], dict.fromkeys(kept_as, counts.values[these])
            parts.append(
                PlaceCounts.of(list(names), node[own], placement[own], position[own], start[these], sums)
            )
    pooled.places = PlaceCounts.sum(parts)
    return pooled
