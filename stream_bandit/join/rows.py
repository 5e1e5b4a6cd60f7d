"""Events as columns: the form in which they cross the shuffle topic and wait in the join."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Bools, Floats, Ints, stack
from stream_bandit.counts.details import DETAILS, Details

Keys = NDArray[np.uint64]


class Rows(NamedTuple):
    """52 bytes a row, and 32 more with details. `key` and `check` are 96 bits of the impression id's hash; 32 more
    chose the partition. Where rows are gathered by unit, `key` is the unit's hash."""

    key: Keys
    check: NDArray[np.uint32]
    # Indexes the labels that travel with the rows.
    label: NDArray[np.int32]
    arrival: Ints
    time: Ints
    # An impression's propensity or a click's value; NaN if it has none.
    number: Floats
    # Equal for copies of one click. Odd if the click has an `event_id`.
    event: NDArray[np.uint32]
    # A running number in the join. Before that, this column is read as `Batch.offsets`, or as `origin`.
    serial: Ints
    # An impression's `DETAILS` as words. Where no row has any, it has no columns, and takes no memory.
    words: NDArray[np.uint64]

    @property
    def size(self) -> int:
        return len(self.key)

    @property
    def origin(self) -> Ints:
        """Where rows of several sources are together, as in a retry: the source partition and offset, packed."""
        return self.serial

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def take(self, indexes: NDArray[np.intp] | slice) -> Rows:
        if isinstance(indexes, slice):
            return Rows._make([column[indexes] for column in self])
        return Rows._make([column.take(indexes, 0) for column in self])

    def where(self, wanted: Bools) -> Rows:
        return self if wanted.all() else self.take(wanted.nonzero()[0])


DTYPES = [np.dtype(code) for code in ("<u8", "<u4", "<i4", "<i8", "<i8", "<f8", "<u4", "<i8")]
WORDS = DETAILS.itemsize // 8


def no_words(size: int) -> NDArray[np.uint64]:
    return np.empty((size, 0), np.uint64)


def as_words(details: Details) -> NDArray[np.uint64]:
    return details.view(np.uint64).reshape(-1, WORDS)


def as_details(words: NDArray[np.uint64]) -> Details:
    return words.view(DETAILS)[:, 0]


NO_ROWS = Rows._make([*(np.empty(0, dtype) for dtype in DTYPES), no_words(0)])


def with_keys_swapped(rows: Rows) -> Rows:
    """Rows by id as rows by unit, or the other way round: the key trades places with the details' `unit`."""
    details = as_details(rows.words).copy()
    key, details["unit"] = details["unit"].copy(), rows.key
    return rows._replace(key=key, words=as_words(details))


def concatenate(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if part.size] or [NO_ROWS]
    if len(parts) == 1:
        return parts[0]
    *columns, words = zip(*parts, strict=True)
    return Rows._make([*map(np.concatenate, columns), stack(words)])
