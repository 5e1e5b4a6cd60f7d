"""Reads a compacted topic as a table."""

from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.kafka.clients import TIMEOUT_SECONDS, describe_error, kafka_errors, make_consumer
from stream_bandit.settings import Settings


class Record(NamedTuple):
    written_at: int
    value: bytes
    headers: dict[str, Any]


def read_compacted(settings: Settings, topic: str) -> list[Record]:
    """The newest entry of each key that is not deleted. Blocks until the whole topic is read."""
    return [entry for entry in read_entries(settings, topic).values() if entry.value]


def read_entries(settings: Settings, topic: str) -> dict[bytes | None, Record]:
    """The same by key, with those whose value is null or empty."""
    # The broker holds the fetch that finds the end for as long as it may wait.
    forced = {"enable.partition.eof": True, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 5}
    # By key and partition.
    last: dict[tuple[bytes | None, int | None], Record] = {}
    with kafka_errors(settings), closing(make_consumer(settings, "reader", forced)) as consumer:
        unread = set(consumer.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions)
        if not unread:
            raise BanditError(f"the topic {topic} does not exist; run `stream-bandit init`")
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        while unread:
            if (message := consumer.poll(2 * TIMEOUT_SECONDS)) is None:
                raise Unavailable(f"Kafka at {settings.kafka_bootstrap} did not deliver {topic}")
            if (error := message.error()) is None:
                last[message.key(), message.partition()] = Record(
                    message.timestamp()[1], message.value() or b"", dict(message.headers() or ())
                )
            elif error.code() == KafkaError._PARTITION_EOF:
                unread -= {message.partition()}
            else:
                raise describe_error(settings, error)
    # Added partitions move a key. Only then does time decide, since it may be by the writer's own clock.
    return {key: entry for (key, _), entry in sorted(last.items(), key=lambda item: item[1].written_at)}
