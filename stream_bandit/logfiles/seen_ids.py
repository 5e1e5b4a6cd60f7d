"""Finds the rows of a log that repeat an earlier row's id."""

import numpy as np
import polars as pl


class SeenIds:
    """Eight bytes for each id: sorted runs of their hashes, merged whenever two are of a size."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, ids: pl.Series) -> pl.Series:
        """Marks the ids that are seen for the first time."""
        hashes = ids.hash()
        ordered = np.sort(hashes.to_numpy())
        is_new = pl.repeat(True, len(ids), eager=True)
        if (ordered[1:] == ordered[:-1]).any():
            is_new = hashes.is_first_distinct()
        for run in self._runs:
            if len(known := ordered[run.take(run.searchsorted(ordered), mode="clip") == ordered]):
                is_new &= ~hashes.is_in(pl.Series(known).implode())
        while self._runs and len(self._runs[-1]) <= len(ordered):
            ordered = np.concatenate([self._runs.pop(), ordered])
            ordered.sort()
        if len(ordered):
            self._runs.append(ordered)
        return is_new
