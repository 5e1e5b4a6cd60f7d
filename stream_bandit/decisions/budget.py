"""Bounds the time that a process spends drawing tables, however many experiments and segments it serves."""

from stream_bandit.pacing import Budget

# Costs are in cells, a cell being one arm's score in one row: about 10 ns.
_CELLS_PER_MILLISECOND = 7_000
_MOST_SAVED = 2_000_000
_CELLS_FOR_AN_ARM = 100
_CELLS_FOR_A_TABLE = 10_000

# Every decision reads all of its arms' rows, so more of them give finer shares and slower decisions.
_ROWS_BY_MOST_ARMS = {4: 1024, 8: 512, 64: 256, 512: 128}
_FEWEST_ROWS = 64


class DrawBudget:
    """Once it is spent, tables are small and are kept for longer. Threads may race here, which only blurs the
    bound."""

    def __init__(self) -> None:
        self._cells = Budget(_CELLS_PER_MILLISECOND, _MOST_SAVED, most_debt=_MOST_SAVED)

    def share_left(self, now: float) -> float:
        """1 when unused, and below 0 when overspent."""
        return self._cells.left(now) / _MOST_SAVED

    def spend(self, arms: int, now: float) -> int:
        """Pays for a table, and returns how many rows it may have."""
        rows = next((rows for most, rows in _ROWS_BY_MOST_ARMS.items() if arms <= most), _FEWEST_ROWS)
        if self.share_left(now) < 0.25:
            rows = _FEWEST_ROWS
        self._cells.spend(arms * (rows + _CELLS_FOR_AN_ARM) + _CELLS_FOR_A_TABLE, now)
        return rows
