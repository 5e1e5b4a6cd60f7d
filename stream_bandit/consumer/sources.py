"""Source partitions: where each has been read to, and how far all the joins have taken it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from stream_bandit.join.batch import Mark, Span
from stream_bandit.join.log_position import Cursor
from stream_bandit.join.partition import JoinState
from stream_bandit.kafka.cluster import Partition
from stream_bandit.store.installation import Installation, Stream


@dataclass
class Source:
    stream: Stream
    partition: int
    # Shuffled up to `sent`, read up to `offset`.
    sent: int
    offset: int
    progress: int
    # Of the last messages before those two offsets.
    sent_mark: Mark | None
    mark: Mark | None
    sent_progress: int = -1
    end: int = 0
    is_paused: bool = False

    @property
    def has_news(self) -> bool:
        return (self.offset, self.progress) != (self.sent, self.sent_progress)

    def take_span(self) -> Span:
        is_first = self.sent == self.stream.starts.get(self.partition, 0)
        span = Span(
            self.stream.name, self.partition, self.sent, self.offset, self.progress, is_first, self.mark
        )
        self.sent, self.sent_progress, self.sent_mark = self.offset, self.progress, self.mark
        return span


class Coverage(NamedTuple):
    # Every join has counted all before this offset, and all that arrived before this time.
    offset: int
    progress: int
    # Some join is turning ranges away, and waits for those from `offset` on.
    has_gap: bool
    mark: Mark | None = None


def coverage_of(states: Iterable[JoinState], installation: Installation, at: Partition) -> Coverage:
    stream = installation.streams[at.topic]
    cursors = [state.position.cursors.get(stream.name, {}).get(at.number) or Cursor() for state in states]
    slowest, start = min(cursors, key=lambda cursor: cursor.offset), stream.starts.get(at.number, 0)
    return Coverage(
        max(slowest.offset, start),
        min(cursor.progress for cursor in cursors),
        any(cursor.has_gap for cursor in cursors),
        slowest.mark if slowest.offset >= start else None,
    )
