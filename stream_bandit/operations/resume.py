"""`resume`: accepts that Kafka has lost something that consumers needed, and says where they go on."""

from contextlib import closing
from copy import deepcopy

from stream_bandit.consumer.sources import coverage_of, describe_missing
from stream_bandit.errors import BanditError
from stream_bandit.join.partition import JoinState
from stream_bandit.join.roster import Roster
from stream_bandit.join.rules import Tally
from stream_bandit.kafka.cluster import Cluster, Partition, Topic, partitions_of
from stream_bandit.operations.install import prepare_topics, start_streams
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import Installation, read_installation
from stream_bandit.store.joins import load_join, read_states, write_installation
from stream_bandit.store.notes import expect_joined


def resume(settings: Settings, dry_run: bool = False) -> list[str]:
    """Returns each loss, in words."""
    with closing(Store(settings)) as store:
        previous = read_installation(store)
        installation = deepcopy(previous)
        cluster = Cluster(settings, previous.embedded)
        names = [*settings.source_topics, settings.topic.shuffle]
        if not dry_run and len(cluster.topics(names)) < len(names):
            prepare_topics(settings, cluster, previous.shuffle_partitions)
        topics = cluster.topics(names)
        losses = [f"topic {name} was deleted" for name in names if name not in topics]
        states = list(read_states(store).values())
        for name in sorted(topics.keys() & installation.streams.keys()):
            losses += _resume_source(cluster, installation, states, name, topics[name])
        restarted: dict[int, JoinState] = {}
        if shuffle := topics.get(settings.topic.shuffle):
            losses += _resume_joins(store, cluster, installation, settings.topic.shuffle, shuffle, restarted)
        if losses and not dry_run:
            if restarted:
                expect_joined(store, dict.fromkeys(restarted, 0))
            if not write_installation(store, installation, previous, restarted):
                raise BanditError("the namespace changed meanwhile; run `resume` again")
    return losses


def _resume_source(
    cluster: Cluster, installation: Installation, states: list[JoinState], name: str, topic: Topic
) -> list[str]:
    stream = installation.streams[name]
    if topic.id != stream.topic_id:
        installation.streams |= start_streams(cluster, {name: topic}, "earliest")
        return [
            f"topic {name} was created again: the old one's unread messages are lost, and the new one is read whole"
        ]
    partitions = partitions_of({name: topic})
    beginnings, ends = cluster.beginnings(partitions), cluster.ends(partitions)
    wanted = {at: coverage_of(states, installation, at).offset for at in partitions}
    available = {at: min(max(offset, beginnings[at]), ends[at]) for at, offset in wanted.items()}
    lost = [at for at in partitions if available[at] != wanted[at]]
    if any(wanted[at] > ends[at] for at in lost):
        # Offsets will be used again, for other messages, so the joins must take them for another stream's.
        stream.name += "+"
        stream.starts = {at.number: offset for at, offset in available.items()}
    stream.starts |= {at.number: available[at] for at in lost}
    return [describe_missing(at, wanted[at], beginnings[at], ends[at]) for at in lost]


def _resume_joins(
    store: Store,
    cluster: Cluster,
    installation: Installation,
    name: str,
    topic: Topic,
    restarted: dict[int, JoinState],
) -> list[str]:
    if topic.partitions < installation.shuffle_partitions:
        raise BanditError(f"topic {name} needs {installation.shuffle_partitions} partitions")
    is_new, installation.shuffle_topic_id = topic.id != installation.shuffle_topic_id, topic.id
    partitions = [Partition(name, number) for number in range(installation.shuffle_partitions)]
    beginnings, ends = cluster.beginnings(partitions), cluster.ends(partitions)
    for at in partitions:
        _, state, pages = load_join(store, at.number)
        position = state.position
        needed = (Roster(pages).start() or position).offset
        if is_new or needed < beginnings[at] or position.offset > ends[at]:
            position.offset = (
                beginnings[at] if is_new else min(max(position.offset, beginnings[at]), ends[at])
            )
            position.retry_offset = min(position.retry_offset, position.offset - 1)
            state.tallies[Tally.unmatched_clicks] += state.tallies[Tally.waiting_clicks]
            state.tallies[Tally.waiting_clicks] = 0
            restarted[at.number] = state
    if not restarted:
        return []
    return [
        f"topic {name} has lost rows in {len(restarted)} partitions. Counts are kept and uncounted events are routed "
        "again, but those partitions' open impressions are forgotten: their clicks will be unmatched"
    ]
