"""One experiment's counts: a sparse table of sums by column, cell and time bucket."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple, Self

import msgspec
import numpy as np

from stream_bandit.arrays import Floats, Ints, add_by_key, look_up, run_starts, sum_by_key
from stream_bandit.counts import buckets
from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.counts.pairs import Pairs
from stream_bandit.counts.places import PlaceCounts
from stream_bandit.times import MINUTE

# A key packs column, cell and bucket into one integer, in that order, so that a column is one slice.
_BUCKET_BITS = 30
_COLUMN_SHIFT = _BUCKET_BITS + 23
_BUCKET_MASK = (1 << _BUCKET_BITS) - 1
_CELL_MASK = (1 << (_COLUMN_SHIFT - _BUCKET_BITS)) - 1
# No bucket is further ahead of the streams' progress than this, unless a partition is stuck.
_USUAL_LEAD = 20 * MINUTE

# Stands for the names of one kind that are counted together.
OTHER = "(other)"


class Cell(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True, gc=False):
    """Impressions that are alike to a model. `placement` is the one they name, or else their producer's own name for
    their eligible list."""

    arm: str
    segment: str = ""
    placement: str = ""
    position: int = 0
    holdout: bool = False
    # They carry a decision's digest, which tells whether the holdout's arm was eligible.
    decided: bool = False
    holdout_eligible: bool = False
    # They owe no propensity: a sticky unit's kept arm, or rows of totals without one.
    kept: bool = False
    # Whether they had a value. None in counts that do not record it, where the arm's present value stands in.
    valued: bool | None = None
    # They are past what one unit may teach. Only totals count them.
    discounted: bool = False


class Column(NamedTuple):
    """Entries ordered by cell, then by time. `cell` indexes `Counts.cells`; `start` is the bucket's."""

    cell: Ints
    start: Ints
    value: Floats


class _Encoded(msgspec.Struct):
    cells: list[Cell]
    columns: list[str]
    keys: bytes
    values: bytes
    folded_at: int
    contexts: bytes | None
    pairs: list[bytes] | None = None
    places: bytes | None = None


class _EncodedInLayout1(_Encoded, array_like=True):
    pass


_decoder = msgspec.msgpack.Decoder(_Encoded)
_layout_1_decoder = msgspec.msgpack.Decoder(_EncodedInLayout1)
_ARRAY_OF_SIX = 0x96


