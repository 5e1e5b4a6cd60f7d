"""`replay`: sends a log through Kafka once, however often it is stopped and started.

A chunk of impressions goes to one partition, whose end offset is recorded first. A later run reads on from that
offset to see which rows Kafka holds. The chunk's clicks go just ahead of it: a click sent again finds no second
impression, whereas one still owed to an impression that the join has forgotten could never be credited.
"""

import itertools
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

import polars as pl
import xxhash
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from stream_bandit import limits, times
from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.events.mapping import EventMapping
from stream_bandit.experiments.changes import UnknownExperiment
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.kafka.cluster import Cluster, Partition
from stream_bandit.kafka.reader import scan
from stream_bandit.kafka.writer import Writer
from stream_bandit.logfiles.cleaning import CONTEXT
from stream_bandit.logfiles.events import key_prefix, messages_of
from stream_bandit.logfiles.log import Log
from stream_bandit.logfiles.survey import Survey, digests_of, survey
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from stream_bandit.store.replays import Replay, Unconfirmed, read_replays, write_replay
from stream_bandit.times import MINUTE, SECOND

CHUNK_ROWS = 10_000
_CHUNK_DEADLINE = 30 * SECOND
# A chunk is written within its deadline or not at all, so a search need not go through days of live traffic.
_SEARCH_SPAN = 10 * MINUTE


@dataclass
class Outcome:
    impressions: int = 0
    clicks: int = 0
    # Rows that an earlier run sent.
    sent_before: int = 0
    notes: list[str] = field(default_factory=list)


