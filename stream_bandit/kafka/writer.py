"""Writes to the shuffle and dead-letter topics, in order."""

from collections.abc import Sequence

from confluent_kafka import KafkaError, Message

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.kafka.clients import TIMEOUT_SECONDS, make_producer
from stream_bandit.settings import Settings


class Writer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._failure: str | None = None
        self._producer = make_producer(
            settings,
            {
                # Retry for ever: giving up on one message would leave a hole before the next.
                "message.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
                "delivery.report.only.error": True,
                "on_delivery": self._on_failure,
            },
        )

    def send(
        self,
        topic: str,
        value: bytes | None,
        partition: int = -1,
        key: bytes | None = None,
        headers: Sequence[tuple[str, str]] = (),
    ) -> None:
        self._producer.produce(topic, value, key, partition, headers=list(headers))

    def flush(self, timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        """Blocks until all is acknowledged. After Unavailable the messages are still on their way."""
        waiting = self._producer.flush(timeout_seconds)
        server = f"Kafka at {self._settings.kafka_bootstrap}"
        if self._failure:
            raise BanditError(f"{server} refused a write to {self._failure}")
        if waiting:
            raise Unavailable(f"{server} is unavailable: {waiting} messages are not acknowledged yet")

    def close(self) -> None:
        """Gives up what is not acknowledged."""
        self._producer.purge()
        self._producer.flush(0)

    def _on_failure(self, error: KafkaError | None, message: Message) -> None:
        if error is not None and self._failure is None:
            self._failure = f"{message.topic()}: {error.str()}"