def pack_keys(column: Ints | int, cell: Ints, time: Ints) -> Ints:
    bucket = np.minimum(np.maximum(time // buckets.FINEST, 0), _BUCKET_MASK)
    keys: Ints = (column << _COLUMN_SHIFT) | (cell << _BUCKET_BITS) | bucket
    return keys


def unpack_keys(keys: Ints) -> tuple[Ints, Ints, Ints]:
    """Column, cell and bucket start."""
    return keys >> _COLUMN_SHIFT, (keys >> _BUCKET_BITS) & _CELL_MASK, (keys & _BUCKET_MASK) * buckets.FINEST


class Counts:
    """Cells and columns keep their indexes as counts are added. Arrays are replaced, never changed."""

    def __init__(
        self,
        cells: Sequence[Cell] = (),
        columns: Sequence[str] = (),
        keys: Ints | None = None,
        values: Floats | None = None,
        folded_at: int = 0,
        contexts: ContextCounts | None = None,
        pairs: Pairs | None = None,
        places: PlaceCounts | None = None,
    ) -> None:
        """`keys` are sorted and distinct. Only a contextual experiment has `contexts`, and only clicks on
        impressions with a rival make `pairs`. Only pooled cells have `places`."""
        self.cells = list(cells)
        self.columns = list(columns)
        self.keys = np.empty(0, np.int64) if keys is None else keys
        self.values = np.empty(0) if values is None else values
        self.folded_at = folded_at
        self.contexts = contexts
        self.pairs = pairs
        self.places = places
        self._cell_indexes: dict[Cell, int] = {}

    @classmethod
    def of(cls, cells: Sequence[Cell], cell: Ints, time: Ints, columns: Mapping[str, Floats]) -> Self:
        """Sums rows, each with an index into `cells`, a time, and a value for every column."""
        keys = pack_keys(0, cell, time)
        order = keys.argsort()
        keys = keys[order]
        firsts = run_starts(keys).nonzero()[0]
        keys = ((np.arange(len(columns))[:, None] << _COLUMN_SHIFT) | keys[firsts]).ravel()
        sums = np.concatenate(
            [np.empty(0), *(np.add.reduceat(one[order], firsts) for one in columns.values())]
        )
        present = sums != 0
        return cls(cells, list(columns), keys[present], sums[present])

    @staticmethod
    def sum(parts: Sequence[Counts]) -> Counts:
        """The sum of one table is that very table."""
        if len(parts) == 1:
            return parts[0]
        total = Counts()
        total.add(*parts)
        return total

    @property
    def nbytes(self) -> int:
        return sum(
            part.nbytes
            for part in (self.keys, self.values, self.contexts, self.pairs, self.places)
            if part is not None
        )

    def copy(self) -> Counts:
        return Counts(
            self.cells,
            self.columns,
            self.keys,
            self.values,
            self.folded_at,
            self.contexts,
            self.pairs,
            self.places,
        )

    def add(self, *others: Counts) -> None:
        """Adding many at once is far cheaper than one at a time."""
        if not others:
            return
        if len(self._cell_indexes) != len(self.cells):
            self._cell_indexes = {cell: index for index, cell in enumerate(self.cells)}
        if contexts := [other.contexts for other in others if other.contexts]:
            self.contexts = ContextCounts.sum([self.contexts, *contexts] if self.contexts else contexts)
        if pairs := [other.pairs for other in others if other.pairs]:
            self.pairs = Pairs.joined([self.pairs, *pairs] if self.pairs else pairs)
        if places := [other.places for other in others if other.places]:
            self.places = PlaceCounts.sum([self.places, *places] if self.places else places)
        column_indexes = {name: index for index, name in enumerate(self.columns)}
        columns = _indexes_of(
            [name for other in others for name in other.columns], self.columns, column_indexes
        )
        cells = _indexes_of(
            [cell for other in others for cell in other.cells], self.cells, self._cell_indexes
        )
        keys = np.concatenate([other.keys for other in others])
        values = np.concatenate([other.values for other in others])
        column, cell = keys >> _COLUMN_SHIFT, keys >> _BUCKET_BITS & _CELL_MASK
        if len(others) > 1:
            # Each table's own indexes begin where those of the tables before it end.
            sizes = np.array([(len(other.columns), len(other.cells)) for other in others])
            firsts = (sizes.cumsum(0) - sizes).repeat([len(other.keys) for other in others], 0)
            column, cell = column + firsts[:, 0], cell + firsts[:, 1]
        keys = keys & _BUCKET_MASK | (columns << _COLUMN_SHIFT)[column] | (cells << _BUCKET_BITS)[cell]
        if len(others) > 1:
            keys, values = sum_by_key(keys, values)
        self.keys, self.values = add_by_key(self.keys, self.values, keys, values)

    def fold(self, now: int, edges: Sequence[int] = ()) -> None:
        """Merges buckets as they age, though never across one of `edges`, so that size stays bounded."""
        self.folded_at = max(self.folded_at, now)
        column, cell, start = unpack_keys(self.keys)
        # Progress waits for the slowest partition, and is 0 at first. The counts themselves show that time passes.
        horizon = max(self.folded_at, int(start.max(initial=0)) - _USUAL_LEAD)
        if self.contexts:
            self.contexts = self.contexts.folded(horizon, edges)
        if self.pairs:
            self.pairs = self.pairs.folded(horizon, edges)
        if self.places:
            self.places = self.places.folded(horizon, edges)
        folded = buckets.fold(start, horizon, edges)
        if (folded != start).any():
            self.keys, self.values = sum_by_key(pack_keys(column, cell, folded), self.values)

    def column(self, name: str) -> Column:
        entries = self._entries_of(name)
        _, cell, start = unpack_keys(self.keys[entries])
        return Column(cell, start, self.values[entries])

    def total(self, name: str) -> Floats:
        """A column's lifetime sum for each cell."""
        entries = self._entries_of(name)
        cell = self.keys[entries] >> _BUCKET_BITS & _CELL_MASK
        return np.bincount(cell, self.values[entries], len(self.cells)).astype(np.float64, copy=False)

    def total_by_arm(self, name: str) -> dict[str, float]:
        totals: dict[str, float] = {}
        for cell, value in zip(self.cells, self.total(name).tolist(), strict=True):
            totals[cell.arm] = totals.get(cell.arm, 0.0) + value
        return totals

    def encode(self) -> bytes:
        arrays = self.keys.tobytes(), self.values.tobytes()
        contexts = self.contexts.encode() if self.contexts else None
        pairs = self.pairs.encode() if self.pairs else None
        places = self.places.encode() if self.places else None
        return msgspec.msgpack.encode(
            _Encoded(self.cells, self.columns, *arrays, self.folded_at, contexts, pairs, places)
        )

    @classmethod
    def decode(cls, blob: bytes | memoryview) -> Self:
        stored = (_layout_1_decoder if blob[0] == _ARRAY_OF_SIX else _decoder).decode(blob)
        keys, values = np.frombuffer(stored.keys, np.int64), np.frombuffer(stored.values, np.float64)
        contexts = ContextCounts.decode(stored.contexts) if stored.contexts else None
        pairs = Pairs.decode(stored.pairs) if stored.pairs else None
        places = PlaceCounts.decode(stored.places) if stored.places else None
        return cls(stored.cells, stored.columns, keys, values, stored.folded_at, contexts, pairs, places)

    def _entries_of(self, name: str) -> slice:
        if name not in self.columns:
            return slice(0)
        index = self.columns.index(name)
        return slice(*self.keys.searchsorted([index << _COLUMN_SHIFT, (index + 1) << _COLUMN_SHIFT]).tolist())


def _indexes_of[Name](wanted: list[Name], known: list[Name], indexes: dict[Name, int]) -> Ints:
    """Where each of `wanted` stands in `known`, which gains those that it lacks."""

    def add(new: list[Name]) -> None:
        indexes.update(zip(new, count(len(known))))
        known.extend(new)

    return look_up(wanted, indexes, add)
