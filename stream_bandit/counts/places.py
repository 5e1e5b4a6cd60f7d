"""Where a large experiment's arms were shown, once its cells no longer say. docs/maths.md has the reasoning.

A table of every arm in every placement and position, with all columns and time buckets, would take gigabytes. So
such an experiment's cells are *pooled*: they keep the arm and the fine buckets. The table here keeps the placement
and position, with the few sums that their levels need, in about eight buckets.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np

from stream_bandit.arrays import Floats, Ints, add_by_key, sum_by, sum_by_key
from stream_bandit.counts import buckets, columns
from stream_bandit.times import DAY, HOUR, MINUTE

# The placement of a pooled cell. Its position is 0.
POOLED = "(pooled)"
# What the reward's rate counts. No table of cells has a column of this name.
EVENTS = "events"
# The node of impressions that no arm learns from.
NO_NODE = 0

# Events are stored as their excess over clicks, which for most rewards is nothing.
COLUMNS = (columns.IMPRESSIONS, columns.CLICKS, EVENTS, columns.PREDICTED, columns.PREDICTIONS[0])
# A key packs column, node, placement and position into one integer, in that order.
_PLACEMENT_SHIFT, _NODE_SHIFT, _COLUMN_SHIFT = 7, 27, 59

_FINEST = 10 * MINUTE
# A bucket that began so long ago joins the one of this width. Each holds whole buckets of the table of cells.
_WIDTH_BY_AGE = {20 * MINUTE: 4 * HOUR, 8 * HOUR: 4 * DAY, 8 * DAY: 1 << 62}

_Sums = tuple[Ints, Floats]


class PlaceRows(NamedTuple):
    """One row for each node, placement and position that has impressions in a bucket. A node is an arm in a segment."""

    start: Ints
    node: Ints
    placement: Ints
    position: Ints
    impressions: Floats
    clicks: Floats
    events: Floats
    # How many of the impressions had a prediction, and the sum of their requests' typical ones.
    predicted: Floats
    typical: Floats


class _Encoded(msgspec.Struct, array_like=True):
    placements: list[str]
    by_start: dict[int, tuple[bytes, bytes]]


class PlaceCounts(NamedTuple):
    """For each bucket, sorted keys and their sums. It is replaced, never changed."""

    placements: list[str]
    by_start: dict[int, _Sums]

    @classmethod
    def of(
        cls,
        placements: Sequence[str],
        node: Ints,
        placement: Ints,
        position: Ints,
        time: Ints,
        sums: Mapping[str, Floats],
    ) -> Self:
        """Sums rows, whose `placement` indexes `placements`. Columns that are not kept here are passed over."""
        none = np.zeros(len(node))
        wanted = {**sums, EVENTS: sums.get(EVENTS, none) - sums.get(columns.CLICKS, none)}
        used, placement = np.unique(placement, return_inverse=True)
        place, start = _pack(0, node, placement, position), time - time % _FINEST
        by_start: dict[int, _Sums] = {}
        for one in np.unique(start).tolist():
            parts = []
            for index, name in enumerate(COLUMNS):
                if name in wanted:
                    these = (start == one) & (wanted[name] != 0)
                    parts.append((index << _COLUMN_SHIFT | place[these], wanted[name][these]))
            by_start[one] = _summed(parts)
        return cls([placements[index] for index in used.tolist()], by_start)

    @classmethod
    def sum(cls, parts: Sequence[PlaceCounts]) -> Self:
        """It is quickest with the largest first."""
        indexes: dict[str, int] = {}
        by_start: dict[int, list[_Sums]] = {}
        for part in parts:
            index = np.array([indexes.setdefault(name, len(indexes)) for name in part.placements], np.int64)
            is_same = (index == np.arange(len(index))).all()
            for start, sums in part.by_start.items():
                by_start.setdefault(start, []).append(sums if is_same else _moved(sums, placements=index))
        return cls(list(indexes), {start: _added(sums) for start, sums in by_start.items()})

    @classmethod
    def decode(cls, blob: bytes) -> Self:
        stored = msgspec.msgpack.decode(blob, type=_Encoded)
        return cls(
            stored.placements,
            {
                start: (np.frombuffer(keys, "<i8"), np.frombuffer(values, "<f8"))
                for start, (keys, values) in stored.by_start.items()
            },
        )

    def encode(self) -> bytes:
        arrays = {start: (keys.data, values.data) for start, (keys, values) in self.by_start.items()}
        return msgspec.msgpack.encode((self.placements, arrays))

    @property
    def nbytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.by_start.values())

    def folded(self, now: int, edges: Sequence[int]) -> PlaceCounts:
        starts = sorted(self.by_start)
        folded = buckets.fold(np.array(starts, np.int64), now, edges, _widths).tolist()
        by_start: dict[int, list[_Sums]] = {}
        for start, into in zip(starts, folded, strict=True):
            by_start.setdefault(into, []).append(self.by_start[start])
        return self._replace(by_start={start: _added(sums) for start, sums in by_start.items()})

    def with_nodes_merged(self, old: Ints, new: Ints) -> PlaceCounts:
        """The sums of each `old` node go to the `new` one beside it."""
        order = old.argsort()
        nodes = old[order], new[order]
        return self._replace(by_start={at: _moved(sums, nodes=nodes) for at, sums in self.by_start.items()})

    def with_latest_placements(self, most: int, other: str) -> PlaceCounts:
        """All but the latest and busiest placements become `other`."""
        rows, latest = self.rows(), np.zeros(len(self.placements), np.int64)
        np.maximum.at(latest, rows.placement, rows.start)
        kept = np.lexsort((sum_by(rows.placement, rows.impressions, len(latest)), latest))[-most:]
        indexes = {name: index for index, name in enumerate({other, *(self.placements[at] for at in kept)})}
        index = np.array([indexes.get(name, indexes[other]) for name in self.placements])
        return PlaceCounts(list(indexes), {at: _moved(sums, index) for at, sums in self.by_start.items()})

    def rows(self) -> PlaceRows:
        """In order of bucket, and then of node."""
        parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((len(COLUMNS), 0)))]
        for start, (keys, values) in sorted(self.by_start.items()):
            cuts = keys.searchsorted(np.arange(len(COLUMNS) + 1) << _COLUMN_SHIFT).tolist()
            places = keys[: cuts[1]]
            table = np.zeros((len(COLUMNS), len(places)))
            for index in range(len(COLUMNS)) if len(places) else ():
                own = slice(cuts[index], cuts[index + 1])
                wanted = keys[own] - (index << _COLUMN_SHIFT)
                at = places.searchsorted(wanted).clip(max=len(places) - 1)
                is_found = places[at] == wanted
                table[index, at[is_found]] = values[own][is_found]
            parts.append((np.full(len(places), start), places, table))
        starts, places, table = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
        table[COLUMNS.index(EVENTS)] += table[COLUMNS.index(columns.CLICKS)]
        _, node, placement, position = _unpack(places)
        return PlaceRows(starts, node, placement, position, *np.maximum(table, 0))


def _pack(column: Ints | int, node: Ints, placement: Ints, position: Ints) -> Ints:
    return np.asarray(
        column << _COLUMN_SHIFT | node << _NODE_SHIFT | placement << _PLACEMENT_SHIFT | position
    )


def _unpack(keys: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    def field(shift: int, next_shift: int) -> Ints:
        return keys >> shift & (1 << next_shift - shift) - 1

    node, placement = field(_NODE_SHIFT, _COLUMN_SHIFT), field(_PLACEMENT_SHIFT, _NODE_SHIFT)
    return keys >> _COLUMN_SHIFT, node, placement, field(0, _PLACEMENT_SHIFT)


def _moved(sums: _Sums, placements: Ints | None = None, nodes: tuple[Ints, Ints] | None = None) -> _Sums:
    """`placements` has each placement's new index, and `nodes` some nodes in order and their new keys."""
    column, node, placement, position = _unpack(sums[0])
    if placements is not None:
        placement = placements[placement]
    if nodes is not None:
        at = nodes[0].searchsorted(node).clip(max=len(nodes[0]) - 1)
        node = np.where(nodes[0][at] == node, nodes[1][at], node)
    return _summed([(_pack(column, node, placement, position), sums[1])])


def _summed(parts: Sequence[_Sums]) -> _Sums:
    keys, values = sum_by_key(*map(np.concatenate, zip(*parts, strict=True)))
    return keys[values != 0], values[values != 0]


def _added(parts: Sequence[_Sums]) -> _Sums:
    """Spares the first a sort."""
    return add_by_key(*parts[0], *_summed(parts[1:])) if len(parts) > 1 else parts[0]


def _widths(times: Ints, now: int) -> Ints:
    widths = np.full(len(times), _FINEST)
    for age, width in _WIDTH_BY_AGE.items():
        widths[times - times % widths < now - age] = width
    return widths
