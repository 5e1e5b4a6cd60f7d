"""`rebuild`: sets up a wiped Redis from what Kafka still holds. Consumers then count it all again."""

from contextlib import closing

from stream_bandit.errors import BanditError
from stream_bandit.experiments.changes import with_fields
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.history import up_to
from stream_bandit.join.batch import Header
from stream_bandit.join.partition import JoinState
from stream_bandit.kafka.allocations import read_allocations
from stream_bandit.kafka.cluster import BLANK_TOPIC_ID, Cluster, Partition, partitions_of
from stream_bandit.kafka.history import read_histories
from stream_bandit.kafka.unit_key import read_published_key
from stream_bandit.models.posterior import Posterior
from stream_bandit.operations.apply import Change, local_author
from stream_bandit.operations.install import (
    joins_from,
    new_installation,
    parse_start,
    prepare_topics,
    start_streams,
)
from stream_bandit.operations.replay_records import recover_records
from stream_bandit.operations.replay_totals import recover_totals
from stream_bandit.operations.shuffle_log import ShuffleLog, first_times, whole_since
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import write_experiments
from stream_bandit.store.history import decode_entry, restore_history
from stream_bandit.store.installation import Installation, Stream, check_server, find_installation
from stream_bandit.store.joins import write_installation
from stream_bandit.store.notes import expect_joined
from stream_bandit.store.presence import server_time
from stream_bandit.store.published import write_posteriors
from stream_bandit.store.units import restore_unit_key
from stream_bandit.store.versioned import new_version
from stream_bandit.times import format_time


def rebuild(settings: Settings, start: str | None = None) -> list[str]:
    """Returns what was recovered and what could not be. With `start`, the source topics are read from there."""
    where = parse_start(start)
    with closing(Store(settings)) as store:
        cluster = Cluster(settings)
        _check_wiped(settings, store, cluster)
        prepared = prepare_topics(settings, cluster)
        sources = prepared.sources(settings)
        installation = new_installation(settings, prepared)
        installation.streams = start_streams(cluster, sources, "earliest" if where is None else where)

        # The shuffle topic gives the very counts that were lost, so it is used unless the sources reach further.
        log = ShuffleLog(settings, cluster, None, installation.shuffle_partitions)
        partitions = partitions_of(sources)
        shuffle_since = log.whole_since()
        sources_since = whole_since(settings, cluster.beginnings(partitions), cluster.ends(partitions))
        headers = log.last_headers() if where is None and shuffle_since <= sources_since else []
        if headers:
            joins, since, origin = _take_up(installation, log, headers), shuffle_since, settings.topic.shuffle
        else:
            joins, since, origin = joins_from(log.ends), sources_since, ", ".join(sources)

        experiments, posteriors, thawed = _recover_experiments(settings)
        resets = {one.definition.name: one.reset_at for one in experiments if one.reset_at}
        unrecorded = _recover_histories(
            settings, store, experiments, thawed, settings.topic.history in prepared.topics
        )
        thaws = {
            name: [thaw.entry(local_author("rebuild"), server_time(store))] for name, thaw in thawed.items()
        }
        write_experiments(store, experiments, {}, thaws)
        write_posteriors(store, posteriors)
        expect_joined(store, {at.number: end for at, end in log.ends.items()})
        # Once there is an installation, any process that finds no key makes one.
        if unit_key := read_published_key(settings):
            restore_unit_key(store, unit_key)
        write_installation(store, installation, None, joins)

        generations = {stored.definition.name: stored.generation for stored in experiments}
        sources_from = _first_arrival(settings, cluster, installation, settings.topic.impressions)
        shuffle_from = log.oldest_arrival() if headers else sources_from
        recover_records(settings, store, generations, resets, sources_from, shuffle_from)
        totals = recover_totals(settings, store, experiments)

    notes = [
        f"recovered {len(experiments)} experiments, as they were last published to {settings.topic.allocations}",
        f"consumers will now count the events in {origin} again; `stream-bandit status` shows the lag",
    ]
    if totals:
        notes.append(f"recovered {totals:,} impressions from the rows of totals in {settings.topic.replays}")
    notes += [
        f"not recovered: the posterior of {name!r}, which is therefore no longer frozen" for name in thawed
    ]
    if unrecorded:
        notes.append(f"not recovered: some or all of the history of {unrecorded:,} of the experiments")
    if not unit_key:
        notes.append(
            "not recovered: the key that hashes units, so no conversion is credited to an earlier click; restart "
            "programs that use `Decider` or `Publisher`"
        )
    if since:
        notes.append(
            f"not recovered: events that arrived before {format_time(since)}, which Kafka no longer has in full"
        )
    else:
        notes.append("Kafka still has every event")
    notes.append(
        "not recovered: changes to experiments that no consumer had seen, imported counts, and sticky units"
    )
    return notes


