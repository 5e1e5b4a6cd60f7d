"""Single impressions with their contexts: what sums of products are made from, and what cannot be summed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Bools, Floats, Ints, run_starts, stack

SAMPLE_ROWS_PER_ARM = 2_000
_TYPES = ["<i8", "<u8", "<i8", "<i8", "<f8", "<f8", "<f8", "<f8"]


class ContextRows(NamedTuple):
    """Rows add up: one that only brings a reward for its impression has a `shown` of 0, and one that takes an
    impression back has -1. `key` is the hash of its id, and `values` is its context."""

    arm: Ints
    key: NDArray[np.uint64]
    time: Ints
    position: Ints
    shown: Floats
    reward: Floats
    reward_squared: Floats
    values: Floats

    @classmethod
    def joined(cls, parts: Sequence[ContextRows]) -> ContextRows:
        if len(parts := [part for part in parts if part.size]) < 2:
            return parts[0] if parts else NO_IMPRESSIONS
        *columns, values = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, columns), stack(values)])

    @classmethod
    def decode(cls, blobs: list[bytes]) -> Self:
        rows = cls._make(map(np.frombuffer, blobs, _TYPES, strict=True))
        return rows._replace(values=rows.values.reshape(rows.size, len(rows.values) // max(rows.size, 1)))

    def encode(self) -> list[bytes]:
        return [column.tobytes() for column in self]

    @property
    def size(self) -> int:
        return len(self.key)

    def take(self, wanted: Ints | Bools) -> ContextRows:
        return ContextRows._make(column[wanted] for column in self)

    def netted(self) -> ContextRows:
        """One row for each impression, by arm and then by key."""
        if not self.size:
            return self
        order = np.lexsort((self.time, self.key, self.arm))
        is_first = run_starts(self.arm[order]) | run_starts(self.key[order]) | run_starts(self.time[order])
        firsts = is_first.nonzero()[0]
        shown, reward, squared = (
            np.add.reduceat(column[order], firsts)
            for column in (self.shown, self.reward, self.reward_squared)
        )
        rows = self.take(order[firsts])._replace(shown=shown, reward=reward, reward_squared=squared)
        return rows.take((shown != 0) | (reward != 0))

    def sampled(self, window: int) -> ContextRows:
        """Each arm's impressions with the smallest keys in each stretch of one window. That is a fair sample of
        the stretch, whatever the order of arrival."""
        rows = self.netted()
        stretch = rows.time // window
        return rows._first_of_each(np.lexsort((rows.key, stretch, rows.arm)), stretch)

    def newest(self) -> ContextRows:
        """Each arm's newest."""
        return self._first_of_each(np.lexsort((self.key, -self.time, self.arm)), self.arm)

    def _first_of_each(self, order: Ints, group: Ints) -> ContextRows:
        places = np.arange(self.size)
        firsts = np.maximum.accumulate(places * (run_starts(self.arm[order]) | run_starts(group[order])))
        return self.take(order[places - firsts < SAMPLE_ROWS_PER_ARM])


NO_IMPRESSIONS = ContextRows.decode([b""] * len(_TYPES))
