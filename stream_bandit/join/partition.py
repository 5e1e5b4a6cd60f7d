"""The join of one shuffle partition: no clock, no I/O, and the same result however its log is cut."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from stream_bandit.arrays import Bools, hash_order
from stream_bandit.join.batch import Batch, Mark, Role
from stream_bandit.join.changes import Change, change_of
from stream_bandit.join.contexts import HeldContexts
from stream_bandit.join.held import HeldRows
from stream_bandit.join.labels import Kind, Labels
from stream_bandit.join.position import Position
from stream_bandit.join.roster import Roster
from stream_bandit.join.rows import Rows, concatenate
from stream_bandit.join.rules import Resolution, Tally, resolve


class JoinState(msgspec.Struct, array_like=True):
    position: Position = msgspec.field(default_factory=Position)
    tallies: list[int] = msgspec.field(default_factory=lambda: [0] * len(Tally))
    # When a row last arrived for an id that has too many.
    flooded_at: int = 0


class Step(NamedTuple):
    """What must be stored together: the changes to the counts, and all that a new owner needs to go on."""

    changes: list[Change]
    state: bytes
    watermark: int
    roster_pages: dict[int, bytes]


class PartitionJoin:
    """Give it the log from `next_offset` on, and `settle` as often as results are wanted."""

    def __init__(self, labels: Labels, state: JoinState, roster_pages: Mapping[int, bytes]) -> None:
        self.held = HeldRows(labels)
        self.roster = Roster(roster_pages)
        self.contexts = HeldContexts()
        self._labels = labels
        self._restored_at = self._settled_at = state.position.offset
        self._tallies = np.array(state.tallies)
        self._flooded_at = state.flooded_at
        self._stored = state.position
        self._position = self.roster.start() or state.position
        self._before_unsettled = msgspec.msgpack.encode(state.position)
        self._closed_until = state.position.closed_until
        self._unsettled: list[Rows] = []
        self._changes: list[Change] = []

    @property
    def next_offset(self) -> int:
        return self._position.offset

    @property
    def nbytes(self) -> int:
        return self.held.nbytes + self.roster.nbytes + self.contexts.nbytes

    @property
    def is_restoring(self) -> bool:
        return self._position is not self._stored

    @property
    def read_to(self) -> tuple[int, Mark | None]:
        """The furthest that any owner has read. A restore reads up to there again."""
        return self._stored.offset, self._stored.mark

    def add(self, offset: int, batch: Batch | None, mark: Mark | None = None) -> None:
        """`batch` is None for a message that is not one of this installation's."""
        restoring = self.is_restoring
        if batch is None:
            self._position.offset = offset + 1
        elif restoring or not batch.header.retry:
            self._unsettled.append(self._read(offset, batch)[0])
        else:
            # Whether a recovered impression's click is still waiting depends on all that came before.
            self._catch_up()
            rows, passed = self._read(offset, batch)
            if self._position.retry_offset == offset:
                self._tallies[Tally.dead_letters] -= np.count_nonzero(batch.roles == Role.RECOVERED)
                self._admit(rows, batch.roles[passed] == Role.COUNTED)
        self._position.mark = mark
        if restoring and self._position.offset >= self._restored_at:
            self._restore()
            self._position = self._stored

    def settle(self) -> Step | None:
        """None if there is nothing new to store."""
        if self.is_restoring:
            self._restore()
            return None
        if self._position.offset == self._settled_at:
            return None
        self._catch_up()
        self._settled_at = self._position.offset
        changes, self._changes = self._changes, []
        state = msgspec.msgpack.encode(JoinState(self._position, self._tallies.tolist(), self._flooded_at))
        return Step(changes, state, self._position.watermark, self.roster.take_changed())

    def _read(self, offset: int, batch: Batch) -> tuple[Rows, Bools]:
        """Numbers the batch's new impressions and clicks, and says which rows those were."""
        position = self._position
        watermark = position.watermark
        fresh = position.advance(offset, batch)
        if not batch.rows.size:
            return batch.rows, fresh
        rows = batch.rows._replace(label=self._labels.number(batch.labels)[batch.rows.label])
        kind = self._labels.kind[rows.label]
        passed = fresh & (kind <= Kind.CLICK)
        if not passed.all():
            rows = rows.where(passed)
            if not self.is_restoring:
                self._tallies[Tally.ignored] += np.count_nonzero(fresh & (kind == Kind.IGNORED))
                self._tallies[Tally.dead_letters] += np.count_nonzero(fresh & (kind == Kind.DEAD_LETTER))
        # Nothing may arrive in a past that is already closed, as a new topic's backlog would.
        arrival = rows.arrival if batch.header.retry else np.maximum(rows.arrival, watermark)
        serial = np.arange(position.serial, position.serial + rows.size)
        position.serial += rows.size
        if batch.contexts.size:
            self.contexts.add(batch.contexts.renumbered(passed.nonzero()[0], serial))
        return rows._replace(arrival=arrival, serial=serial), passed

    def _take_unsettled(self) -> Rows:
        parts, self._unsettled = self._unsettled, []
        return concatenate(parts)

    def _restore(self) -> None:
        rows = self._take_unsettled()
        is_held = self.roster.holds(rows.serial)
        self.contexts.forget(rows.serial[~is_held])
        rows = rows.where(is_held)
        rows = concatenate([self.held.extract(np.sort(rows.key)), rows])
        self.held.insert(rows.take(hash_order(rows.key)))

    def _catch_up(self) -> None:
        self._admit(self._take_unsettled())
        if self._position.closed_until > self._closed_until:
            self._closed_until = self._position.closed_until
            self._close()
        self._before_unsettled = msgspec.msgpack.encode(self._position)

    def _admit(self, new: Rows, counted: Bools | None = None) -> None:
        """Counts each id that has a new row afresh from all its rows, and takes back what it counted before."""
        if not new.size:
            return
        held = self.held.extract(np.sort(new.key))
        rows = concatenate([held, new])
        order = hash_order(rows.key)
        rows = rows.take(order)
        was_held = order < held.size
        was_counted = was_held if counted is None else np.append(np.ones(held.size, np.bool_), counted)[order]
        if was_counted.any():
            self._count(rows.where(was_counted), -1)
        resolution = self._count(rows, +1)
        self._flooded_at = int(rows.arrival[resolution.is_flooded].max(initial=self._flooded_at))

        # A copy is kept only while an earlier row, not yet read, could move it into a life of its own.
        certain = resolution.is_flooded | (rows.arrival <= self._position.watermark + self._position.grace)
        keep = (resolution.closes >= self._closed_until) & ~(resolution.is_copy & certain)
        self.roster.enter(rows.serial[keep & ~was_held], self._before_unsettled)
        self.roster.strike(rows.serial[was_held & ~keep])
        self.contexts.forget(rows.serial[~keep])
        self.held.insert(rows.where(keep))

    def _count(self, rows: Rows, sign: int) -> Resolution:
        resolution = resolve(rows, self._labels, self._closed_until)
        self._tallies += sign * np.bincount(resolution.tally, minlength=len(Tally))
        self._changes.append(change_of(rows, resolution, sign, self._labels, self.contexts))
        return resolution

    def _close(self) -> None:
        rows = self.held.extract_due(self._closed_until)
        if not rows.size:
            return
        resolution = resolve(rows, self._labels, self._closed_until)
        unmatched = np.count_nonzero(resolution.tally == Tally.unmatched_clicks)
        self._tallies[Tally.waiting_clicks] -= unmatched
        self._tallies[Tally.unmatched_clicks] += unmatched
        closed = resolution.closes < self._closed_until
        self.roster.strike(rows.serial[closed])
        self.contexts.forget(rows.serial[closed])
        rows = rows.where(~closed)
        self.held.insert(rows.take(hash_order(rows.key)))
