"""Caches for the per-event path."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from stream_bandit.arrays import Ints

_SLOT_BITS = 18
# Producers can make up names without end, so what is remembered starts afresh at this many rows.
_MOST_ROWS = 500_000


class Memo(dict[Any, int]):
    """A look-up that stays in C for every key but a new one. `find` decides what is worth remembering."""

    def __init__(self, find: Callable[[Any], int]) -> None:
        self.find = find

    def __missing__(self, key: Hashable) -> int:
        return self.find(key)


class RowMemo:
    """Remembers `find(*row)` for rows that come as columns.

    A dict of tuples would do, but thousands of rows put it out of the CPU's cache. Here each column's values
    are numbered, a row is known by a random 64-bit mix of its numbers, and NumPy looks those up."""

    def __init__(self, find: Callable[..., int], width: int) -> None:
        self._find = find
        self._factors = np.random.default_rng().integers(2**64, size=width + 1, dtype=np.uint64) | 1
        self.clear()

    def clear(self) -> None:
        self._numbers = [_Numbers() for _ in self._factors[1:]]
        self._found: dict[int, int] = {}
        # The newest row of each slot.
        self._slot_keys = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._slot_found = np.zeros(1 << _SLOT_BITS, np.int64)

    def look_up(self, columns: Sequence[list[Any] | Ints]) -> Ints:
        """The columns hold at least one row. If `find` raises, the call can be made again."""
        if len(self._found) > _MOST_ROWS:
            self.clear()
        keys = self._keys_of(columns)
        slots = (keys >> 64 - _SLOT_BITS).view(np.int64)
        found: Ints = self._slot_found[slots]
        if len(missed := (self._slot_keys[slots] != keys).nonzero()[0]):
            missed_keys = keys[missed].tolist()
            for place, key in zip(missed.tolist(), missed_keys, strict=True):
                if key not in self._found:
                    self._found[key] = self._find(*[column[place] for column in columns])
            found[missed] = list(map(self._found.__getitem__, missed_keys))
            self._slot_keys[slots[missed]], self._slot_found[slots[missed]] = keys[missed], found[missed]
        return found

    def _keys_of(self, columns: Sequence[list[Any] | Ints]) -> np.ndarray:
        size = len(columns[0])
        *factors, shared = self._factors.tolist()
        keys = np.zeros(size, np.uint64)
        for column, numbers, factor in zip(columns, self._numbers, factors, strict=True):
            if isinstance(column, np.ndarray):
                keys += column.view(np.uint64) * factor
            elif column[0] == column[size // 2] == column[-1] and column.count(column[0]) == size:
                shared += numbers[column[0]] * factor
            else:
                keys += np.fromiter(map(numbers.__getitem__, column), np.uint64, size) * factor
        keys += shared % 2**64
        return keys


class _Numbers(dict[Hashable, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = number = len(self)
        return number
