"""The compacted topic of allocations, keyed by experiment name."""

from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Producer, TopicPartition

from stream_bandit.decisions.allocation import snapshot_in
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.kafka.clients import (
    TIMEOUT_SECONDS,
    describe_error,
    kafka_errors,
    make_consumer,
    make_producer,
)
from stream_bandit.models.posterior import Posterior
from stream_bandit.settings import Settings

_MOST_BYTES = 32 * 1024 * 1024


def make_allocations_producer(settings: Settings) -> Producer:
    forced = {
        "compression.type": "zstd",
        "message.max.bytes": _MOST_BYTES,
        "message.timeout.ms": 10_000,
        "queue.buffering.max.kbytes": 2 * _MOST_BYTES // 1024,
    }
    return make_producer(settings, forced)


def read_allocations(settings: Settings) -> list[tuple[StoredExperiment, Posterior]]:
    """Each experiment as last published, archived ones too. Blocks until the whole topic is read."""
    topic = settings.topic.allocations
    forced = {"enable.partition.eof": True, "auto.offset.reset": "earliest"}
    newest: dict[bytes | None, tuple[int, bytes | None]] = {}
    with kafka_errors(settings), closing(make_consumer(settings, "allocations", forced)) as consumer:
        unread = set(consumer.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions)
        if not unread:
            raise BanditError(f"the topic {topic} does not exist; run `stream-bandit init`")
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        while unread:
            if (message := consumer.poll(2 * TIMEOUT_SECONDS)) is None:
                raise Unavailable(f"Kafka at {settings.kafka_bootstrap} did not deliver {topic}")
            if (error := message.error()) is None:
                # Added partitions move a key, so time decides and not the order of reading.
                if (time := message.timestamp()[1]) >= newest.get(message.key(), (time,))[0]:
                    newest[message.key()] = time, message.value()
            elif error.code() == KafkaError._PARTITION_EOF:
                unread -= {message.partition()}
            else:
                raise describe_error(settings, error)
    return [snapshot_in(allocation) for _, allocation in newest.values() if allocation]
