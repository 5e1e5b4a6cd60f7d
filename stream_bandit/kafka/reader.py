"""Reads chosen partitions from chosen offsets."""

import logging
import time
from collections.abc import Iterator, Mapping
from itertools import filterfalse
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message, TopicPartition

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.kafka.clients import TIMEOUT_SECONDS, describe_error, make_consumer
from stream_bandit.kafka.cluster import Partition
from stream_bandit.settings import Settings

_log = logging.getLogger(__name__)


class OffsetGone(BanditError):
    def __init__(self, partition: Partition) -> None:
        super().__init__(f"{partition} no longer has the offset that was asked for")
        self.partition = partition


class Fetched(NamedTuple):
    messages: list[Any]
    # For each partition read to its end, the next offset. It passes the markers that transactions leave.
    ends: dict[Partition, int]
    # As much came as was asked for, so more may be waiting.
    is_full: bool


class PartitionReader:
    def __init__(self, settings: Settings, gather_bytes: int = 1) -> None:
        """Brokers hold back a fetch for a moment until it has `gather_bytes`, which saves both sides CPU."""
        self._settings = settings
        forced = {"enable.partition.eof": True, "fetch.min.bytes": gather_bytes}
        self._consumer = make_consumer(settings, "reader", forced)

    def open(self, offsets: Mapping[Partition, int]) -> None:
        """Messages fetched before a partition was last dropped are never returned."""
        if offsets:
            wanted = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
            self._consumer.incremental_assign(wanted)

    def drop(self, *partitions: Partition) -> None:
        if partitions:
            self._consumer.incremental_unassign([TopicPartition(*partition) for partition in partitions])

    def read(self, most: int, timeout_seconds: float) -> Fetched:
        """Blocks until there are `most` messages or the time is up. Raises OffsetGone."""
        messages = self._consumer.consume(most, timeout_seconds)
        ends: dict[Partition, int] = {}
        is_full = len(messages) == most
        if any(map(Message.error, messages)):
            for message in filter(Message.error, messages):
                self._handle(message, ends)
            messages = list(filterfalse(Message.error, messages))
        return Fetched(messages, ends, is_full)

    def close(self) -> None:
        self._consumer.close()

    def _handle(self, message: Any, ends: dict[Partition, int]) -> None:
        error, partition = message.error(), Partition(message.topic(), message.partition())
        if error.code() == KafkaError._PARTITION_EOF:
            ends[partition] = message.offset()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise OffsetGone(partition)
        elif error.code() in (KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED):
            # The client steps over a record batch that it cannot open, which must not pass unnoticed.
            raise BanditError(f"{partition} cannot be read at offset {message.offset()}: {error.str()}")
        elif isinstance(problem := describe_error(self._settings, error), Unavailable):
            _log.warning("%s", problem)
        else:
            raise problem


def scan(
    settings: Settings, starts: Mapping[Partition, int], stops: Mapping[Partition, int]
) -> Iterator[Any]:
    """The messages from each start up to its stop, in order within a partition. Raises Unavailable if it stalls."""
    remaining = {partition for partition, start in starts.items() if start < stops[partition]}
    if not remaining:
        return
    reader = PartitionReader(settings)
    try:
        reader.open({partition: starts[partition] for partition in remaining})
        heard_at = time.monotonic()
        while remaining:
            messages, ends, _ = reader.read(500, 0.02)
            reached = dict(ends)
            for message in messages:
                partition = Partition(message.topic(), message.partition())
                reached[partition] = max(reached.get(partition, 0), message.offset() + 1)
                if message.offset() < stops[partition]:
                    yield message
            done = {partition for partition in remaining if reached.get(partition, 0) >= stops[partition]}
            reader.drop(*done)
            remaining -= done
            if reached:
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > 4 * TIMEOUT_SECONDS:
                raise Unavailable(
                    f"Kafka at {settings.kafka_bootstrap} is unavailable: {min(remaining)} is silent"
                )
    finally:
        reader.close()
