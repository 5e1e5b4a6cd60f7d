"""`status`: lag, tallies, consumers, and what is wrong now. No problem may rest on a lifetime tally."""

from collections.abc import Callable, Iterator

import msgspec

from stream_bandit import times
from stream_bandit.consumer.losses import DataLost, check_topics, describe_trimmed
from stream_bandit.consumer.sources import Coverage, coverage_of
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.kafka.cluster import Cluster, Partition, Topic, open_cluster, partitions_of
from stream_bandit.operations.setup_problems import setup_problems
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.crowding import read_crowded
from stream_bandit.store.experiments import read_experiments
from stream_bandit.store.installation import check_server, conversions_not_set_up, read_installation
from stream_bandit.store.joins import read_states
from stream_bandit.store.notes import read_expected
from stream_bandit.store.presence import Presence, read_consumers, server_time
from stream_bandit.store.samples import Sample, read_samples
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
        cluster = self._cluster = self._cluster or open_cluster(settings, installation)
        names = installation.source_topics(settings)
        topics = cluster.topics([*names, settings.topic.shuffle, settings.topic.dead_letters])
        problems = [
            *_refusal(lambda: check_server(self._store)),
            *_refusal(lambda: check_topics(installation, names, settings.topic.shuffle, topics)),
        ]

        # The ends are read before the counts, so that nothing can slip between the two.
        partitions = partitions_of({name: topics[name] for name in names if name in topics})
        ends, beginnings = cluster.ends(partitions), cluster.beginnings(partitions)
        by_partition, expected = read_states(self._store), read_expected(self._store)
        states = by_partition.values()
        unjoined = sum(max(expected.get(at, 0) - one.position.offset, 0) for at, one in by_partition.items())
        # What was counted ahead of a restore may yet be put right.
        unjoined += sum(one.position.offset - one.split.offset for one in states if one.split)
        covered = {
            at: coverage_of(states, installation, at)
            if at.topic in installation.streams
            and topics[at.topic].has_id(installation.streams[at.topic].topic_id)
            else Coverage(beginnings[at], 0, False)
            for at in partitions
        }
        sources = [
            SourceStatus(*at, max(ends[at] - one.offset, 0), one.progress) for at, one in covered.items()
        ]
        latest = Sample.of(states, server_time(self._store))
        status = Status(
            lag=sum(source.lag for source in sources) + unjoined,
            events=latest.events,
            consumers=read_consumers(self._store),
            sources=sources,
            progress=latest.progress,
            problems=problems,
        )
        problems += (
            str(DataLost(describe_trimmed(at, one.offset, beginnings[at])))
            for at, one in covered.items()
            if one.offset < beginnings[at]
        )
        now, samples = times.now(), [*read_samples(self._store, latest.time), latest]
        problems += [
            *setup_problems(self._store, status.consumers, states, samples),
            *lag_problems(status, samples, now),
            *click_problems(samples),
            *self._dead_letters(cluster, topics, samples),
            *self._silent_clicks(cluster, ends, now),
            *self._crowding(now),
            *self._missing_conversions(names),
        ]
        return status

    def close(self) -> None:
        self._store.close()

    def _missing_conversions(self, sources: list[str]) -> Iterator[str]:
        if self._settings.topic.conversions not in sources and any(
            one.definition.conversions and not one.archived for one in read_experiments(self._store).values()
        ):
            yield conversions_not_set_up(self._settings)

    def _crowding(self, now: int) -> Iterator[str]:
        crowded = read_crowded(self._store, now)
        names = [quotas[0].experiment for quotas in crowded.values()]
        for name, stored in read_experiments(self._store, names).items():
            for quota in crowded.get(stored.generation, ()):
                yield f"experiment {name!r}: {quota.warning}"

    def _dead_letters(
        self, cluster: Cluster, topics: dict[str, Topic], samples: list[Sample]
    ) -> Iterator[str]:
        # A retry lowers the tally, so the rise is from its lowest point.
        tallies, name = (
            [sample.events["dead_letters"] for sample in samples],
            self._settings.topic.dead_letters,
        )
        if not (new := tallies[-1] - min(tallies)) or name not in topics:
            return
        partitions = partitions_of({name: topics[name]})
        kept = sum(cluster.ends(partitions).values()) - sum(cluster.beginnings(partitions).values())
        if count := min(new, kept):
            messages = "1 message" if count == 1 else f"{count:,} messages"
            yield f"{messages} could not be used in the last hour: see `stream-bandit dead-letters list`"

    def _silent_clicks(self, cluster: Cluster, ends: dict[Partition, int], now: int) -> Iterator[str]:
        recent = {
            at: ends[at] - offset for at, offset in cluster.offsets_at(list(ends), now - _SILENT).items()
        }
        click_topics = {at.topic for at in ends if self._settings.holds_clicks(at.topic)}
        clicks = sum(max(count, 0) for at, count in recent.items() if at.topic in click_topics)
        others = {*click_topics, self._settings.topic.conversions}
        impressions = sum(count for at, count in recent.items() if at.topic not in others)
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


def lag_problems(status: Status, samples: list[Sample], now: int) -> Iterator[str]:
    """The last of `samples` is the present."""
    behind = [source for source in status.sources if source.lag and 0 < source.progress < now - _BEHIND]
    if not (behind and status.consumers):
        return
    slowest, latest = min(behind, key=lambda source: source.progress), samples[-1]
    at, age = Partition(slowest.topic, slowest.partition), f"{(now - slowest.progress) // SECOND:,} s"
    all_behind = f"counts are {age} and {status.lag:,} messages behind"
    if any(one.seen_at - one.steady_since < _BEHIND for one in status.consumers):
        yield f"{all_behind}, while consumers take up their partitions: if that lasts, see if they keep restarting"
    elif any(0 < one.progress == latest.progress and one.time <= latest.time - _BEHIND for one in samples):
        yield (
            f"{at} is stuck {age} behind, with {slowest.lag:,} messages: "
            "look for a transaction left open, or a partition without a leader"
        )
    elif len(behind) > sum(source.progress > 0 for source in status.sources) // 4:
        yield f"{all_behind}: if that does not shrink, run more consumers"
    else:
        yield (
            f"{at} is {age} behind, with {slowest.lag:,} messages: "
            "if that does not shrink, look for a hot partition or a transaction left open"
        )


def click_problems(samples: list[Sample]) -> Iterator[str]:
    rise = {name: count - samples[0].events.get(name, 0) for name, count in samples[-1].events.items()}
    orphans = rise["waiting_clicks"] + rise["unmatched_clicks"]
    clicks = rise["clicks"] + rise["late_clicks"] + max(orphans, 0)
    # Clicks are given up on in steps, long after they came, and a waiting one may yet be matched. So either count
    # alone can be high while all is well.
    unmatched = min(orphans, rise["unmatched_clicks"])
    for count, advice in (
        (unmatched, "found no impression in the last hour: check that both carry the same impression_id"),
        (
            rise["late_clicks"],
            "came after the window in the last hour: check the window, and the producers' clocks",
        ),
    ):
        if clicks >= _ENOUGH and count > _HIGH_SHARE * clicks:
            yield f"{count / clicks:.0%} of clicks {advice}"
