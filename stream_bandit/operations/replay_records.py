"""The records of replayed logs, kept twice.

Redis's copy decides between two runs of one log. Kafka's outlives a Redis that is wiped or loses writes, as the
replayed events do.
"""

from collections.abc import Mapping
from contextlib import closing

import msgspec
from msgspec.structs import replace

from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.kafka.compacted import read_compacted
from stream_bandit.kafka.writer import Writer
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.replays import Replay, decode_replay, read_replays, restore_replays, write_replay
from stream_bandit.times import MINUTE

# A chunk reaches Kafka within this time of its record, or not at all.
CHUNK_SPAN = 10 * MINUTE


class _Published(msgspec.Struct):
    experiment: str
    # Empty after a rebuild that counts the events for whichever experiment next takes the name.
    generation: str
    replay: msgspec.Raw


def read_records(
    settings: Settings, store: Store, experiments: Mapping[str, StoredExperiment]
) -> dict[str, list[Replay]]:
    """By experiment, the newer copy of each log's record."""
    known = {
        name: {one.name: one for one in read_replays(store, stored.generation) if not one.totals}
        for name, stored in experiments.items()
    }
    for _, published, replay in _read_published(settings):
        stored = experiments.get(published.experiment)
        if stored and not replay.totals and published.generation in (stored.generation, ""):
            in_redis = known[published.experiment].get(replay.name)
            if in_redis is None or in_redis.writes < replay.writes:
                version = in_redis.version if in_redis else ""
                known[published.experiment][replay.name] = replace(replay, version=version)
    return {name: list(records.values()) for name, records in known.items()}


def published_totals(settings: Settings) -> dict[str, list[Replay]]:
    """Kafka's records of totals, by generation."""
    found: dict[str, list[Replay]] = {}
    for _, published, replay in _read_published(settings):
        if replay.totals:
            found.setdefault(published.generation, []).append(replay)
    return found


def write_record(
    settings: Settings, store: Store, writer: Writer, stored: StoredExperiment, replay: Replay
) -> None:
    """Kafka has its copy once `writer` is flushed. Raises BanditError if another run has taken over."""
    write_replay(store, stored.generation, replay)
    publish_record(settings, writer, stored.definition.name, stored.generation, replay)


def recover_records(
    settings: Settings,
    store: Store,
    generations: Mapping[str, str],
    resets: Mapping[str, int],
    sources_from: int,
    shuffle_from: int,
) -> None:
    """After a rebuild, keeps the records of the logs whose events will be counted again, and forgets the rest.

    Events that arrived from `sources_from` on are read from the source topics, and so count for whichever
    generation has their experiment's name, unless they precede its time in `resets`. Earlier ones, from
    `shuffle_from` on, keep the generation that they had.
    """
    with closing(Writer(settings)) as writer:
        for written_at, published, replay in _read_published(settings):
            generation = generations.get(published.experiment, "")
            if replay.totals:
                # It holds its counts itself, so it lasts as long as its generation does.
                if published.generation != generation:
                    writer.send(settings.topic.replays, None, key=_key_of(published.generation, replay))
                continue
            last_arrival = written_at + CHUNK_SPAN * bool(replay.unconfirmed)
            if last_arrival >= max(sources_from, resets.get(published.experiment, 0)):
                publish_record(settings, writer, published.experiment, generation, replay)
            elif last_arrival < shuffle_from or published.generation not in (generation, ""):
                writer.send(settings.topic.replays, None, key=_key_of(generation, replay))
                continue
            if generation:
                restore_replays(store, generation, [replay])
        writer.flush()


def publish_record(
    settings: Settings, writer: Writer, experiment: str, generation: str, replay: Replay
) -> None:
    published = _Published(experiment, generation, msgspec.Raw(msgspec.json.encode(replay)))
    writer.send(settings.topic.replays, msgspec.json.encode(published), key=_key_of(generation, replay))


def _key_of(generation: str, replay: Replay) -> bytes:
    # `import` can give two experiments the same totals.
    return (f"{replay.name}:{generation}" if replay.totals else replay.name).encode()


def _read_published(settings: Settings) -> list[tuple[int, _Published, Replay]]:
    """With the time at which each was written."""
    entries = read_compacted(settings, settings.topic.replays)
    found = [(one.written_at, msgspec.json.decode(one.value, type=_Published)) for one in entries]
    return [(written_at, published, decode_replay(published.replay)) for written_at, published in found]
