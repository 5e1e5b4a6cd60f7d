"""How each entry's impressions divide among placements and positions.

An entry whose cell names its place is a group by itself, with one row. Pooled entries share a group with all of
their arm and segment in one of `counts.places`' wide buckets, and its rows are the places that they were shown in.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_bandit.arrays import Floats, Ints, isin_sorted, ratio, renumber, run_starts, sum_by
from stream_bandit.counts.pairs import nodes_of
from stream_bandit.counts.places import POOLED, PlaceRows
from stream_bandit.counts.table import Counts
from stream_bandit.models.factors import Factors
from stream_bandit.models.observations import Observations, numbered


@dataclass
class Places:
    placements: list[str]
    positions: list[int]
    group_of_entry: Ints
    # By row. Each share is of the row's group.
    group: Ints
    arm: Ints
    placement: Ints
    position: Ints
    exposure_share: Floats
    event_share: Floats

    def divide(self, by_entry: Floats, share: Floats) -> Floats:
        """By row, its share of its group's sum."""
        return np.asarray(np.bincount(self.group_of_entry, by_entry)[self.group] * share)

    def scale(self, levels: Floats) -> Floats:
        """Multiplies each row's exposure by its level. Returns the factor by which each entry's has grown."""
        scaled = self.exposure_share * levels
        mean = sum_by(self.group, scaled, 0)
        self.exposure_share = scaled / mean[self.group]
        return mean[self.group_of_entry]


def places_of(counts: Counts, entries: Observations, arm: Ints, standard_prediction: float) -> Places:
    """`arm` is by entry."""
    size, names = len(arm), [cell.placement for cell in counts.cells]
    group_of_entry, position = np.arange(size), np.array([cell.position for cell in counts.cells])
    rows: list[tuple[Any, ...]] = [
        (group_of_entry, entries.cell, position[entries.cell], np.ones(size), np.ones(size))
    ]
    if counts.places:
        table = counts.places.rows()
        # Predictions have allowed for part of a placement's level already.
        exposure = table.impressions - table.predicted * bool(standard_prediction)
        exposure = exposure.clip(0) + ratio(table.typical, standard_prediction)
        table, exposure = PlaceRows._make(column[exposure > 0] for column in table), exposure[exposure > 0]
        group, pooled, group_of_pooled = _match(counts, entries, table)
        rows = [
            tuple(np.delete(column, pooled) for column in rows[0]),
            (size + group, len(names) + table.placement, table.position, exposure, table.events),
        ]
        group_of_entry = group_of_entry.copy()
        group_of_entry[pooled], names = size + group_of_pooled, names + counts.places.placements
    columns: list[Any] = list(map(np.concatenate, zip(*rows, strict=True)))

    # Rows of stand-ins and of excluded periods have no entry.
    arm_of_group = np.full(columns[0].max() + 1, -1)
    arm_of_group[group_of_entry] = arm
    kept = arm_of_group[columns[0]] >= 0
    group, name, position, exposure, events = (column[kept] for column in columns)
    used, which = renumber(name, len(names))
    placements, placement = numbered([names[index] for index in used.tolist()])
    positions = np.bincount(position).nonzero()[0]
    return Places(
        placements,
        positions.tolist(),
        group_of_entry,
        group,
        arm_of_group[group],
        placement[which],
        positions.searchsorted(position),
        *(ratio(values, sum_by(group, values, 0)[group]) for values in (exposure, events)),
    )


def pooled_levels(factors: Factors, counts: Counts) -> Floats:
    """By cell, the mean level of the places that a pooled one was shown in; 1 for any other."""
    levels = np.ones(len(counts.cells))
    if counts.places and len((table := counts.places.rows()).node):
        by_placement = np.array([factors.placements.get(name, 1.0) for name in counts.places.placements])
        level = by_placement[table.placement] * np.take(factors.positions, table.position, mode="clip")
        nodes, node = np.unique(table.node, return_inverse=True)
        means = ratio(sum_by(node, level * table.impressions, 0), sum_by(node, table.impressions, 0))
        wanted = _pooled_nodes(counts)
        is_known = isin_sorted(wanted, nodes)
        levels[is_known] = means[nodes.searchsorted(wanted[is_known])]
    return levels


def _match(counts: Counts, entries: Observations, table: PlaceRows) -> tuple[Ints, Ints, Ints]:
    """Each row's group; and the pooled entries that have rows, with their groups."""
    starts = table.start[run_starts(table.start)]
    keys = starts.searchsorted(table.start) << 32 | table.node
    is_first = run_starts(keys)
    wide_bucket = starts.searchsorted(entries.buckets.start, "right") - 1
    wanted = wide_bucket[entries.bucket] << 32 | _pooled_nodes(counts)[entries.cell]
    pooled = isin_sorted(wanted, keys[is_first]).nonzero()[0]
    return is_first.cumsum() - 1, pooled, keys[is_first].searchsorted(wanted[pooled])


def _pooled_nodes(counts: Counts) -> Ints:
    """By cell; -1 for one that is not pooled."""
    nodes = nodes_of((cell.segment, cell.arm) for cell in counts.cells)
    return np.where([cell.placement == POOLED for cell in counts.cells], nodes, -1)
