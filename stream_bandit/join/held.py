"""The rows of ids that are still remembered, in runs sorted by key. All of one key's rows are in one run."""

from collections.abc import Collection

import numpy as np

from stream_bandit.arrays import expand_ranges, run_starts
from stream_bandit.join.key_filter import KeyFilter
from stream_bandit.join.labels import Labels
from stream_bandit.join.rows import NO_ROWS, Keys, Rows, concatenate

_REMOVED = -1
_MERGE_WIDTH = 4
# No run holds more than this share of the rows, which bounds the spare memory that a merge or a sweep needs.
_MOST_OF_ALL = 8
_SMALL = 32_768


class _Run:
    def __init__(self, rows: Rows, first_deadline: int) -> None:
        self.rows = rows
        self.first_deadline = first_deadline
        self.size = rows.size

    def present(self) -> Rows:
        return self.rows if self.size == self.rows.size else self.rows.where(self.rows.label != _REMOVED)


class HeldRows:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._runs: list[_Run] = []
        self._filter = KeyFilter(_SMALL)

    @property
    def size(self) -> int:
        return sum(run.size for run in self._runs)

    @property
    def nbytes(self) -> int:
        return sum(run.rows.nbytes for run in self._runs) + self._filter.words.nbytes

    def insert(self, rows: Rows) -> None:
        """Takes over the arrays. They are sorted by key, and none of their keys is held."""
        if not rows.size:
            return
        self._runs.append(self._run_of(rows))
        if self._filter.added + rows.size > self._filter.capacity:
            self._rebuild_filter()
        else:
            self._filter.add(rows.key)
        self._merge_newest()

    def extract(self, sorted_keys: Keys) -> Rows:
        """Removes and returns all rows with these keys."""
        wanted = sorted_keys[self._filter.may_hold(sorted_keys)]
        wanted = wanted[run_starts(wanted)]
        found = []
        # Newest first, since most clicks come soon.
        for run in reversed(self._runs):
            if not len(wanted):
                break
            keys = run.rows.key
            starts = keys.searchsorted(wanted)
            hit = keys.take(starts, mode="clip") == wanted
            if hit.any():
                places = expand_ranges(starts[hit], keys.searchsorted(wanted[hit], side="right"))
                found.append(self._remove(run, places[run.rows.label[places] != _REMOVED]))
                wanted = wanted[~hit]
        return concatenate(found)

    def extract_due(self, until: int) -> Rows:
        """Removes and returns all rows of each key that has a row whose own lifetime ended before `until`."""
        found = []
        for index, run in enumerate(self._runs):
            if run.first_deadline < until:
                rows = run.present()
                starts = run_starts(rows.key)
                due = rows.arrival + self._labels.lifetime[rows.label] < until
                due = np.logical_or.reduceat(due, starts.nonzero()[0])[starts.cumsum() - 1]
                found.append(rows.where(due))
                self._runs[index] = self._run_of(rows.where(~due))
        if not found:
            return NO_ROWS
        self._merge_remnants()
        if self._filter.capacity > 4 * max(self.size, _SMALL):
            self._rebuild_filter()
        return concatenate(found)

    def _run_of(self, rows: Rows) -> _Run:
        deadlines = rows.arrival + self._labels.lifetime[rows.label]
        return _Run(rows, int(deadlines.min(initial=np.iinfo(np.int64).max)))

    def _remove(self, run: _Run, places: np.ndarray) -> Rows:
        removed = run.rows.take(places)
        run.rows.label[places] = _REMOVED
        run.size -= len(places)
        if run.size and run.size < run.rows.size * 7 // 8:
            run.rows = run.present()
        return removed

    def _largest_run(self) -> int:
        return max(self.size // _MOST_OF_ALL, _SMALL)

    def _merge_newest(self) -> None:
        """Merges the longest tail whose first run is no larger than its share, so a row moves few times."""
        largest = self._largest_run()
        total, first = 0, None
        for index in reversed(range(len(self._runs))):
            size = self._runs[index].size
            total += size
            if total > largest:
                break
            if size * _MERGE_WIDTH <= total:
                first = index
        if first is not None:
            self._runs[first:] = [_merge(self._runs[first:])]

    def _merge_remnants(self) -> None:
        """Long windows leave a few rows behind in each old run."""
        small = self._largest_run() // _MERGE_WIDTH**2
        runs: list[_Run] = []
        for run in self._runs:
            if runs and runs[-1].size + run.size < small:
                runs[-1] = _merge([runs[-1], run])
            elif run.size:
                runs.append(run)
        self._runs = [run for run in runs if run.size]

    def _rebuild_filter(self) -> None:
        self._filter = KeyFilter(max(2 * self.size, _SMALL))
        for run in self._runs:
            self._filter.add(run.rows.key)


def forget_unused_labels(labels: Labels, all_held: Collection[HeldRows]) -> None:
    """Renumbers the labels. Nothing but these rows may refer to one, as after each join has settled."""
    columns = [run.rows.label for held in all_held for run in held._runs]
    # _REMOVED indexes the last entry.
    used = np.zeros(len(labels.all) + 1, np.bool_)
    for column in columns:
        used[column] = True
    numbers = np.append(labels.keep(used[:-1]), _REMOVED)
    for column in columns:
        column[:] = numbers[column]


def _merge(runs: list[_Run]) -> _Run:
    rows = concatenate([run.rows for run in runs])
    order = rows.key.argsort(kind="stable")
    if rows.size > sum(run.size for run in runs):
        order = order[rows.label[order] != _REMOVED]
    return _Run(rows.take(order), min(run.first_deadline for run in runs))
