"""`init`: creates what is missing, checks both servers, and fixes where counting starts."""

import time
from contextlib import closing
from itertools import combinations
from typing import Literal, NamedTuple

import msgspec

from stream_bandit import limits
from stream_bandit.consumer.unit_key import share_unit_key
from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.join.log_position import LogPosition
from stream_bandit.join.partition import JoinState
from stream_bandit.kafka.cluster import (
    Cluster,
    EmbeddedCluster,
    Partition,
    Topic,
    open_cluster,
    partitions_of,
)
from stream_bandit.kafka.registry import make_decoders
from stream_bandit.operations import topics
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import Installation, Stream, check_server, find_installation
from stream_bandit.store.joins import write_installation
from stream_bandit.store.versioned import new_version
from stream_bandit.times import format_duration, parse_duration, parse_time

Start = Literal["earliest", "latest"] | int


class Prepared(NamedTuple):
    topics: dict[str, Topic]
    shuffle_retention: int | None
    notes: list[str]

    def sources(self, settings: Settings) -> dict[str, Topic]:
        return {name: self.topics[name] for name in settings.all_source_topics if name in self.topics}


def parse_start(start: str | None) -> Start | None:
    if start is None or start == "earliest" or start == "latest":
        return start  # type: ignore[return-value]
    try:
        return parse_time(start)
    except ValueError as error:
        raise InvalidInput(f"--start: use earliest or latest, or else {error}") from None


def parse_longest_window(text: str) -> int:
    try:
        window = parse_duration(text)
    except ValueError as error:
        raise InvalidInput(f"--longest-window: {error}") from None
    if not 0 < window <= limits.WINDOW:
        raise InvalidInput(f"--longest-window: must be above 0 and at most {format_duration(limits.WINDOW)}")
    return window


def install(
    settings: Settings,
    start: str | None = None,
    embedded: bool = False,
    partitions: int = topics.DEFAULT_PARTITIONS,
    longest_window: int | None = None,
) -> list[str]:
    """Safe to repeat. Returns what it did, and any warnings."""
    where = parse_start(start)
    make_decoders(settings)
    with closing(Store(settings)) as store:
        notes = check_server(store)
        previous = find_installation(store)
        cluster = (
            open_cluster(settings, previous)
            if previous
            else (EmbeddedCluster if embedded else Cluster)(settings)
        )
        if where is None:
            # Before any topic is created, since the next try may ask for other partitions.
            unknown = set(settings.source_topics) - set(previous.streams if previous else ())
            start_streams(cluster, cluster.topics(unknown) if unknown else {}, None)
        prepared = prepare_topics(settings, cluster, partitions, longest_window)
        shuffle = {settings.topic.shuffle: prepared.topics[settings.topic.shuffle]}

        if previous is None:
            ends = cluster.ends(partitions_of(shuffle))
            if ends != cluster.beginnings(ends):
                raise BanditError(
                    f"topic {settings.topic.shuffle} was used by a namespace that Redis at {store.address} does not "
                    "have. If Redis was wiped, run `stream-bandit rebuild`; to start afresh, delete that topic"
                )
            installation, joins = new_installation(settings, prepared, embedded), joins_from(ends)
        else:
            installation = msgspec.structs.replace(previous, shuffle_retention=prepared.shuffle_retention)
            joins = {}

        installation.check_remember(settings.remember)
        sources = prepared.sources(settings)
        new = {name: topic for name, topic in sources.items() if name not in installation.streams}
        installation.streams = installation.streams | start_streams(cluster, new, where)
        if start and not new:
            notes.append("--start was not used: counting has begun, and goes on from where it is")
        if partitions not in (topics.DEFAULT_PARTITIONS, fixed := installation.shuffle_partitions):
            notes.append(
                f"--partitions changes no topic that exists: counting is spread over {fixed}, for good"
            )
        if not write_installation(store, installation, previous, joins):
            raise BanditError("another `init` ran at the same time; run it again")
        notes += share_unit_key(settings, store)
    return [*prepared.notes, *notes]