def replay(
    settings: Settings,
    log: Log,
    experiment: str | None,
    skip_unconfirmed: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Outcome:
    """Checks the whole log before it sends any of it. Returns once Kafka has every row."""
    with closing(Store(settings)) as store:
        cluster = Cluster(settings, read_installation(store).embedded)
        _check_topics(settings)
        names = [experiment] if experiment else survey(log, None).arms
        targets = {name: _target(store, name) for name in names}
        log = _with_context(log, [stored.definition for stored in targets.values()])
        contents = survey(log, experiment)
        outcome = Outcome(notes=[note for stored in targets.values() for note in _notes(stored, contents)])
        if log.repeated_ids:
            outcome.notes.append(f"{log.repeated_ids:,} rows repeat an earlier row's id, and are left out")
        records = _records(store, log, targets)
        with closing(Writer(settings)) as writer:
            sender = _Sender(settings, store, cluster, writer)
            for record in records.values():
                sender.settle(record, skip_unconfirmed)
            for name, rows in contents.blocks(log):
                record, generation = records[name], targets[name].generation
                unsent = rows.filter(pl.col("row") >= record.next_row)
                outcome.sent_before += len(rows) - len(unsent)
                for chunk in unsent.iter_slices(CHUNK_ROWS):
                    sender.send(generation, record, messages_of(chunk, name, record.name))
                    outcome.impressions += len(chunk)
                    outcome.clicks += int(chunk["click"].sum())
                    on_progress(outcome.sent_before + outcome.impressions, contents.rows)
                write_replay(store, generation, record)
    return outcome


def _check_topics(settings: Settings) -> None:
    readers = (
        settings.mappings_of(settings.topic.impressions)[0],
        settings.mappings_of(settings.topic.clicks)[1],
    )
    for kind, mapping in zip(("impressions", "clicks"), readers, strict=True):
        if not (isinstance(mapping, EventMapping) and mapping.is_plain):
            raise InvalidInput(
                f"{kind}: replay writes plain events to {getattr(settings.topic, kind)}, which the config file "
                f"maps in another way; list your own topics under `{kind}.topics`"
            )


def _target(store: Store, name: str) -> StoredExperiment:
    stored = read_experiment(store, name)
    if stored is None or stored.archived:
        raise BanditError(f"{UnknownExperiment(name)}; create it with `stream-bandit apply` first")
    if stored.definition.reward not in ("click", "count"):
        raise InvalidInput(f"{name!r} has `reward: {stored.definition.reward}`, and a log holds only clicks")
    return stored


def _with_context(log: Log, experiments: list[Experiment]) -> Log:
    """Reads the context fields that the experiments use, unless told which, and as numbers where they must be."""
    used = dict.fromkeys(name for one in experiments for name in (*one.segment_by, *one.features))
    numeric = {name for one in experiments for name, kind in one.features.items() if kind == "numeric"}
    for one in experiments:
        if mixed := [
            name
            for name in (*one.segment_by, *one.features)
            if name in numeric and one.features.get(name) != "numeric"
        ]:
            raise InvalidInput(
                f"--experiment: {mixed[0]!r} is numeric in only some experiments; replay one at a time"
            )
    return replace(
        log, context=log.context or tuple(filter(log.has_column, used)), numeric=frozenset(numeric)
    )


def _notes(stored: StoredExperiment, contents: Survey) -> list[str]:
    experiment, notes = stored.definition, []
    unlisted = sorted(contents.arms[experiment.name] - experiment.arms_by_name.keys())
    if unlisted and not experiment.auto_arms:
        if len(unlisted) > limits.UNLISTED_ARMS:
            raise InvalidInput(f"--arm-column: {len(unlisted):,} arms are not listed in {experiment.name!r}")
        some = ", ".join(map(repr, unlisted[:5]))
        notes.append(f"{experiment.name!r} does not list {len(unlisted)} of the log's arms, such as {some}")
    if missing := [
        name
        for name in (*experiment.segment_by, *experiment.features)
        if CONTEXT + name not in contents.fields
    ]:
        notes.append(
            f"{experiment.name!r} uses the context field {missing[0]!r}, which is not read from the log"
        )
    return notes


def _records(store: Store, log: Log, targets: dict[str, StoredExperiment]) -> dict[str, Replay]:
    """Each experiment's record of this log, or of the shorter log that it grew from, or else a new one."""
    known = {name: read_replays(store, stored.generation) for name, stored in targets.items()}
    digests = digests_of(log.path, {size for each in known.values() for one in each for size in one.digests})
    size, records = max(digests), {}
    for name, stored in targets.items():
        new_name = xxhash.xxh3_64_hexdigest(f"{stored.generation}{digests[size]}".encode())
        record = next(
            (one for one in known[name] if one.digests.items() & digests.items()), Replay(new_name, {})
        )
        longest = max(record.digests, default=size)
        if record.digests and all(record.digests.get(at) != digests.get(at, "") for at in (size, longest)):
            raise BanditError(
                f"{log.path} begins with rows that {name!r} already has, and then differs from the log that was "
                "replayed; put its new rows in a file of their own"
            )
        record.digests[size] = digests[size]
        records[name] = record
    return records


class _Sender:
    def __init__(self, settings: Settings, store: Store, cluster: Cluster, writer: Writer) -> None:
        self._settings, self._store, self._cluster, self._writer = settings, store, cluster, writer
        topics = cluster.topics([settings.topic.impressions, settings.topic.clicks])
        if len(topics) < 2:
            raise BanditError("the impression and click topics are missing: run `stream-bandit init`")
        self._topic = topics[settings.topic.impressions]
        self._partitions = itertools.cycle(range(self._topic.partitions))

    def send(self, generation: str, record: Replay, messages: pl.DataFrame) -> None:
        """Stores `record` with the chunk unconfirmed, and leaves it confirmed in memory only."""
        at = Partition(self._settings.topic.impressions, next(self._partitions))
        stop_row, deadline = messages["row"][-1] + 1, times.now() + _CHUNK_DEADLINE
        record.unconfirmed = Unconfirmed(
            stop_row, at.topic, self._topic.id, at.number, self._cluster.ends([at])[at]
        )
        write_replay(self._store, generation, record)
        self._write(self._settings.topic.clicks, -1, messages.select("key", "click").drop_nulls(), deadline)
        self._write(*at, messages.select("key", "impression"), deadline)
        record.next_row, record.unconfirmed = stop_row, None

    def _write(self, topic: str, partition: int, messages: pl.DataFrame, deadline: int) -> None:
        for part in messages.iter_slices(1000):
            if times.now() > deadline:
                raise Unavailable("the replay stalled; run it again, and it resumes")
            for key, value in part.rows():
                self._writer.send(topic, value, partition, key)
        self._writer.flush(max(deadline - times.now(), 0) / SECOND)

    def settle(self, record: Replay, skip_unconfirmed: bool) -> None:
        """Moves `next_row` past the rows that a stopped run wrote and could not record."""
        if (chunk := record.unconfirmed) is None:
            return
        at = Partition(chunk.topic, chunk.partition)
        topic = self._cluster.topics([at.topic]).get(at.topic)
        if topic and topic.id == chunk.topic_id and self._cluster.beginnings([at])[at] <= chunk.offset:
            record.next_row = max(record.next_row, self._last_row_held(record.name, at, chunk) + 1)
        elif skip_unconfirmed:
            record.next_row = chunk.stop_row
        else:
            raise BanditError(
                f"an earlier replay stopped within rows {max(record.next_row, 1):,} to {chunk.stop_row - 1:,}, and "
                f"{at} no longer shows how far it came; --skip-unconfirmed goes on after those rows"
            )
        record.unconfirmed = None

    def _last_row_held(self, name: str, at: Partition, chunk: Unconfirmed) -> int:
        """The writer leaves no gaps, so Kafka holds every row up to this one."""
        prefix, last_row, first_time = key_prefix(name).encode(), -1, 0
        for message in scan(self._settings, {at: chunk.offset}, self._cluster.ends([at])):
            if (key := message.key()) and key.startswith(prefix):
                last_row = max(last_row, int(key[len(prefix) :]))
            kind, time = message.timestamp()
            first_time = first_time or time
            if kind == TIMESTAMP_LOG_APPEND_TIME and time > first_time + _SEARCH_SPAN:
                break
        return last_row
