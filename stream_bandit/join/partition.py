"""The join of one shuffle partition. It has no clock, and gives the same result however its log is cut.

It is two joins in one log: of impressions and clicks by id, and of clicked impressions and conversions by unit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from stream_bandit.arrays import Bools, hash_order, isin_sorted
from stream_bandit.join.batch import Batch, Mark, Role
from stream_bandit.join.bitmap import HeldBitmap
from stream_bandit.join.changes import CountChange, change_of
from stream_bandit.join.contexts import Contexts
from stream_bandit.join.forwarding import Forwarded
from stream_bandit.join.labels import Kind, Labels
from stream_bandit.join.log_position import LogPosition
from stream_bandit.join.remembered import Remembered
from stream_bandit.join.rows import Rows, concatenate
from stream_bandit.join.rules import UNMATCHED, Resolution, Tally, resolve
from stream_bandit.join.spill import Spill
from stream_bandit.join.units import UNTALLIED, by_unit, credited_rows, resolve_units

# Counting waits for the restore once it is this far ahead, which bounds the work of bringing the two together.
_MOST_ROWS_AHEAD = 2_000_000
_ROWS_A_SWEEP = 1_000_000


class JoinState(msgspec.Struct, array_like=True):
    position: LogPosition = msgspec.field(default_factory=LogPosition)
    tallies: list[int] = []
    # When a row last arrived for an id or a unit that has too many.
    flooded_at: int = 0
    # The rows after this were counted ahead of a restore, as if there were none before it.
    split: LogPosition | None = None

    def __post_init__(self) -> None:
        self.tallies += [0] * (len(Tally) - len(self.tallies))

    def forget_rows(self) -> None:
        self.split = None
        for waiting, unmatched in UNMATCHED.items():
            self.tallies[unmatched] += self.tallies[waiting]
            self.tallies[waiting] = 0


class Step(NamedTuple):
    """What must be stored together: the changes to the counts, and all that a new owner needs to go on. `forwarded`
    must be in the shuffle topic before that."""

    changes: list[CountChange]
    state: bytes
    watermark: int
    bitmap_pages: dict[int, bytes]
    forwarded: list[Forwarded]
    forwarded_until: int


class _Layer:
    """Rows that have been counted together. `unsettled` has those read since, for each of the two memories."""

    def __init__(self, labels: Labels, spill: Spill) -> None:
        self.ids, self.units = Remembered(resolve, labels, spill), Remembered(resolve_units, labels, spill)
        self.unsettled: dict[Remembered, list[tuple[Rows, Contexts]]] = {self.ids: [], self.units: []}

    @property
    def size(self) -> int:
        return self.ids.held.size + self.units.held.size

    def take_unsettled(self, memory: Remembered) -> tuple[Rows, Contexts]:
        parts, self.unsettled[memory] = self.unsettled[memory], []
        return concatenate([rows for rows, _ in parts]), Contexts.merged([one for _, one in parts])


@dataclass
class _Restore:
    """A stretch of the log to read again, for those of its rows that the bitmap has."""

    position: LogPosition
    stop: int
    layer: _Layer


class PartitionJoin:
    """Give it the log from `restore_offset` with `reread`, and from `next_offset` with `add`, whenever those are not
    None. `settle` as often as results are wanted."""

    def __init__(
        self, labels: Labels, state: JoinState, bitmap_pages: Mapping[int, bytes], spill: Spill | None = None
    ) -> None:
        self.bitmap = HeldBitmap(bitmap_pages)
        self.position = state.position
        self._labels, self._spill = labels, spill or Spill()
        self._tallies = np.array([*state.tallies, 0])
        self._flooded_at, self._split = state.flooded_at, state.split
        self._settled_at = state.position.offset
        self._before_unsettled = msgspec.msgpack.encode(state.position)
        # Time stands still while the rows are in two layers.
        counted_to = state.split or state.position
        self._closed_until = counted_to.closed_until
        self._changes: list[CountChange] = []
        self._forwarded: list[Forwarded] = []
        self._awaits_restore = False

        self._layer = self._older = _Layer(labels, self._spill)
        self._restores = [_Restore(self.bitmap.start() or counted_to, counted_to.offset, self._older)]
        if state.split:
            self._layer = _Layer(labels, self._spill)
            self._restores.insert(0, _Restore(state.split.copy(), state.position.offset, self._layer))
        self._restores = [one for one in self._restores if one.position.offset < one.stop]

    @property
    def restore_offset(self) -> int | None:
        return self._restores[0].position.offset if self._restores else None

    @property
    def next_offset(self) -> int | None:
        if any(one.layer is self._layer for one in self._restores):
            return None
        if self._split and (self._awaits_restore or self._layer.size > _MOST_ROWS_AHEAD):
            return None
        return self.position.offset

    @property
    def size(self) -> int:
        return sum(memory.held.size for memory in self._memories)

    @property
    def index_bytes(self) -> int:
        return self.bitmap.nbytes + sum(memory.held.index_bytes for memory in self._memories)

    def count_ahead(self) -> None:
        """Lets counting go on during the restore. Until that ends, new rows meet only each other."""
        if self._restores and not self._split:
            self._split, self._layer = self.position.copy(), _Layer(self._labels, self._spill)

    def reread(self, offset: int, batch: Batch | None) -> None:
        if self._restores and (restore := self._restores[0]).position.offset <= offset < restore.stop:
            self._read(restore.position, offset, batch, restore.layer)
            if restore.position.offset == restore.stop:
                self._restore(self._restores.pop(0).layer)

    def add(self, offset: int, batch: Batch | None, mark: Mark | None = None) -> None:
        """`batch` is None for a message that is not one of this installation's."""
        is_retry = bool(batch and batch.header.retry)
        # Whether a recovered impression's click is still waiting depends on all that came before.
        self._awaits_restore |= is_retry and self._split is not None
        if self.next_offset is None:
            return
        if is_retry:
            self._catch_up()
        first = self.position.serial
        fresh, passed = self._read(self.position, offset, batch, self._layer)
        self.position.mark = mark
        if batch is None:
            return
        if len(passed) > np.count_nonzero(passed):
            kind = self._labels.kind[self._labels.number(batch.labels)[batch.rows.label[fresh]]]
            self._tallies[Tally.ignored] += np.count_nonzero(kind == Kind.IGNORED)
            self._tallies[Tally.dead_letters] += np.count_nonzero(kind == Kind.DEAD_LETTER)
        if is_retry and self.position.retry_offset == offset:
            self._tallies[Tally.dead_letters] -= np.count_nonzero(batch.roles == Role.RECOVERED)
            counted = first + (batch.roles[passed] == Role.COUNTED).nonzero()[0]
            self._catch_up(counted)

    def settle(self, may_sweep: bool = True) -> Step | None:
        """None if there is nothing new to store."""
        if self._restores:
            self._restore(self._restores[0].layer)
            if self._restores[0].layer is self._layer:
                return None
        was_split = self._split is not None
        self._catch_up()
        if may_sweep and not self._split:
            self._sweep()
        pages = self.bitmap.take_changed()
        if self.position.offset == self._settled_at and not pages and was_split == (self._split is not None):
            return None
        self._settled_at = self.position.offset
        changes, forwarded, self._changes, self._forwarded = self._changes, self._forwarded, [], []
        state = JoinState(self.position, self._tallies[:UNTALLIED].tolist(), self._flooded_at, self._split)
        return Step(
            changes,
            msgspec.msgpack.encode(state),
            self.position.watermark,
            pages,
            forwarded,
            self._closed_until,
        )

    def mark_labels(self, used: Bools) -> None:
        """Call it after `settle`, when only held rows have labels."""
        for memory in self._memories:
            memory.held.mark_labels(used)

    @property
    def _memories(self) -> list[Remembered]:
        return [memory for layer in {self._older, self._layer} for memory in (layer.ids, layer.units)]

    def _read(
        self, position: LogPosition, offset: int, batch: Batch | None, layer: _Layer
    ) -> tuple[Bools, Bools]:
        """Numbers the batch's new events. Returns which rows were new, and which of those were events."""
        watermark, units_closed_until = position.watermark, position.units_closed_until
        position.offset = offset + 1
        fresh = position.advance(offset, batch) if batch else np.zeros(0, np.bool_)
        if not batch or not batch.rows.size:
            return fresh, fresh
        rows = batch.rows._replace(label=self._labels.number(batch.labels)[batch.rows.label])
        kind, is_forwarded = self._labels.kind[rows.label], batch.header.forwarded is not None
        passed = fresh & (kind != Kind.IGNORED) & (kind != Kind.DEAD_LETTER)
        if is_forwarded:
            # After a rebuild all is forwarded again, when the first copies may have been forgotten.
            passed &= rows.arrival + self._labels.lifetime[rows.label] >= units_closed_until
        rows = rows.where(passed)
        rows = rows._replace(serial=np.arange(position.serial, position.serial + rows.size))
        position.serial += rows.size
        if not (batch.header.retry or is_forwarded):
            # Nothing may arrive in a past that is already closed, as a new topic's backlog would.
            rows = rows._replace(arrival=np.maximum(rows.arrival, watermark))
        contexts = batch.contexts.renumbered(passed.nonzero()[0], rows.serial)
        if is_forwarded:
            layer.unsettled[layer.units].append((rows, contexts))
        elif (is_conversion := kind[passed] == Kind.CONVERSION).any():
            layer.unsettled[layer.ids].append((rows.where(~is_conversion), contexts))
            layer.unsettled[layer.units].append((rows.where(is_conversion), Contexts.merged([])))
        else:
            layer.unsettled[layer.ids].append((rows, contexts))
        return fresh, passed

    def _restore(self, layer: _Layer) -> None:
        for memory in (layer.ids, layer.units):
            rows, contexts = layer.take_unsettled(memory)
            rows = rows.where(self.bitmap.holds(rows.serial))
            memory.restore(rows, contexts.renumbered(rows.serial, rows.serial), self._closed_until)

    def _catch_up(self, counted: np.ndarray | None = None) -> None:
        """`counted` has the serials of a retry's rows that only come along."""
        for memory in (self._layer.ids, self._layer.units):
            new, contexts = self._layer.take_unsettled(memory)
            memory.contexts.add(contexts)
            if new.size:
                self._admit(memory, memory.held.extract(np.sort(new.key)), new, counted)
        if self._split and not self._restores:
            self._join_layers()
        if not self._split and self.position.closed_until > self._closed_until:
            self._closed_until = self.position.closed_until
            for memory in self._memories:
                for waiting, count in memory.end_waits(self._closed_until):
                    self._tallies[[waiting, UNMATCHED[waiting]]] += -count, count
        self._before_unsettled = msgspec.msgpack.encode(self.position)

    def _join_layers(self) -> None:
        """Keys with rows on both sides of the split were counted as two, and are now counted as one."""
        newer, self._layer, self._split, self._awaits_restore = self._layer, self._older, None, False
        for memory, later in ((self._older.ids, newer.ids), (self._older.units, newer.units)):
            memory.take_over(later)
            for rows in later.held.drain():
                held = memory.held.extract(rows.key)
                is_shared = isin_sorted(rows.key, np.sort(held.key))
                memory.held.insert(rows.where(~is_shared))
                if held.size:
                    self._count(memory, shared := rows.where(is_shared), -1)
                    self._admit(memory, held, shared, are_entered=True)

    def _admit(
        self,
        memory: Remembered,
        held: Rows,
        new: Rows,
        counted: np.ndarray | None = None,
        are_entered: bool = False,
    ) -> None:
        """Counts each key that has a new row afresh from all its rows, and takes back what it counted before."""
        rows = concatenate([held, new])
        order = hash_order(rows.key)
        rows = rows.take(order)
        was_held = order < held.size
        was_counted = was_held if counted is None else was_held | isin_sorted(rows.serial, counted)
        before = rows.where(was_counted)
        taken_back = self._count(memory, before, -1) if before.size else None
        resolution = self._count(memory, rows, +1)
        self._flooded_at = int(rows.arrival[resolution.is_flooded].max(initial=self._flooded_at))

        keep = ~resolution.is_copy
        if memory is self._layer.ids:
            self._forward(rows, resolution, before, taken_back)
            # A copy is kept only while an earlier row, not yet read, could move it into a life of its own.
            certain_until = 0 if self._split else self.position.watermark + self.position.grace
            keep |= (rows.arrival > certain_until) & ~resolution.is_flooded
            keep &= resolution.closes >= self._closed_until
        was_entered = was_held | are_entered
        self.bitmap.add(rows.serial[keep & ~was_entered], self._before_unsettled)
        self.bitmap.remove(rows.serial[was_entered & ~keep])
        memory.contexts.forget(rows.serial[~keep])
        memory.held.insert(rows.where(keep))

    def _count(self, memory: Remembered, rows: Rows, sign: int) -> Resolution:
        resolution = memory.resolve(rows, sign, self._closed_until)
        self._tallies += sign * np.bincount(resolution.tally, minlength=len(self._tallies))
        self._changes += (
            change_of(one, sign, self._labels, memory.contexts) for one in resolution.contributions
        )
        return resolution

    def _forward(
        self, rows: Rows, resolution: Resolution, before: Rows, taken_back: Resolution | None
    ) -> None:
        wanted, impression = credited_rows(rows, resolution, self._labels)
        if taken_back and len(wanted):
            is_new = ~np.isin(
                rows.serial[wanted], before.serial[credited_rows(before, taken_back, self._labels)[0]]
            )
            wanted, impression = wanted[is_new], impression[is_new]
        if len(wanted):
            forwarded = by_unit(rows, wanted, impression, self._labels)
            self._forwarded.append(Forwarded.of(forwarded, self._layer.ids.contexts, self._labels))

    def _sweep(self) -> None:
        swept = 0
        for memory, until in (
            (self._layer.ids, self._closed_until),
            (self._layer.units, min(self.position.units_closed_until, self._closed_until)),
        ):
            while swept < _ROWS_A_SWEEP and (rows := memory.sweep(until)) is not None:
                self.bitmap.remove(rows.serial)
                swept += rows.size
