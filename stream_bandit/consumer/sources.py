"""Source partitions: where each has been read to, and how far all the joins have taken it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from stream_bandit.errors import BanditError
from stream_bandit.join.batch import Span
from stream_bandit.join.partition import JoinState
from stream_bandit.join.position import Cursor
from stream_bandit.kafka.cluster import Cluster, Partition, Topic
from stream_bandit.store.installation import Installation, Stream


class DataLost(BanditError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}. Nothing was skipped; `stream-bandit resume` accepts the loss and goes on")


@dataclass
class Source:
    stream: Stream
    partition: int
    # Shuffled up to `sent`, read up to `offset`.
    sent: int
    offset: int
    progress: int
    sent_progress: int = -1
    end: int = 0
    is_paused: bool = False

    @property
    def has_news(self) -> bool:
        return (self.offset, self.progress) != (self.sent, self.sent_progress)

    def take_span(self) -> Span:
        is_first = self.sent == self.stream.starts.get(self.partition, 0)
        span = Span(self.stream.name, self.partition, self.sent, self.offset, self.progress, is_first)
        self.sent, self.sent_progress = self.offset, self.progress
        return span


class Coverage(NamedTuple):
    # Every join has counted all before this offset, and all that arrived before this time.
    offset: int
    progress: int
    # Some join is turning ranges away, and waits for those from `offset` on.
    has_gap: bool


def coverage_of(states: Iterable[JoinState], installation: Installation, at: Partition) -> Coverage:
    stream = installation.streams[at.topic]
    cursors = [state.position.cursors.get(stream.name, {}).get(at.number) or Cursor() for state in states]
    return Coverage(
        max(min(cursor.offset for cursor in cursors), stream.starts.get(at.number, 0)),
        min(cursor.progress for cursor in cursors),
        any(cursor.has_gap for cursor in cursors),
    )


def check_topics(
    installation: Installation, sources: list[str], shuffle: str, found: dict[str, Topic]
) -> None:
    """Raises unless each topic is the very one that the stored offsets are about."""
    for name in sources:
        if name not in installation.streams:
            raise BanditError(
                f"topic {name} is new to this namespace: run `stream-bandit init` to say where to start"
            )
    expected = {name: installation.streams[name].topic_id for name in sources}
    for name, topic_id in (expected | {shuffle: installation.shuffle_topic_id}).items():
        if name not in found:
            raise DataLost(f"topic {name} was deleted, with any messages that had not been counted")
        if found[name].id != topic_id:
            raise DataLost(
                f"topic {name} was deleted and created again, with any messages that had not been counted"
            )


def describe_missing(at: Partition, wanted: int, beginning: int, end: int) -> str:
    if wanted > end:
        return f"{at} was cut back to offset {end} after it had been read to {wanted}"
    return f"{at} has lost offsets {wanted} to {beginning - 1}, which were still needed"


def offset_lost(cluster: Cluster, at: Partition, wanted: int) -> DataLost:
    return DataLost(describe_missing(at, wanted, cluster.beginnings([at])[at], cluster.ends([at])[at]))
