"""Events as columns: the form in which they cross the shuffle topic and wait in the join."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Bools, Floats, Ints

Keys = NDArray[np.uint64]


class Rows(NamedTuple):
    """52 bytes a row. `key` and `check` are 96 bits of the impression id's hash; 32 more chose the partition."""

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
    # The row's place in its log: the source offset in a batch, and a running number in the join.
    serial: Ints

    @property
    def size(self) -> int:
        return len(self.key)

    def take(self, indexes: NDArray[Any] | slice) -> "Rows":
        return Rows._make([column[indexes] for column in self])

    def where(self, wanted: Bools) -> "Rows":
        return self if wanted.all() else self.take(wanted.nonzero()[0])


DTYPES = [np.dtype(code) for code in ("<u8", "<u4", "<i4", "<i8", "<i8", "<f8", "<u4", "<i8")]
ROW_BYTES = sum(dtype.itemsize for dtype in DTYPES)
NO_ROWS = Rows._make([np.empty(0, dtype) for dtype in DTYPES])


def concatenate(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if part.size] or [NO_ROWS]
    return parts[0] if len(parts) == 1 else Rows._make(map(np.concatenate, zip(*parts, strict=True)))
