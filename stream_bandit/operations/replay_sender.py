"""Sends a replay's chunks so that a later run can tell which rows Kafka holds.

A chunk of impressions goes to one partition, whose end offset is recorded first. A later run reads on from that
offset. The chunk's clicks go just ahead of it: a click sent again finds no second impression, whereas one still owed
to an impression that the join has forgotten could never be credited.
"""

import itertools

import polars as pl
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from stream_bandit import times
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.kafka.cluster import Cluster, Partition
from stream_bandit.kafka.reader import scan
from stream_bandit.kafka.writer import Writer
from stream_bandit.logfiles.events import key_prefix
from stream_bandit.operations.replay_records import CHUNK_SPAN, write_record
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.replays import Replay, Unconfirmed
from stream_bandit.times import SECOND

_CHUNK_DEADLINE = 30 * SECOND


class Sender:
    def __init__(self, settings: Settings, store: Store, cluster: Cluster) -> None:
        self._settings, self._store, self._cluster = settings, store, cluster
        topics = cluster.topics([settings.topic.impressions, settings.topic.clicks])
        if len(topics) < 2:
            raise BanditError("the impression and click topics are missing: run `stream-bandit init`")
        self._topic = topics[settings.topic.impressions]
        self._partitions = itertools.cycle(range(self._topic.partitions))
        self._writer = Writer(settings)

    def send(self, stored: StoredExperiment, record: Replay, messages: pl.DataFrame) -> None:
        """Saves `record` with the chunk unconfirmed, and leaves it confirmed in memory only."""
        at = Partition(self._settings.topic.impressions, next(self._partitions))
        stop_row, deadline = messages["row"][-1] + 1, times.now() + _CHUNK_DEADLINE
        record.unconfirmed = Unconfirmed(
            stop_row, at.topic, self._topic.id, at.number, self._cluster.ends([at])[at]
        )
        write_record(self._settings, self._store, self._writer, stored, record)
        # Each write ends with a flush, so Kafka has the record before any of the impressions.
        self._write(self._settings.topic.clicks, -1, messages.select("key", "click").drop_nulls(), deadline)
        self._write(*at, messages.select("key", "impression"), deadline)
        record.next_row, record.unconfirmed = stop_row, None

    def save(self, stored: StoredExperiment, record: Replay) -> None:
        write_record(self._settings, self._store, self._writer, stored, record)
        self._writer.flush(_CHUNK_DEADLINE / SECOND)

    def settle(self, stored: StoredExperiment, record: Replay, skip_unconfirmed: bool) -> None:
        """Moves `next_row` past the rows that a stopped run wrote and could not record."""
        if (chunk := record.unconfirmed) is None:
            return
        at = Partition(chunk.topic, chunk.partition)
        topic = self._cluster.topics([at.topic]).get(at.topic)
        if topic and topic.has_id(chunk.topic_id) and self._cluster.beginnings([at])[at] <= chunk.offset:
            record.next_row = max(record.next_row, self._last_row_held(record.name, at, chunk) + 1)
        elif skip_unconfirmed:
            record.next_row = chunk.stop_row
        else:
            raise BanditError(
                f"an earlier replay stopped within rows {max(record.next_row, 1):,} to {chunk.stop_row - 1:,}, and "
                f"{at} no longer shows how far it came; --skip-unconfirmed goes on after those rows"
            )
        record.unconfirmed = None
        self.save(stored, record)

    def close(self) -> None:
        self._writer.close()

    def _write(self, topic: str, partition: int, messages: pl.DataFrame, deadline: int) -> None:
        for part in messages.iter_slices(1000):
            if times.now() > deadline:
                raise Unavailable("the replay stalled; run it again, and it resumes")
            for key, value in part.rows():
                self._writer.send(topic, value, partition, key)
        self._writer.flush(max(deadline - times.now(), 0) / SECOND)

    def _last_row_held(self, name: str, at: Partition, chunk: Unconfirmed) -> int:
        """The writer leaves no gaps, so Kafka holds every row up to this one."""
        prefix, last_row, first_time = key_prefix(name).encode(), -1, 0
        for message in scan(self._settings, {at: chunk.offset}, self._cluster.ends([at])):
            if (key := message.key()) and key.startswith(prefix):
                last_row = max(last_row, int(key[len(prefix) :]))
            kind, time = message.timestamp()
            first_time = first_time or time
            # The search need not go on through days of live traffic.
            if kind == TIMESTAMP_LOG_APPEND_TIME and time > first_time + CHUNK_SPAN:
                break
        return last_row
