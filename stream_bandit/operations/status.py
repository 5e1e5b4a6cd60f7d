"""`status`: lag, tallies, consumers, and what is wrong."""

from collections.abc import Callable, Iterator

import msgspec

from stream_bandit import times
from stream_bandit.consumer.sources import Coverage, DataLost, check_topics, coverage_of, describe_missing
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.join.rules import Tally
from stream_bandit.kafka.cluster import Cluster, Partition, partitions_of
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.crowding import read_crowded
from stream_bandit.store.experiments import read_experiments
from stream_bandit.store.installation import check_server, read_installation
from stream_bandit.store.joins import read_states
from stream_bandit.store.notes import read_expected
from stream_bandit.store.presence import Presence, read_consumers
from stream_bandit.times import MINUTE, SECOND

_BEHIND = MINUTE
_SILENT = 15 * MINUTE
_HIGH_SHARE = 0.05
# Fewer events than this say too little to warn about.
_ENOUGH = 100


class SourceStatus(msgspec.Struct):
    topic: str
    partition: int
    lag: int
    # All that arrived before this time is counted; 0 until the partition has been heard from.
    progress: int


class Status(msgspec.Struct):
    lag: int
    events: dict[str, int]
    consumers: list[Presence]
    sources: list[SourceStatus]
    progress: int
    problems: list[str]


class StatusReader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = Store(settings)
        self._cluster: Cluster | None = None

    def read(self) -> Status:
        """Lag 0 means that all that Kafka had acknowledged before the call is in the counts."""
        settings = self._settings
        installation = read_installation(self._store)
        cluster = self._cluster = self._cluster or Cluster(settings, installation.embedded)
        topics = cluster.topics([*settings.source_topics, settings.topic.shuffle])
        problems = [
            *_refusal(lambda: check_server(self._store)),
            *_refusal(
                lambda: check_topics(installation, settings.source_topics, settings.topic.shuffle, topics)
            ),
        ]

        # The ends are read before the counts, so that nothing can slip between the two.
        partitions = partitions_of({name: topics[name] for name in settings.source_topics if name in topics})
        ends, beginnings = cluster.ends(partitions), cluster.beginnings(partitions)
        expected, by_partition = read_expected(self._store), read_states(self._store)
        states = by_partition.values()
        unjoined = sum(max(expected.get(at, 0) - one.position.offset, 0) for at, one in by_partition.items())
        covered = {
            at: coverage_of(states, installation, at)
            if at.topic in installation.streams
            and installation.streams[at.topic].topic_id == topics[at.topic].id
            else Coverage(beginnings[at], 0, False)
            for at in partitions
        }
        sources = [
            SourceStatus(*at, max(ends[at] - one.offset, 0), one.progress) for at, one in covered.items()
        ]
        status = Status(
            lag=sum(source.lag for source in sources) + unjoined,
            events={tally.name: sum(state.tallies[tally] for state in states) for tally in Tally},
            consumers=read_consumers(self._store),
            sources=sources,
            progress=min(state.position.watermark for state in states),
            problems=problems,
        )
        problems += (
            str(DataLost(describe_missing(at, one.offset, beginnings[at], ends[at])))
            for at, one in covered.items()
            if one.offset < beginnings[at]
        )
        now = times.now()
        problems += [
            *problems_in(status, now),
            *self._silent_clicks(cluster, ends, now),
            *self._crowding(now),
        ]
        return status

    def close(self) -> None:
        self._store.close()

    def _crowding(self, now: int) -> Iterator[str]:
        crowded = read_crowded(self._store, now)
        names = [quotas[0].experiment for quotas in crowded.values()]
        for name, stored in read_experiments(self._store, names).items():
            for quota in crowded.get(stored.generation, ()):
                yield f"experiment {name!r}: {quota.warning}"

    def _silent_clicks(self, cluster: Cluster, ends: dict[Partition, int], now: int) -> Iterator[str]:
        if cluster.embedded:
            return
        recent = {
            at: ends[at] - offset for at, offset in cluster.offsets_at(list(ends), now - _SILENT).items()
        }
        click_topics = {at.topic for at in ends if self._settings.mappings_of(at.topic)[1]}
        clicks = sum(max(count, 0) for at, count in recent.items() if at.topic in click_topics)
        impressions = sum(count for at, count in recent.items() if at.topic not in click_topics)
        if not clicks and impressions >= 10 * _ENOUGH:
            yield (
                f"no clicks in {', '.join(sorted(click_topics))} for {_SILENT // MINUTE} minutes, "
                f"beside {impressions:,} impressions: check the click producers"
            )


def _refusal(check: Callable[[], object]) -> Iterator[str]:
    """What would stop a consumer is only a problem to show here."""
    try:
        check()
    except Unavailable:
        raise
    except BanditError as error:
        yield str(error)


def problems_in(status: Status, now: int) -> list[str]:
    return [*_lag_problems(status, now), *_tally_problems(status.events)]


def _lag_problems(status: Status, now: int) -> Iterator[str]:
    if not status.consumers:
        yield "no consumer is running: start `stream-bandit consume`"
        return
    behind = [source for source in status.sources if source.lag and 0 < source.progress < now - _BEHIND]
    if not behind:
        return
    slowest = min(behind, key=lambda source: source.progress)
    age = f"{(now - slowest.progress) // SECOND:,} s"
    if len(behind) > sum(source.progress > 0 for source in status.sources) // 4:
        yield f"counts are {age} and {status.lag:,} messages behind: if that does not shrink, run more consumers"
    else:
        yield (
            f"{Partition(slowest.topic, slowest.partition)} is stuck {age} behind, with {slowest.lag:,} messages: "
            "look for a transaction left open, a partition without a leader, or one hot partition"
        )


def _tally_problems(events: dict[str, int]) -> Iterator[str]:
    settled = events["clicks"] + events["late_clicks"] + events["unmatched_clicks"]
    advice = {
        "unmatched_clicks": "of clicks found no impression: check that both carry the same impression_id",
        "late_clicks": "of clicks came after the window: check the window, and the producers' clocks",
    }
    for tally, text in advice.items():
        if settled >= _ENOUGH and events[tally] > _HIGH_SHARE * settled:
            yield f"{events[tally] / settled:.0%} {text}"
    if events["dead_letters"]:
        yield f"{events['dead_letters']:,} messages could not be used: see `stream-bandit dead-letters list`"
