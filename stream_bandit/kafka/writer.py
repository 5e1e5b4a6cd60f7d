"""Writes to the shuffle and dead-letter topics, in order."""

from collections.abc import Callable, Sequence

from confluent_kafka import KafkaError, KafkaException, Message

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.kafka.clients import TIMEOUT_SECONDS
from stream_bandit.kafka.producer import RecoveringProducer
from stream_bandit.settings import Settings


class WritesLost(Unavailable):
    """Some messages will never be written. Go back to what was acknowledged, with a new Writer."""


class Writer:
    def __init__(self, settings: Settings, on_written: Callable[[Message], None] | None = None) -> None:
        self._server = f"Kafka at {settings.kafka_bootstrap}"
        self._on_written = on_written
        self._failure: str | None = None
        self._producer = RecoveringProducer(
            settings,
            {
                # Retry for ever: giving up on one message would leave a hole before the next.
                "message.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
                "delivery.report.only.error": on_written is None,
                "on_delivery": self._on_delivery,
            },
        )

    def send(
        self,
        topic: str,
        value: bytes | None,
        partition: int = -1,
        key: bytes | None = None,
        headers: Sequence[tuple[str, bytes | None]] = (),
    ) -> None:
        self._check_whole()
        try:
            self._producer.produce(topic, value, key, partition=partition, headers=list(headers))
        except KafkaException as exception:
            self._check_whole()
            raise BanditError(
                f"{self._server} refused a write to {topic}: {exception.args[0].str()}"
            ) from None

    def flush(self, timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        """Blocks until all is acknowledged. After Unavailable, other than WritesLost, the rest is still on its way."""
        waiting = self._producer.flush(timeout_seconds)
        self._check_whole()
        if self._failure:
            raise BanditError(f"{self._server} refused a write to {self._failure}")
        if waiting:
            raise Unavailable(f"{self._server} is unavailable: {waiting} messages are not acknowledged yet")

    def close(self) -> None:
        """Gives up what is not acknowledged."""
        self._producer.abandon()

    def _check_whole(self) -> None:
        if self._producer.restarts:
            raise WritesLost(f"{self._server} is unavailable: the producer had a fatal error")

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failure = self._failure or f"{message.topic()}: {error.str()}"
        elif self._on_written:
            self._on_written(message)
