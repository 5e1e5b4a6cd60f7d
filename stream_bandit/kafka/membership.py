"""A place in a consumer group, used only to learn which partitions are this process's and to publish offsets.

Reading is left to a Reader, so that no rebalance can happen in the middle of a batch of messages.
"""

import logging
from collections.abc import Iterable, Mapping

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from stream_bandit.errors import Unavailable
from stream_bandit.kafka.clients import TIMEOUT_SECONDS, describe_error, kafka_errors, make_consumer
from stream_bandit.kafka.cluster import Partition
from stream_bandit.settings import Settings

_log = logging.getLogger(__name__)


class Membership:
    def __init__(self, settings: Settings, group: str, topics: list[str]) -> None:
        self.partitions: set[Partition] = set()
        # The group has answered, if only to say that it has no partition for this member.
        self.has_joined = False
        self._settings = settings
        self._consumer = make_consumer(
            settings, group, {"partition.assignment.strategy": "cooperative-sticky"}
        )
        self._consumer.subscribe(topics, self._on_assign, self._on_revoke, self._on_revoke)

    def poll(self) -> None:
        """Brings `partitions` up to date, without blocking."""
        while (message := self._consumer.poll(0)) is not None:
            if (error := message.error()) is not None:
                problem = describe_error(self._settings, error)
                if not isinstance(problem, Unavailable):
                    raise problem
                _log.warning("%s", problem)

    def committed(self, partitions: Iterable[Partition]) -> dict[Partition, tuple[int, str]]:
        """Each partition's committed offset, and the note that was stored with it."""
        with kafka_errors(self._settings):
            found = self._consumer.committed([TopicPartition(*one) for one in partitions], TIMEOUT_SECONDS)
        return {Partition(one.topic, one.partition): (one.offset, one.metadata or "") for one in found}

    def commit(self, offsets: Mapping[Partition, tuple[int, str]]) -> None:
        """Does not wait, and may fail: counting never depends on the group's offsets."""
        owned = [
            TopicPartition(*at, offset, note)
            for at, (offset, note) in offsets.items()
            if at in self.partitions
        ]
        if owned:
            try:
                self._consumer.commit(offsets=owned, asynchronous=True)
            except KafkaException as error:
                _log.debug("offsets not committed: %s", error)

    def close(self) -> None:
        self._consumer.close()

    def _on_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        idle = [TopicPartition(one.topic, one.partition, OFFSET_END) for one in assigned]
        consumer.incremental_assign(idle)
        consumer.pause(idle)
        self.has_joined = True
        self.partitions = self.partitions | {Partition(one.topic, one.partition) for one in assigned}

    def _on_revoke(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        self.partitions = self.partitions - {Partition(one.topic, one.partition) for one in revoked}
