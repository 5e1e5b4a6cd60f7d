"""The rows that are still remembered, in runs sorted by key. All of one key's rows are in one run."""

from collections.abc import Iterator

import numpy as np

from stream_bandit.arrays import Bools, Ints, expand_ranges, run_starts
from stream_bandit.join import key_filter
from stream_bandit.join.labels import Labels, step_of
from stream_bandit.join.rows import Keys, Rows, concatenate
from stream_bandit.join.spill import Spill, tail_to_merge

# No run holds more than this share of the rows, which bounds the spare memory that a merge or a sweep needs.
_MOST_OF_ALL = 8
_SMALL_BYTES = 2 << 20
_SMALL_FILTER = 32_768
# A run of so many rows has a filter of its own, so that a search reads one page of it from disk and not a dozen.
_FILTERED_ROWS = 200_000


class _Run:
    """Its rows never change. One bit for each says whether it has been taken out."""

    def __init__(self, rows: Rows, sweep_at: int, spill: Spill) -> None:
        own_filter = key_filter.empty(rows.size if rows.size >= _FILTERED_ROWS else 0)
        if len(own_filter) > 1:
            key_filter.add(own_filter, rows.key)
        self.size = self.length = rows.size
        self.sweep_at = sweep_at
        self._taken = np.zeros(-(-rows.size // 8), np.uint8)
        self._block = spill.hold([*rows, own_filter])

    @property
    def nbytes(self) -> int:
        return self._block.nbytes

    @property
    def rows(self) -> Rows:
        """Those that were taken out too."""
        return Rows._make(self._block.arrays[:-1])

    def is_present(self) -> Bools:
        return np.unpackbits(~self._taken, count=self.length, bitorder="little").view(np.bool_)

    def find(self, sorted_keys: Keys) -> tuple[Ints, Ints]:
        """The indexes of those keys that the run has had, and the places of their rows that it still has."""
        keys, own_filter = self._block.arrays[0], self._block.arrays[-1]
        tried = np.arange(len(sorted_keys))
        if len(own_filter) > 1:
            tried = key_filter.may_hold(own_filter, sorted_keys).nonzero()[0]
            sorted_keys = sorted_keys[tried]
        starts = keys.searchsorted(sorted_keys)
        hits = (keys.take(starts, mode="clip") == sorted_keys).nonzero()[0]
        if not len(hits):
            return hits, hits
        places = expand_ranges(starts[hits], keys.searchsorted(sorted_keys[hits], side="right"))
        return tried[hits], places[self._taken[places >> 3] >> (places & 7) & 1 == 0]

    def take_out(self, places: Ints) -> Rows:
        np.bitwise_or.at(self._taken, places >> 3, (1 << (places & 7)).astype(np.uint8))
        self.size -= len(places)
        return self.rows.take(places)


class HeldRows:
    def __init__(self, labels: Labels, spill: Spill) -> None:
        self.size = 0
        self._labels = labels
        self._spill = spill
        self._runs: list[_Run] = []
        self._rebuild_filter()

    @property
    def index_bytes(self) -> int:
        """The memory that is outside the spill's budget."""
        return self._filter.nbytes + sum(run.length for run in self._runs) // 8

    def insert(self, rows: Rows, closes: Ints | None = None) -> None:
        """Takes over the arrays. They are sorted by key, and none of their keys is held. `closes` says when each
        is forgotten, where that is not by its own label."""
        if not rows.size:
            return
        closes = rows.arrival + self._labels.held_for[rows.label] if closes is None else closes
        self._runs.append(_Run(rows, self._sweep_time(closes, rows.label), self._spill))
        self.size += rows.size
        self._filter_room -= rows.size
        if self._filter_room < 0:
            self._rebuild_filter()
        else:
            key_filter.add(self._filter, rows.key)
        if tail := tail_to_merge([run.nbytes for run in self._runs], self._largest_run()):
            self._runs[tail] = [self._merged(self._runs[tail])]

    def extract(self, sorted_keys: Keys) -> Rows:
        """Removes and returns all rows with these keys."""
        wanted = sorted_keys[key_filter.may_hold(self._filter, sorted_keys)]
        wanted = wanted[run_starts(wanted)]
        found = []
        # Newest first, since most clicks come soon.
        for run in reversed(self._runs):
            if not len(wanted):
                break
            hits, places = run.find(wanted)
            if len(hits):
                found.append(run.take_out(places))
                wanted = np.delete(wanted, hits)
        return self._removed(found)

    def extract_due(self, until: int) -> Rows | None:
        """Removes and returns, from one run, all rows of each key that has a row whose own time was up before
        `until`. None if no run is due."""
        if not (run := next((run for run in self._runs if run.sweep_at < until), None)):
            return None
        rows, is_present = run.rows, run.is_present()
        places = is_present.nonzero()[0]
        label = rows.label[places]
        closes = rows.arrival[places] + self._labels.held_for[label]
        starts = run_starts(rows.key[places])
        due = np.logical_or.reduceat(closes < until, starts.nonzero()[0])[starts.cumsum() - 1]
        run.sweep_at = self._sweep_time(closes[~due], label[~due])
        found = self._removed([run.take_out(places[due])])
        self._merge_remnants()
        if self._filter_room > 8 * max(self.size, _SMALL_FILTER):
            self._rebuild_filter()
        return found

    def drain(self) -> Iterator[Rows]:
        """Removes and yields all rows, a run at a time."""
        while self._runs:
            yield self._removed([self._runs[0].take_out(self._runs[0].is_present().nonzero()[0])])

    def mark_labels(self, used: Bools) -> None:
        for run in self._runs:
            used[run.rows.label[run.is_present()]] = True

    def _sweep_time(self, closes: Ints, label: np.ndarray) -> int:
        return int((closes + step_of(self._labels.held_for[label])).min(initial=np.iinfo(np.int64).max))

    def _removed(self, parts: list[Rows]) -> Rows:
        rows = concatenate(parts)
        self.size -= rows.size
        # A run that is mostly gone is written afresh, to free its space.
        self._runs = [
            run if 2 * run.size >= run.length else self._merged([run]) for run in self._runs if run.size
        ]
        return rows

    def _largest_run(self) -> int:
        share = sum(run.nbytes for run in self._runs) // _MOST_OF_ALL
        return min(max(share, _SMALL_BYTES), self._spill.largest_block)

    def _merge_remnants(self) -> None:
        """Long windows leave a few rows behind in each old run."""
        small = self._largest_run() // 16
        runs: list[_Run] = []
        for run in self._runs:
            if runs and runs[-1].nbytes + run.nbytes < small:
                runs[-1] = self._merged([runs[-1], run])
            else:
                runs.append(run)
        self._runs = runs

    def _merged(self, runs: list[_Run]) -> _Run:
        rows = concatenate([run.rows for run in runs])
        order = rows.key.argsort(kind="stable")
        if rows.size > sum(run.size for run in runs):
            order = order[np.concatenate([run.is_present() for run in runs])[order]]
        return _Run(rows.take(order), min(run.sweep_at for run in runs), self._spill)

    def _rebuild_filter(self) -> None:
        """Where memory is short the filter is smaller than it should be, which costs searches and nothing else."""
        capacity = max(2 * self.size, _SMALL_FILTER)
        self._filter_room = capacity - self.size
        self._filter = key_filter.empty(min(capacity, self._spill.filter_capacity))
        for run in self._runs:
            key_filter.add(self._filter, run.rows.key)
