"""A producer that outlives fatal errors."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from stream_bandit.kafka.clients import make_producer
from stream_bandit.settings import Settings

_log = logging.getLogger("stream_bandit.kafka")


class RecoveringProducer:
    """For one thread. After a fatal error the client takes nothing more, and raises from whichever call polls.

    This then starts another client. Each message that the old one held gets a delivery report, so callers see only
    failed deliveries."""

    def __init__(self, settings: Settings, forced: Mapping[str, Any]) -> None:
        self.restarts = 0
        self._connect = partial(make_producer, settings, forced)
        self._client = self._connect()

    def __len__(self) -> int:
        return len(self._client)

    def produce(self, topic: str, value: bytes | None, key: bytes | None = None, **options: Any) -> None:
        """Raises BufferError if the queue is full, and KafkaException if the message is refused."""
        try:
            self._client.produce(topic, value, key, **options)
        except KafkaException as exception:
            if _is_fatal(exception):
                self._restart(exception)
            raise

    def produce_batch(self, topic: str, values: list[bytes]) -> list[KafkaError]:
        """Returns why each value that was not queued was refused."""
        messages: list[dict[str, Any]] = [{"value": value} for value in values]
        if self._client.produce_batch(topic, messages) == len(messages):
            return []
        return [message["_error"] for message in messages if "_error" in message]

    def poll(self) -> None:
        """Serves delivery reports, without blocking."""
        self._surviving(lambda: self._client.poll(0))

    def flush(self, timeout_seconds: float) -> int:
        """Returns how many messages are still on their way."""
        return self._surviving(lambda: self._client.flush(timeout_seconds)) or 0

    def abandon(self) -> None:
        """Reports as failed all that is not acknowledged."""
        self._client.purge()
        # The fatal error may be raised once more, ahead of the reports.
        for _ in range(2):
            with suppress(KafkaException):
                self._client.poll(0)

    def _surviving[Result](self, call: Callable[[], Result]) -> Result | None:
        try:
            return call()
        except KafkaException as exception:
            if not _is_fatal(exception):
                raise
            self._restart(exception)
        except SystemError as exception:
            # `flush` goes on to call delivery callbacks while the fatal error is pending, which garbles it.
            self._restart(exception)
        return None

    def _restart(self, reason: Exception) -> None:
        _log.warning("starting a new producer after a fatal error", extra={"reason": str(reason)})
        self.abandon()
        self._client = self._connect()
        self.restarts += 1


def _is_fatal(exception: KafkaException) -> bool:
    error: KafkaError = exception.args[0]
    return error.fatal() or error.code() == KafkaError._FATAL
