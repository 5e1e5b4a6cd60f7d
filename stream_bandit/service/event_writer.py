"""Writes events to Kafka, and waits until it has them."""

import asyncio
from collections.abc import Sequence

from confluent_kafka import KafkaError, KafkaException

from stream_bandit import limits
from stream_bandit.errors import Unavailable
from stream_bandit.kafka.clients import TIMEOUT_SECONDS, describe_error
from stream_bandit.kafka.producer import RecoveringProducer
from stream_bandit.settings import Settings

_POLL_SECONDS = 0.001


class EventWriter:
    """For the event loop's thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        forced = {
            "linger.ms": 1,
            "message.timeout.ms": int(TIMEOUT_SECONDS * 1000),
            "queue.buffering.max.messages": 20 * limits.EVENTS_PER_REQUEST,
            "queue.buffering.max.kbytes": 4 * limits.BODY_BYTES // 1024,
        }
        self._producer = RecoveringProducer(settings, forced)
        self._is_polling = False

    async def write(self, topic: str, events: Sequence[bytes]) -> None:
        """If this raises BanditError some events may be written all the same; sending them again is safe."""
        if not events:
            return
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[KafkaError | None] = loop.create_future()
        waiting = len(events)

        def on_delivery(error: KafkaError | None, _message: object) -> None:
            nonlocal waiting
            waiting -= 1
            if (error or not waiting) and not outcome.done():
                outcome.set_result(error)

        if not self._is_polling:
            self._is_polling = True
            loop.call_later(_POLL_SECONDS, self._poll_while_busy)
        try:
            for event in events:
                self._producer.produce(topic, event, on_delivery=on_delivery)
            async with asyncio.timeout(2 * TIMEOUT_SECONDS):
                error = await outcome
        except BufferError, TimeoutError:
            raise Unavailable(f"Kafka at {self._settings.kafka_bootstrap} is not taking events") from None
        except KafkaException as exception:
            error = exception.args[0]
        if error:
            raise describe_error(self._settings, error)

    def poll(self) -> None:
        self._producer.poll()

    def _poll_while_busy(self) -> None:
        self.poll()
        self._is_polling = len(self._producer) > 0
        if self._is_polling:
            asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll_while_busy)
