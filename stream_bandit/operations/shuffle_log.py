"""Reads the shuffle topic as a record of the past, for `dead-letters retry` and `rebuild`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_bandit import times
from stream_bandit.arrays import Bools, Ints, isin_sorted, run_starts
from stream_bandit.join import batch
from stream_bandit.join.contexts import Contexts
from stream_bandit.join.labels import Labels
from stream_bandit.join.log_position import LogPosition
from stream_bandit.join.rows import Keys, Rows, concatenate
from stream_bandit.kafka.cluster import Cluster, Partition
from stream_bandit.kafka.reader import scan
from stream_bandit.settings import Settings
from stream_bandit.store.notes import Origin

_OFFSET_BITS = 48
# So many batches of a partition in a row include one from every consumer.
_EVERY_CONSUMER = 200


class Origins:
    """Packs a message's stream, partition and offset into one integer."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, int], int] = {}

    def number(self, stream: str, partition: int) -> int:
        """To be combined with an offset by `|`."""
        return self._numbers.setdefault((stream, partition), len(self._numbers)) << _OFFSET_BITS

    def of_rows(self, read: batch.Batch) -> Ints:
        sources = np.array([self.number(span.stream, span.partition) for span in read.header.spans], np.int64)
        return sources[read.span] | read.offsets

    def to_spans(self, origins: Ints) -> tuple[list[batch.Span], NDArray[np.uint16], Ints]:
        """Empty spans that only name the sources, each origin's span, and its offset."""
        spans = [batch.Span(*source, 0, 0, 0) for source in self._numbers]
        return spans, (origins >> _OFFSET_BITS).astype(np.uint16), origins & ((1 << _OFFSET_BITS) - 1)

    def describe(self, origins: Ints) -> Iterator[Origin]:
        spans, span, offsets = self.to_spans(origins)
        for index, offset in zip(span.tolist(), offsets.tolist(), strict=True):
            yield spans[index].stream, spans[index].partition, offset


def first_times(
    settings: Settings, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> dict[Partition, int]:
    """The time of each partition's first message from `starts` on; now, where there is none."""
    # A few messages are asked for, in case the first is a transaction's marker.
    firsts: dict[Partition, int] = {}
    for message in scan(settings, starts, {at: min(start + 10, ends[at]) for at, start in starts.items()}):
        firsts.setdefault(Partition(message.topic(), message.partition()), message.timestamp()[1])
    return dict.fromkeys(starts, times.now()) | firsts


def whole_since(
    settings: Settings, beginnings: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> int:
    """The time since which these partitions have lost nothing to retention; 0 if they never have."""
    trimmed = {at: beginning for at, beginning in beginnings.items() if beginning}
    return max(first_times(settings, trimmed, ends).values(), default=0)


class Located(NamedTuple):
    """Rows that have an `origin`. A context's `place` is its row's index."""

    rows: Rows
    contexts: Contexts
    partition: Ints
    role: NDArray[np.uint8]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        firsts = np.cumsum([0, *(part.rows.size for part in parts)])
        contexts = [
            part.contexts._replace(place=part.contexts.place + first)
            for part, first in zip(parts, firsts, strict=False)
        ]
        return cls(
            concatenate([part.rows for part in parts]),
            Contexts.merged(contexts),
            np.concatenate([firsts[:0], *(part.partition for part in parts)]),
            np.concatenate([batch.NO_ROLES, *(part.role for part in parts)]),
        )

    def take(self, indexes: Ints) -> Located:
        contexts = self.contexts.renumbered(indexes, np.arange(len(indexes)))
        return Located(self.rows.take(indexes), contexts, self.partition[indexes], self.role[indexes])

    def where(self, wanted: Bools) -> Located:
        return self.take(wanted.nonzero()[0])

    def as_role(self, role: batch.Role) -> Located:
        return self._replace(role=np.full(self.rows.size, role, np.uint8))


class ShuffleLog:
    """The topic as it stood when this was made. With no `installation`, every installation's batches are read."""

    def __init__(
        self, settings: Settings, cluster: Cluster, installation: str | None, partitions: int
    ) -> None:
        self.ends = cluster.ends(Partition(settings.topic.shuffle, number) for number in range(partitions))
        self.beginnings = cluster.beginnings(self.ends)
        self._settings = settings
        self._cluster = cluster
        self._installation = installation

    def whole_since(self) -> int:
        """Every row that arrived after this time is still in the topic."""
        return whole_since(self._settings, self.beginnings, self.ends)

    def offsets_at(self, time: int) -> dict[Partition, int]:
        return self._cluster.offsets_at(list(self.ends), time)

    def last_headers(self) -> list[tuple[Partition, batch.Header]]:
        """Enough to tell how far every consumer had routed."""
        tail = {at: max(self.beginnings[at], end - _EVERY_CONSUMER) for at, end in self.ends.items()}
        return [(at, read.header) for at, _, read in self._batches(tail, self.ends) if not read.header.retry]

    def oldest_arrival(self) -> int:
        """No row in the topic arrived before this time. Route keeps its sources within `grace` of each other."""
        stops = {at: min(self.beginnings[at] + _EVERY_CONSUMER, end) for at, end in self.ends.items()}
        oldest = times.now()
        for _, _, read in self._batches(self.beginnings, stops):
            progress = min((span.progress for span in read.header.spans if span.progress), default=oldest)
            oldest = min(oldest, int(read.rows.arrival.min(initial=progress)) - read.header.grace)
        return oldest

    def rows_of(self, keys: Keys, wanted: Ints, since: int, labels: Labels, origins: Origins) -> Located:
        """The rows that joins took in, that have one of these keys or origins."""
        keys, wanted = np.sort(keys), np.sort(wanted)
        routed: list[Located] = []
        recovered: list[Located] = []
        positions = {at: LogPosition() for at in self.ends}
        for at, offset, read in self._batches(self.offsets_at(since), self.ends):
            rows, retry = read.rows._replace(serial=origins.of_rows(read)), read.header.retry
            roles = read.roles if retry else np.full(rows.size, batch.Role.COUNTED, np.uint8)
            matching = isin_sorted(rows.key, keys) | isin_sorted(rows.origin, wanted)
            if retry:
                matching &= (roles != batch.Role.COUNTED) & positions[at].accept_retry(offset, retry)
            if matching.any():
                rows = rows._replace(label=labels.number(read.labels)[rows.label])
                found = Located(rows, read.contexts, np.full(rows.size, at.number), roles).where(matching)
                (recovered if retry else routed).append(found)
        return Located.joined([_first_routing(routed), *recovered])

    def _batches(
        self, starts: Mapping[Partition, int], stops: Mapping[Partition, int]
    ) -> Iterator[tuple[Partition, int, batch.Batch]]:
        for record in scan(self._settings, starts, stops):
            read = batch.decode(record.value())
            is_routed = read and read.header.forwarded is None
            if read and is_routed and self._installation in (None, read.header.installation):
                yield Partition(record.topic(), record.partition()), record.offset(), read


def _first_routing(batches: list[Located]) -> Located:
    """Of a range that was routed twice, the join took the first. In a partition, a message's rows are in one batch."""
    every = Located.joined(batches)
    number = np.arange(len(batches)).repeat([one.rows.size for one in batches])
    order = np.lexsort((every.rows.origin, every.partition))
    starts = run_starts(every.rows.origin[order]) | run_starts(every.partition[order])
    return every.take(np.sort(order[number[order] == number[order][starts][starts.cumsum() - 1]]))
