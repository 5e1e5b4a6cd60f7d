"""Reads the dead-letter topic."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain

import msgspec
import numpy as np

from stream_bandit.errors import BanditError
from stream_bandit.events.decoding import formats_of
from stream_bandit.events.formats.choice import FRAME, Formats
from stream_bandit.kafka.cluster import Cluster, Partition, open_cluster, partitions_of
from stream_bandit.kafka.dead_letters import DeadLetter
from stream_bandit.kafka.reader import scan
from stream_bandit.kafka.registry import make_registry
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import read_installation
from stream_bandit.store.notes import Origin, read_retried
from stream_bandit.times import format_time

_FAR = 10_000
_EXCERPT_BYTES = 300

_Offsets = dict[Partition, int]


class Group(msgspec.Struct):
    reason: str
    topic: str
    count: int
    first: str
    last: str
    example_origin: str
    example: str


class Excerpts:
    """Shows the start of a message as text. One in Avro or Protobuf is shown as JSON, if its schema can be had."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._formats: dict[str, Formats] = {}

    def of(self, topic: str, value: bytes | None) -> str:
        return self.whole(topic, value)[:_EXCERPT_BYTES].decode(errors="backslashreplace")

    def whole(self, topic: str, value: bytes | None) -> bytes:
        value = value or b""
        if not value.lstrip().startswith((b"{", b"[")):
            with suppress(BanditError):
                if topic not in self._formats:
                    self._formats[topic] = formats_of(
                        self._settings.mappings_of(topic), make_registry(self._settings)
                    )
                for parsed in self._formats[topic].parse([value], np.zeros(1, np.int64)):
                    value = b"".join(map(msgspec.json.encode, parsed.values.items)) or value
        if value.startswith(b"\0") and len(value) >= FRAME:
            return b"(schema %d) %b" % (int.from_bytes(value[1:FRAME]), value[FRAME:])
        return value


def read_letters(settings: Settings, cluster: Cluster) -> Iterator[DeadLetter]:
    """Each letter once, oldest first."""
    return _letters_between(settings, *_extent(settings, cluster), set())


def recent_dead_letters(settings: Settings, limit: int) -> list[DeadLetter]:
    """Of those not recovered, newest first. It reads back until it has enough, or has some and has gone far."""
    cluster, passed_over = _cluster_and_retried(settings)
    beginnings, stops = _extent(settings, cluster)
    found: list[DeadLetter] = []
    step = limit
    while stops != beginnings and len(found) < (limit if step < _FAR else 1):
        starts = {at: max(beginnings[at], stop - step) for at, stop in stops.items()}
        letters = chain(found, _letters_between(settings, starts, stops, passed_over))
        found = heapq.nlargest(limit, letters, key=lambda letter: (letter.arrival, letter.offset))
        stops, step = starts, 10 * step
    return found


def group_dead_letters(settings: Settings) -> list[Group]:
    """Largest first."""
    arrivals: dict[tuple[str, str], list[int]] = defaultdict(list)
    latest: dict[tuple[str, str], DeadLetter] = {}
    cluster, retried = _cluster_and_retried(settings)
    for letter in _letters_between(settings, *_extent(settings, cluster), retried):
        arrivals[letter.reason, letter.topic].append(letter.arrival)
        latest[letter.reason, letter.topic] = letter
    excerpts = Excerpts(settings)
    groups = [
        Group(
            *key,
            len(each),
            format_time(min(each)),
            format_time(max(each)),
            latest[key].address,
            excerpts.of(key[1], latest[key].original),
        )
        for key, each in arrivals.items()
    ]
    return sorted(groups, key=lambda group: -group.count)


def _cluster_and_retried(settings: Settings) -> tuple[Cluster, set[Origin]]:
    with closing(Store(settings)) as store:
        return open_cluster(settings, read_installation(store)), read_retried(store)


def _extent(settings: Settings, cluster: Cluster) -> tuple[_Offsets, _Offsets]:
    partitions = partitions_of(cluster.topics([settings.topic.dead_letters]))
    return cluster.beginnings(partitions), cluster.ends(partitions)


def _letters_between(
    settings: Settings, starts: _Offsets, stops: _Offsets, passed_over: set[Origin]
) -> Iterator[DeadLetter]:
    """Adds each to `passed_over`, since a letter may have been written twice."""
    for record in scan(settings, starts, stops):
        if (letter := DeadLetter.from_record(record)) and letter.origin not in passed_over:
            passed_over.add(letter.origin)
            yield letter
