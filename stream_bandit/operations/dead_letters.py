"""Reads the dead-letter topic."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

import msgspec

from stream_bandit.kafka.cluster import Cluster, partitions_of
from stream_bandit.kafka.dead_letters import DeadLetter
from stream_bandit.kafka.reader import scan
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import read_installation
from stream_bandit.store.notes import Origin, read_retried
from stream_bandit.times import format_time


class Group(msgspec.Struct):
    reason: str
    topic: str
    count: int
    first: str
    last: str
    example_origin: str
    example: str


def read_letters(settings: Settings, cluster: Cluster, newest: int | None = None) -> Iterator[DeadLetter]:
    """Each letter once, oldest first; with `newest`, only that many records of each partition."""
    partitions = partitions_of(cluster.topics([settings.topic.dead_letters]))
    starts, stops = cluster.beginnings(partitions), cluster.ends(partitions)
    if newest is not None:
        starts = {at: max(start, stops[at] - newest) for at, start in starts.items()}
    seen: set[Origin] = set()
    for record in scan(settings, starts, stops):
        if (letter := DeadLetter.from_record(record)) and letter.origin not in seen:
            seen.add(letter.origin)
            yield letter


def recent_dead_letters(settings: Settings, limit: int) -> list[DeadLetter]:
    """Newest first."""
    return sorted(_outstanding(settings, limit), key=lambda letter: letter.arrival, reverse=True)[:limit]


def group_dead_letters(settings: Settings) -> list[Group]:
    """Largest first."""
    arrivals: dict[tuple[str, str], list[int]] = defaultdict(list)
    latest: dict[tuple[str, str], DeadLetter] = {}
    for letter in _outstanding(settings, None):
        arrivals[letter.reason, letter.topic].append(letter.arrival)
        latest[letter.reason, letter.topic] = letter
    groups = [
        Group(
            *key,
            len(each),
            format_time(min(each)),
            format_time(max(each)),
            latest[key].key,
            latest[key].excerpt,
        )
        for key, each in arrivals.items()
    ]
    return sorted(groups, key=lambda group: -group.count)


def _outstanding(settings: Settings, newest: int | None) -> Iterator[DeadLetter]:
    with closing(Store(settings)) as store:
        embedded, retried = read_installation(store).embedded, read_retried(store)
    letters = read_letters(settings, Cluster(settings, embedded), newest)
    return (letter for letter in letters if letter.origin not in retried)
