"""Writes decisions to Kafka without ever making a request wait."""

import asyncio
import logging
import time

from confluent_kafka import KafkaError, Producer

from stream_bandit import limits
from stream_bandit.kafka.clients import make_producer
from stream_bandit.service import metrics
from stream_bandit.settings import Settings

_GATHER_SECONDS = 0.005
_WARN_EVERY_SECONDS = 30
_CLOSE_SECONDS = 3

_log = logging.getLogger("stream_bandit.service")


class DecisionLog:
    """For the event loop's thread. What Kafka cannot take is buffered up to a limit, then dropped and counted."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._gathered: list[bytes] = []
        self._warned_at = -float(_WARN_EVERY_SECONDS)
        self._producer = self._connect()

    def add(self, decisions: list[bytes]) -> None:
        if not self._gathered:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send)
        self._gathered += decisions

    def poll(self) -> None:
        self._producer.poll(0)
        metrics.QUEUED.set(len(self._producer))

    def close(self) -> None:
        self._send()
        if left := self._producer.flush(_CLOSE_SECONDS):
            _log.warning("stopped with decisions unpublished", extra={"decisions": left})

    def _connect(self) -> Producer:
        forced = {
            "linger.ms": 100,
            "queue.buffering.max.messages": limits.QUEUED_DECISIONS,
            "queue.buffering.max.kbytes": limits.QUEUED_DECISION_BYTES // 1024,
            "delivery.report.only.error": True,
            "on_delivery": self._on_failure,
        }
        return make_producer(self._settings, forced)

    def _send(self) -> None:
        messages: list[dict[str, object]] = [{"value": decision} for decision in self._gathered]
        self._gathered = []
        if messages and (
            refused := len(messages) - self._producer.produce_batch(self._settings.topic.decisions, messages)
        ):
            error = messages[-1].get("_error")
            self._drop(refused, error)
            if isinstance(error, KafkaError) and error.code() == KafkaError._FATAL:
                self._drop(len(self._producer), error)
                self._producer = self._connect()
        self._producer.poll(0)

    def _on_failure(self, error: KafkaError, _message: object) -> None:
        self._drop(1, error)

    def _drop(self, count: int, error: object) -> None:
        metrics.UNPUBLISHED.inc(count)
        if time.monotonic() - self._warned_at >= _WARN_EVERY_SECONDS:
            self._warned_at = time.monotonic()
            _log.warning("decisions are not being published", extra={"reason": str(error)})
