"""Writes decisions to Kafka without ever making a request wait."""

import asyncio
import logging
import time

from confluent_kafka import KafkaError

from stream_bandit import limits
from stream_bandit.kafka.producer import LastingProducer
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
        forced = {
            "linger.ms": 100,
            "queue.buffering.max.messages": limits.QUEUED_DECISIONS,
            "queue.buffering.max.kbytes": limits.QUEUED_DECISION_BYTES // 1024,
            "delivery.report.only.error": True,
            "on_delivery": self._on_failure,
        }
        self._producer = LastingProducer(settings, forced)

    def add(self, decisions: list[bytes]) -> None:
        if not self._gathered:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send)
        self._gathered += decisions

    def poll(self) -> None:
        self._producer.poll()
        metrics.QUEUED.set(len(self._producer))

    def close(self) -> None:
        self._send()
        if left := self._producer.flush(_CLOSE_SECONDS):
            _log.warning("stopped with decisions unpublished", extra={"decisions": left})

    def _send(self) -> None:
        decisions, self._gathered = self._gathered, []
        if decisions and (
            refusals := self._producer.produce_batch(self._settings.topic.decisions, decisions)
        ):
            self._drop(len(refusals), refusals[-1])
        self._producer.poll()

    def _on_failure(self, error: KafkaError, _message: object) -> None:
        self._drop(1, error)

    def _drop(self, count: int, error: object) -> None:
        metrics.UNPUBLISHED.inc(count)
        if time.monotonic() - self._warned_at >= _WARN_EVERY_SECONDS:
            self._warned_at = time.monotonic()
            _log.warning("decisions are not being published", extra={"reason": str(error)})
