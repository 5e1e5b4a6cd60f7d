"""Bounds the time that a process spends drawing tables, however many experiments and segments it serves."""

# Costs are in cells, a cell being one arm's score in one row: about 60 ns.
_CELLS_PER_MILLISECOND = 1_200
_MOST_SAVED = 262_144
_FIXED_COST = 2_000

_FULL_TABLE = 20_480
_FULL_ROWS = (256, 4_096)
FEWEST_ROWS = 64


class DrawBudget:
    """While it lasts, tables are large, and so give small shares precisely. Then they shrink, and then
    they are kept for longer. Threads may race here, which only blurs the bound."""

    def __init__(self) -> None:
        self._saved: float = _MOST_SAVED
        self._counted_at = 0.0

    def share_left(self, now: float) -> float:
        """1 when unused, and below 0 when overspent."""
        earned = max(0, now - self._counted_at) * _CELLS_PER_MILLISECOND
        self._saved, self._counted_at = min(_MOST_SAVED, self._saved + earned), now
        return self._saved / _MOST_SAVED

    def rows_for(self, arms: int, now: float) -> int:
        full = min(max(_FULL_TABLE // arms, _FULL_ROWS[0]), _FULL_ROWS[1])
        affordable = int(self.share_left(now) * _MOST_SAVED) // (4 * arms)
        return max(FEWEST_ROWS, min(full, affordable))

    def cost_of(self, cells: int) -> int:
        return cells + _FIXED_COST

    def spend(self, cells: int) -> None:
        self._saved = max(-_MOST_SAVED, self._saved - self.cost_of(cells))