def prepare_topics(
    settings: Settings,
    cluster: Cluster,
    partitions: int = topics.DEFAULT_PARTITIONS,
    longest_window: int | None = None,
) -> Prepared:
    plans = topics.plan_topics(settings, partitions, longest_window or topics.DEFAULT_LONGEST_WINDOW)
    # An account whose topics and rights were given to it for an earlier release can do all else.
    optional = {
        settings.topic.conversions: "only conversions need",
        settings.topic.history: "`rebuild` needs for history",
    }
    names = [name for name in optional if name not in settings.source_topics]
    refusals: list[BanditError] = []
    for left_out in (some for count in range(len(names) + 1) for some in combinations(names, count)):
        try:
            prepared = _prepare(
                settings, cluster, [one for one in plans if one.name not in left_out], longest_window
            )
        except Unavailable:
            raise
        except BanditError as refusal:
            refusals.append(refusal)
        else:
            prepared.notes.extend(
                f"topic {name} is not set up, which {optional[name]}: {refusals[0]}" for name in left_out
            )
            return prepared
    raise refusals[-1]


def _prepare(
    settings: Settings, cluster: Cluster, plans: list[topics.TopicPlan], longest_window: int | None
) -> Prepared:
    names = [plan.name for plan in plans]
    found = cluster.topics(names)
    if cluster.creates_topics:
        return Prepared(found, None, [])
    missing = [plan for plan in plans if plan.name not in found]
    notes = [f"created topic {plan.name}" for plan in missing]
    if missing:
        notes += topics.create_topics(settings, cluster, missing)
        found = _wait_for_topics(settings, cluster, names)
    configs = topics.read_configs(settings, cluster, names)
    notes += topics.check_configs(settings, configs) + topics.check_replicas(settings, cluster)

    shuffle = plans[names.index(settings.topic.shuffle)]
    retention = int(configs[shuffle.name].get("retention.ms", -1))
    if longest_window and 0 <= retention < int(shuffle.config["retention.ms"]):
        topics.set_retention(settings, cluster, shuffle)
        retention = int(shuffle.config["retention.ms"])
        notes.append(f"set retention.ms={retention} on topic {shuffle.name}")
    return Prepared(found, retention if retention >= 0 else None, notes)


def new_installation(settings: Settings, prepared: Prepared, embedded: bool = False) -> Installation:
    shuffle = prepared.topics[settings.topic.shuffle]
    return Installation(
        new_version(), shuffle.partitions, shuffle.id, prepared.shuffle_retention, {}, embedded
    )


def joins_from(offsets: dict[Partition, int], begins_anywhere: bool = False) -> dict[int, JoinState]:
    return {
        at.number: JoinState(LogPosition(offset, begins_anywhere=begins_anywhere))
        for at, offset in offsets.items()
    }


def start_streams(cluster: Cluster, new: dict[str, Topic], start: Start | None) -> dict[str, Stream]:
    partitions = partitions_of(new)
    if isinstance(start, int):
        offsets = cluster.offsets_at(partitions, start)
    else:
        offsets = cluster.ends(partitions) if start == "latest" else cluster.beginnings(partitions)
    if start is None:
        holding = sorted({at.topic for at, end in cluster.ends(partitions).items() if end > offsets[at]})
        if holding:
            raise InvalidInput(
                f"--start: there are events in {', '.join(holding)} already; "
                "say where counting begins, with earliest, latest or a time"
            )
    return {
        name: Stream(
            f"{name}/{topic.id}", topic.id, {at.number: offsets[at] for at in partitions if at.topic == name}
        )
        for name, topic in new.items()
    }


def _wait_for_topics(settings: Settings, cluster: Cluster, names: list[str]) -> dict[str, Topic]:
    """A topic is created a moment before every broker knows it and its partitions have leaders."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        found = cluster.topics(names)
        partitions = partitions_of(found)
        if len(found) == len(names) and len(cluster.ask_ends(partitions).answered()) == len(partitions):
            return found
        time.sleep(0.05)
    raise Unavailable(f"Kafka at {settings.kafka_bootstrap} is unavailable: the new topics have no leaders")
