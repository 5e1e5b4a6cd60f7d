"""Kafka's copy of the key that hashes units. It outlives a wiped Redis, and serves `Publisher`, which has no Redis.

It is a header of one record in the replays topic. That record's value is empty: earlier releases pass over such a
record, and compaction keeps it, as it would not one with a null value.
"""

from confluent_kafka import KafkaError

from stream_bandit.errors import Unavailable
from stream_bandit.kafka.clients import (
    TIMEOUT_SECONDS,
    describe_error,
    kafka_errors,
    make_producer,
    without_idempotence,
)
from stream_bandit.kafka.compacted import read_entries
from stream_bandit.settings import Settings

RECORD_KEY, PARTITION, HEADER = b"unit-key", 0, "unit-key"


def read_published_key(settings: Settings) -> bytes | None:
    """Blocks until the whole topic is read."""
    entry = read_entries(settings, settings.topic.replays).get(RECORD_KEY)
    return entry.headers.get(HEADER) if entry else None


def publish_key(settings: Settings, key: bytes) -> None:
    """Blocks until Kafka has it."""
    producer = make_producer(settings, without_idempotence(settings) | {"linger.ms": 0})
    errors: list[KafkaError | None] = []
    with kafka_errors(settings):
        producer.produce(
            settings.topic.replays,
            b"",
            RECORD_KEY,
            partition=PARTITION,
            headers={HEADER: key},
            on_delivery=lambda error, _: errors.append(error),
        )
        if producer.flush(4 * TIMEOUT_SECONDS):
            raise Unavailable(f"Kafka at {settings.kafka_bootstrap} is not taking the unit key")
    if error := errors[0]:
        raise describe_error(settings, error)
