"""What a join remembers for one set of rules: rows by key, their contexts, and how many are waiting until when."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from stream_bandit.arrays import hash_order
from stream_bandit.join.contexts import Contexts, HeldContexts
from stream_bandit.join.held import HeldRows
from stream_bandit.join.labels import Labels
from stream_bandit.join.rows import Rows, concatenate
from stream_bandit.join.rules import UNMATCHED, Resolution, Tally, wait_ends
from stream_bandit.join.spill import Spill


class Remembered:
    def __init__(self, rules: Callable[[Rows, Labels], Resolution], labels: Labels, spill: Spill) -> None:
        self.held = HeldRows(labels, spill)
        self.contexts = HeldContexts(spill)
        self._rules = rules
        self._labels = labels
        # By tally and the end of the wait. Rows on disk need not be read to learn that their wait is over.
        self._waiting = Counter[tuple[Tally, int]]()

    def resolve(self, rows: Rows, sign: int, closed_until: int) -> Resolution:
        """For rows that are being added, or with a sign of -1 taken back."""
        resolution = self._rules(rows, self._labels)
        for waiting, unmatched in UNMATCHED.items():
            if len(these := (resolution.tally == waiting).nonzero()[0]):
                ends = wait_ends(rows, resolution.opener[these], self._labels)
                resolution.tally[these[ends < closed_until]] = unmatched
                for end, count in zip(
                    *np.unique(ends[ends >= closed_until], return_counts=True), strict=True
                ):
                    self._waiting[waiting, int(end)] += sign * int(count)
        return resolution

    def end_waits(self, closed_until: int) -> list[tuple[Tally, int]]:
        """How many of each tally have waited in vain."""
        return [(key[0], self._waiting.pop(key)) for key in list(self._waiting) if key[1] < closed_until]

    def restore(self, rows: Rows, contexts: Contexts, closed_until: int) -> None:
        """Takes in rows that were counted by an earlier owner."""
        if not rows.size:
            return
        self.contexts.add(contexts)
        rows = rows.take(hash_order(rows.key))
        if (held := self.held.extract(rows.key)).size:
            self.resolve(held.take(hash_order(held.key)), -1, closed_until)
            rows = concatenate([held, rows])
            rows = rows.take(rows.key.argsort(kind="stable"))
        self.resolve(rows, +1, closed_until)
        self.held.insert(rows)

    def take_over(self, later: Remembered) -> None:
        """All but its rows, which may have to be counted afresh."""
        self.contexts.take_over(later.contexts)
        self._waiting.update(later._waiting)

    def sweep(self, closed_until: int) -> Rows | None:
        """Forgets and returns some rows whose time is up; None if there are no more. No count changes by that."""
        if (rows := self.held.extract_due(closed_until)) is None or not rows.size:
            return rows
        closes = self._rules(rows, self._labels).closes
        closed = closes < closed_until
        self.contexts.forget(rows.serial[closed])
        self.held.insert(rows.where(~closed), closes[~closed])
        return rows.where(closed)
