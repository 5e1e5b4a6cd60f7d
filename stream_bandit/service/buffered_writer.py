"""Writes to Kafka without ever making a request wait."""

import asyncio
import logging
import time
from collections import defaultdict

from confluent_kafka import KafkaError
from prometheus_client import Counter, Gauge

from stream_bandit import limits
from stream_bandit.kafka.producer import RecoveringProducer
from stream_bandit.settings import Settings

_GATHER_SECONDS = 0.005
_WARN_EVERY_SECONDS = 30

_log = logging.getLogger("stream_bandit.service")


class BufferedWriter:
    """For the event loop's thread. What Kafka cannot take is buffered up to a limit, then dropped and counted.

    `what` names the messages in the log. `patience` is how long one may wait, if not the client's 5 minutes."""

    def __init__(
        self, settings: Settings, what: str, queued: Gauge, lost: Counter, patience: int | None = None
    ) -> None:
        self._what, self._queued, self._lost = what, queued, lost
        self._gathered: defaultdict[str, list[bytes]] = defaultdict(list)
        self._warned_at = -float(_WARN_EVERY_SECONDS)
        forced = {
            "linger.ms": 100,
            "queue.buffering.max.messages": limits.QUEUED_DECISIONS,
            "queue.buffering.max.kbytes": limits.QUEUED_DECISION_BYTES // 1024,
            "delivery.report.only.error": True,
            "on_delivery": self._on_failure,
        }
        if patience:
            forced["message.timeout.ms"] = patience
        self._producer = RecoveringProducer(settings, forced)

    def add(self, topic: str, messages: list[bytes]) -> None:
        if not self._gathered:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send)
        self._gathered[topic] += messages

    def poll(self) -> None:
        self._producer.poll()
        self._queued.set(len(self._producer))

    def close(self, seconds: float) -> None:
        """Blocks for up to so long."""
        self._send()
        if left := self._producer.flush(seconds):
            self._lost.inc(left)
            _log.warning(f"stopped with {self._what} unpublished", extra={"messages": left})

    def _send(self) -> None:
        while self._gathered:
            if refusals := self._producer.produce_batch(*self._gathered.popitem()):
                self._drop(len(refusals), refusals[-1])
        self._producer.poll()

    def _on_failure(self, error: KafkaError, _message: object) -> None:
        self._drop(1, error)

    def _drop(self, count: int, error: object) -> None:
        self._lost.inc(count)
        if time.monotonic() - self._warned_at >= _WARN_EVERY_SECONDS:
            self._warned_at = time.monotonic()
            _log.warning(f"{self._what} are not being published", extra={"reason": str(error)})
