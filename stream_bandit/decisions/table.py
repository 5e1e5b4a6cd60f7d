"""A table of posterior draws. Each row ranks the arms, so a random row is one Thompson sample."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats, Ints
from stream_bandit.decisions.budget import FEWEST_ROWS

_COLUMN_MASK = 2**16 - 1
_greatest = np.maximum.reduce


class Table:
    """Each score carries its arm's column in its lowest bits, so no two scores in a row tie,
    and the best score of any set of arms also names the winner."""

    def __init__(self, arms: Sequence[str], scores: NDArray[np.floating[Any]]) -> None:
        """`scores` is rows by arms, and higher is better."""
        self.columns = dict(zip(arms, range(len(arms)), strict=True))
        self.rows = len(scores)
        # Infinity with a changed low bit would be NaN.
        bits = np.array(scores.T, np.float64, order="C").clip(-1e300, 1e300).view(np.int64)
        bits &= ~_COLUMN_MASK
        bits |= np.arange(len(arms))[:, None]
        self._tagged = bits.view(np.float64)
        # In a short or wide table, too few requests would share a comparison to repay making it.
        is_tall = self.rows > max(FEWEST_ROWS, len(arms))
        self._duels = Duels(arms, self._tagged) if is_tall else None
        self._last_list: tuple[tuple[str, ...], TopScores] | None = None

    def wins(self, arms: Sequence[str]) -> Ints:
        """In how many rows each of these arms beats the others."""
        columns = self._columns_of(arms)
        best = _greatest(self._tagged.take(columns, 0))
        return np.bincount(best.view(np.int64) & _COLUMN_MASK, None, len(self.columns)).take(columns)

    def rankings(self, arms: Sequence[str], length: int) -> Ints:
        """Each row's best `length` of these arms, best first, as indices into `arms`."""
        columns = self._columns_of(arms)
        best = np.sort(self._tagged.take(columns, 0).T)[:, ::-1][:, :length]
        indices = np.empty(len(self.columns), np.int64)
        indices[columns] = np.arange(len(columns))
        return indices.take(best.view(np.int64) & _COLUMN_MASK)

    def contest(self, arms: Sequence[str]) -> "Contest":
        if self._duels:
            return self._duels
        if (last := self._last_list) is None or last[0] != arms:
            last = self._last_list = tuple(arms), TopScores(self.scores_of(arms))
        return last[1]

    def scores_of(self, arms: Sequence[str]) -> Floats:
        """Arms by rows."""
        return self._tagged.take(self._columns_of(arms), 0)

    def _columns_of(self, arms: Sequence[str]) -> list[int]:
        columns = self.columns
        return [columns[arm] for arm in arms]


class Duels:
    """Compares an arm with each other one once, and keeps a bit for each row where it is no worse."""

    def __init__(self, arms: Sequence[str], scores: Floats) -> None:
        """`scores` is arms by rows, with no ties."""
        self.rows = scores.shape[1]
        self._scores = scores
        self._by_arm = {arm: own.data for arm, own in zip(arms, scores, strict=True)}
        self._beats: dict[str, dict[str, int]] = {}

    def winner(self, row: int, among: Sequence[str]) -> str:
        by_arm, best = self._by_arm, -math.inf
        for arm in among:
            if (score := by_arm[arm][row]) > best:
                winner, best = arm, score
        return winner

    def wins_of(self, arm: str, among: Sequence[str]) -> int:
        if (beats := self._beats.get(arm)) is None:
            bits = np.packbits(self._scores <= self._by_arm[arm], axis=1)
            packed = map(int.from_bytes, bits.view(f"V{bits.shape[1]}").ravel().tolist())
            beats = self._beats[arm] = dict(zip(self._by_arm, packed, strict=True))
        rows = beats[arm]
        for other in among:
            rows &= beats[other]
        return rows.bit_count()


class TopScores:
    """Finds each row's best score, for one list of arms. That is quicker than finding its arm, but allows no ties."""

    __slots__ = ("_best", "_scores", "rows")

    def __init__(self, scores: Floats) -> None:
        """`scores` is arms by rows, for just the eligible arms and in their order."""
        self._scores, self._best, self.rows = scores, _greatest(scores), scores.shape[1]

    def winner(self, row: int, among: Sequence[str]) -> str:
        return among[int(self._scores[:, row].argmax())]

    def wins_of(self, arm: str, among: Sequence[str]) -> int:
        return int(np.count_nonzero(self._scores[among.index(arm)] == self._best))


class Winners:
    """Finds each row's best arm, for one list of arms. The first arm wins a tie."""

    __slots__ = ("_winners", "rows")

    def __init__(self, scores: NDArray[np.floating[Any]]) -> None:
        """`scores` is arms by rows, for just the eligible arms and in their order."""
        self._winners: Ints = scores.argmax(0)
        self.rows = len(self._winners)

    def winner(self, row: int, among: Sequence[str]) -> str:
        return among[self._winners.item(row)]

    def wins_of(self, arm: str, among: Sequence[str]) -> int:
        return np.bincount(self._winners, None, len(among)).item(among.index(arm))


# The ways to all that one draw for the top slot needs: a row's winner, and how many rows an arm wins.
Contest = Duels | TopScores | Winners
