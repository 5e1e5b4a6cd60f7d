"""A table of posterior draws. Each row ranks the arms, so a random row is one Thompson sample."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np

from stream_bandit.arrays import Floats, Ints

Columns = list[int]

_COLUMN_MASK = 2**16 - 1
# In a wider table, too few requests would share an arm's bits to repay making them.
_NARROW = 40
_greatest = np.maximum.reduce


class Table:
    """Each score carries its arm's column in its lowest bits, so no two scores in a row tie,
    and the best score of any set of arms also names the winner."""

    def __init__(self, arms: Sequence[str], scores: Floats) -> None:
        """`scores` is rows by arms, and higher is better."""
        self.arms = arms
        self.columns = dict(zip(arms, range(len(arms)), strict=True))
        self.rows = len(scores)
        # Infinity with a changed low bit would be NaN.
        bits = np.clip(scores.T, -1e300, 1e300, dtype=np.float64, order="C").view(np.int64)
        bits &= ~_COLUMN_MASK
        bits |= np.arange(len(arms))[:, None]
        self._tagged = bits.view(np.float64)
        self._cells = self._tagged.reshape(-1).data
        # For an arm and each other arm, a bit for each row where the other is no better.
        self._beats: dict[int, list[int]] = {}

    def wins(self, columns: Columns) -> Ints:
        """In how many rows each of these arms beats the others."""
        best = _greatest(self._tagged.take(columns, 0))
        return np.bincount(best.view(np.int64) & _COLUMN_MASK, None, len(self.columns)).take(columns)

    def wins_of(self, column: int, columns: Columns) -> int:
        """`wins` for one of the arms."""
        if len(self.arms) > _NARROW:
            return int(np.count_nonzero(_greatest(self._tagged.take(columns, 0)) == self._tagged[column]))
        if (beats := self._beats.get(column)) is None:
            packed = np.packbits(self._tagged[column] >= self._tagged, axis=1)
            beats = self._beats[column] = [int.from_bytes(rows.tobytes()) for rows in packed]
        return reduce(and_, map(beats.__getitem__, columns)).bit_count()

    def winner(self, row: int, columns: Columns) -> int:
        """The column of the row's best among these arms."""
        return max(columns, key=self._cells[row :: self.rows].__getitem__)

    def rankings(self, columns: Columns, length: int) -> Ints:
        """Each row's best `length` of these arms, best first, as indices into `columns`."""
        best = np.sort(self._tagged.take(columns, 0).T)[:, ::-1][:, :length]
        indices = np.empty(len(self.columns), np.int64)
        indices[columns] = np.arange(len(columns))
        return indices.take(best.view(np.int64) & _COLUMN_MASK)

    def columns_of(self, arms: Sequence[str]) -> Columns:
        return list(map(self.columns.__getitem__, arms))
