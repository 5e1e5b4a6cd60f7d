"""A table of posterior draws. Each row ranks the arms, so a random row is one Thompson sample."""

from collections.abc import Sequence

import numpy as np

from stream_bandit.arrays import Floats, Ints

_COLUMN_MASK = 2**16 - 1


class Table:
    """Immutable. Each score carries its arm's column in its lowest bits, so no two scores in a row tie,
    and the best score of any set of arms also names the winner."""

    def __init__(self, arms: Sequence[str], scores: Floats) -> None:
        """`scores` is rows by arms, and higher is better."""
        self.columns = dict(zip(arms, range(len(arms)), strict=True))
        self.rows = len(scores)
        # Infinity with a changed low bit would be NaN.
        bits = np.clip(scores.T, -1e300, 1e300, dtype=np.float64, order="C").view(np.int64)
        bits &= ~_COLUMN_MASK
        bits |= np.arange(len(arms))[:, None]
        self._tagged = bits.view(np.float64)

    def wins(self, columns: Ints) -> Ints:
        """In how many rows each of these arms beats the others."""
        best = np.maximum.reduce(self._tagged.take(columns, 0))
        return np.bincount(best.view(np.int64) & _COLUMN_MASK, None, len(self.columns)).take(columns)

    def rankings(self, columns: Ints, length: int) -> Ints:
        """Each row's best `length` of these arms, best first, as indices into `columns`."""
        best = np.sort(self._tagged.take(columns, 0).T)[:, ::-1][:, :length]
        indices = np.empty(len(self.columns), np.int64)
        indices[columns] = np.arange(len(columns))
        return indices.take(best.view(np.int64) & _COLUMN_MASK)

    def columns_of(self, arms: Sequence[str]) -> Ints:
        return np.fromiter(map(self.columns.__getitem__, arms), np.int64, len(arms))