def _recover_experiments(
    settings: Settings,
) -> tuple[list[StoredExperiment], dict[str, Posterior], dict[str, Change]]:
    """Also their posteriors by generation, and the thawing of those that were frozen on one too large to publish."""
    experiments, posteriors, thawed = [], {}, {}
    for stored, posterior in read_allocations(settings):
        if posterior.fitted_at:
            posteriors[stored.generation] = posterior
        elif stored.definition.frozen and not stored.archived:
            # It would stay frozen on no counts at all.
            definition = with_fields(stored.definition, frozen=False)
            frozen, stored = (
                stored,
                stored.model_copy(update={"definition": definition, "version": new_version()}),
            )
            thawed[definition.name] = Change(frozen, stored)
        experiments.append(stored)
    return experiments, posteriors, thawed


def _recover_histories(
    settings: Settings,
    store: Store,
    experiments: list[StoredExperiment],
    thawed: dict[str, Change],
    has_topic: bool,
) -> int:
    """Returns how many do not reach the version that was recovered."""
    histories, short = read_histories(settings) if has_topic else {}, 0
    for stored in experiments:
        name = stored.definition.name
        published = (thawed[name].before if name in thawed else None) or stored
        blobs = histories.get(name, [])
        entries = up_to(list(map(decode_entry, blobs)), published.version)
        restore_history(store, name, blobs[: len(entries)])
        short += not entries or entries[-1].version != published.version
    return short


def _check_wiped(settings: Settings, store: Store, cluster: Cluster) -> None:
    check_server(store)
    if find_installation(store):
        raise BanditError(
            f"Redis at {store.address} still has namespace {store.namespace!r}: nothing to rebuild"
        )
    if not cluster.topics([settings.topic.shuffle, settings.topic.allocations]):
        raise BanditError(
            f"Kafka at {settings.kafka_bootstrap} has no namespace {store.namespace!r} either: check its name, "
            "or run `stream-bandit init` if it is new"
        )


def _first_arrival(settings: Settings, cluster: Cluster, installation: Installation, topic: str) -> int:
    """Of the messages that consumers will read from this source topic."""
    starts = {Partition(topic, number): start for number, start in installation.streams[topic].starts.items()}
    return min(first_times(settings, starts, cluster.ends(starts)).values())


def _take_up(
    installation: Installation, log: ShuffleLog, headers: list[tuple[Partition, Header]]
) -> dict[int, JoinState]:
    """Makes `installation` the one that wrote the shuffle topic last, and starts its joins from the beginning."""
    latest = [header for at, header in headers if at == headers[0][0]][-1]
    installation.id, installation.shuffle_partitions = latest.installation, latest.shuffle_partitions
    own = [(at, header) for at, header in headers if header.installation == latest.installation]
    installation.streams = {name: _as_routed(one, latest, own) for name, one in installation.streams.items()}
    used = {at: offset for at, offset in log.beginnings.items() if at.number < latest.shuffle_partitions}
    return joins_from(used, begins_anywhere=True)


def _as_routed(stream: Stream, latest: Header, headers: list[tuple[Partition, Header]]) -> Stream:
    """The stream under its old name, to go on from where every shuffle partition has it."""
    # A stream that began before its broker gave topics ids is named after the blank one.
    blank = stream.name.removesuffix(stream.topic_id) + BLANK_TOPIC_ID
    name = next((name for name in latest.streams if name.startswith((stream.name, blank))), stream.name)
    reached: dict[int, dict[Partition, int]] = {}
    for at, header in headers:
        for span in header.spans:
            if span.stream == name:
                stops = reached.setdefault(span.partition, {})
                stops[at] = max(stops.get(at, 0), span.stop)
    return Stream(
        name,
        stream.topic_id,
        stream.starts | {number: min(stops.values()) for number, stops in reached.items()},
    )
