"""A table of posterior draws. Each row ranks the arms, so a random row is one Thompson sample."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Ints

Columns = list[int]

_COLUMN_MASK = 2**16 - 1
# In a wider table, too few requests would share an arm's bits to repay making them.
_NARROW = 40
_greatest = np.maximum.reduce


class Table:
    """Each score carries its arm's column in its lowest bits, so no two scores in a row tie,
    and the best score of any set of arms also names the winner."""

    def __init__(self, arms: Sequence[str], scores: NDArray[np.floating[Any]]) -> None:
        """`scores` is rows by arms, and higher is better."""
        self.arms = arms
        self.columns = dict(zip(arms, range(len(arms)), strict=True))
        self.rows = len(scores)
        # Infinity with a changed low bit would be NaN.
        bits = np.array(scores.T, np.float64, order="C").clip(-1e300, 1e300).view(np.int64)
        bits &= ~_COLUMN_MASK
        bits |= np.arange(len(arms))[:, None]
        self._tagged = bits.view(np.float64)
        self._cells = self._tagged.reshape(-1).data
        # For an arm and each other arm, a bit for each row where the other is no better.
        self._beats: dict[str, dict[str, int]] = {}

    def wins(self, columns: Columns) -> Ints:
        """In how many rows each of these arms beats the others."""
        best = _greatest(self._tagged.take(columns, 0))
        return np.bincount(best.view(np.int64) & _COLUMN_MASK, None, len(self.columns)).take(columns)

    def wins_of(self, arm: str, among: Sequence[str]) -> int:
        """`wins` for one of the arms."""
        own = self._tagged[self.columns[arm]]
        if len(self.arms) > _NARROW:
            return int(np.count_nonzero(_greatest(self._tagged.take(self.columns_of(among), 0)) == own))
        if (beats := self._beats.get(arm)) is None:
            bits = (int.from_bytes(rows.tobytes()) for rows in np.packbits(own >= self._tagged, axis=1))
            beats = self._beats[arm] = dict(zip(self.arms, bits, strict=True))
        return reduce(and_, map(beats.__getitem__, among)).bit_count()

    def winner(self, row: int, among: Sequence[str]) -> str:
        return self.arms[max(self.columns_of(among), key=self._cells[row :: self.rows].__getitem__)]

    def rankings(self, columns: Columns, length: int) -> Ints:
        """Each row's best `length` of these arms, best first, as indices into `columns`."""
        best = np.sort(self._tagged.take(columns, 0).T)[:, ::-1][:, :length]
        indices = np.empty(len(self.columns), np.int64)
        indices[columns] = np.arange(len(columns))
        return indices.take(best.view(np.int64) & _COLUMN_MASK)

    def columns_of(self, arms: Sequence[str]) -> Columns:
        return list(map(self.columns.__getitem__, arms))


class Winners:
    """Only each row's best arm: all that one draw for the top slot needs, when no other request shares its scores."""

    __slots__ = ("_winners", "rows")

    def __init__(self, scores: NDArray[np.floating[Any]]) -> None:
        """`scores` is arms by rows, for just the eligible arms and in their order."""
        self._winners: Ints = scores.argmax(0)
        self.rows = len(self._winners)

    def wins_of(self, arm: str, among: Sequence[str]) -> int:
        return np.bincount(self._winners, None, len(among)).item(among.index(arm))

    def winner(self, row: int, among: Sequence[str]) -> str:
        return among[self._winners.item(row)]
