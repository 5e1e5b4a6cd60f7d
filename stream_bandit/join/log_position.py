"""How far a shuffle partition has been read, and the guard that lets each source message through once."""

from collections.abc import Iterator

import msgspec
import numpy as np

from stream_bandit.arrays import Bools
from stream_bandit.join.batch import Batch, Header, Mark, Retry, Span


class Cursor(msgspec.Struct, array_like=True, gc=False):
    """One source partition: all before `offset` has passed; -1 if nothing has."""

    offset: int = -1
    progress: int = 0
    # The start of the last range that was turned away for leaving a gap.
    refused: int = -1
    mark: Mark | None = None

    @property
    def has_gap(self) -> bool:
        return self.refused > self.offset


class LogPosition(msgspec.Struct, array_like=True):
    offset: int = 0
    serial: int = 0
    cursors: dict[str, dict[int, Cursor]] = {}
    # Every source partition has been read up to this arrival time.
    watermark: int = 0
    # Waits and lifetimes that ended before this are over. Format 1 kept it a little behind the watermark.
    closed_until: int = 0
    grace: int = 0
    retry_run: str = ""
    retry_offset: int = -1
    # After a rebuild from a trimmed shuffle topic, each source begins wherever it is first heard.
    begins_anywhere: bool = False
    # Of the shuffle partition's own last message.
    mark: Mark | None = None
    # By shuffle partition, the time up to which it has passed on its clicked impressions; and the least of those.
    forwarded: dict[int, int] = {}
    units_closed_until: int = 0

    def advance(self, offset: int, batch: Batch) -> Bools:
        """Moves past a batch, and marks those of its rows that have not been seen before."""
        self.offset = offset + 1
        header = batch.header
        if header.retry:
            return np.full(batch.rows.size, self.accept_retry(offset, header.retry))
        if header.forwarded is not None:
            for partition, until in header.forwarded.items():
                self.forwarded[partition] = max(self.forwarded.get(partition, 0), until)
            if len(self.forwarded) == header.shuffle_partitions:
                self.units_closed_until = min(self.forwarded.values())
            return np.ones(batch.rows.size, np.bool_)
        first_fresh = np.array([self._pass(span) for span in header.spans], np.int64)
        self.grace = header.grace
        self.watermark = max(self.watermark, min(self._progress(header), default=0))
        self.closed_until = self.watermark
        return batch.offsets >= first_fresh[batch.span]

    def copy(self) -> LogPosition:
        return msgspec.msgpack.decode(msgspec.msgpack.encode(self), type=LogPosition)

    def shift(self, distance: int) -> None:
        """Moves to the same place in a copy of the log whose offsets are this much higher."""
        self.offset += distance
        self.retry_offset = max(self.retry_offset + distance, -1) if self.retry_run else -1

    def accept_retry(self, offset: int, retry: Retry) -> bool:
        """A run that did not see another's batches may hold the same letters, so it is turned away."""
        if retry.run != self.retry_run and retry.scanned <= self.retry_offset:
            return False
        self.retry_run, self.retry_offset = retry.run, offset
        return True

    def _pass(self, span: Span) -> int:
        """The first offset of the span that is new. A span that leaves a gap has none: route will go back."""
        cursors = self.cursors.setdefault(span.stream, {})
        cursor = cursors.get(span.partition) or cursors.setdefault(span.partition, Cursor())
        may_begin = span.is_first or (self.begins_anywhere and cursor.offset < 0)
        if span.start > cursor.offset and not may_begin:
            cursor.refused = span.start
            return span.stop
        first_fresh = cursor.offset
        if span.stop > cursor.offset:
            cursor.offset, cursor.mark = span.stop, span.mark
        cursor.progress = max(cursor.progress, span.progress)
        return first_fresh

    def _progress(self, header: Header) -> Iterator[int]:
        for stream, partitions in header.streams.items():
            cursors = self.cursors.get(stream, {})
            # Silence is not progress: a partition that has not been heard from holds all back.
            yield min([cursor.progress for cursor in cursors.values()]) if len(cursors) >= partitions else 0
