"""Copies an experiment's whole history to Kafka after it changes, so that each copy replaces the last."""

from functools import cached_property, partial

from confluent_kafka import KafkaError, KafkaException

from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.kafka.history import encode_history
from stream_bandit.kafka.producer import RecoveringProducer
from stream_bandit.store.history import read_encoded_history

# A long history that keeps changing is copied no faster than this.
_BYTES_PER_SECOND = 100_000
_RETRY_SECONDS = 5
_TICK_SECONDS = 0.02


class HistoryPublisher:
    """For one thread. A copy that Kafka does not take is tried again, and is a problem until then."""

    def __init__(self, uses: Dependencies) -> None:
        self._settings, self._store, self._clock = uses.settings, uses.store, uses.clock
        self._make_producer = uses.history_producer
        self._changed: set[str] = set()
        self._rested_at: dict[str, float] = {}
        self._refusals: dict[str, str] = {}
        self._in_flight = 0

    @cached_property
    def _producer(self) -> RecoveringProducer:
        return self._make_producer()

    @property
    def problems(self) -> list[str]:
        topic = self._settings.topic.history
        return [
            f"history is not being copied to {topic} for `rebuild` ({reason}): `stream-bandit init` checks that topic"
            for reason in list(self._refusals.values())[:1]
        ]

    def note_change(self, name: str) -> None:
        self._changed.add(name)

    def forget(self, name: str) -> None:
        self._changed.discard(name)
        self._refusals.pop(name, None)

    def tick(self) -> None:
        """Raises Unavailable if Redis does not answer, and may then be called again."""
        if self._in_flight:
            self._producer.poll()
        began = self._clock.monotonic()
        for name in [name for name in self._changed if self._rested_at.get(name, 0) <= began]:
            # A Redis that was just wiped has none, and must not replace the copy.
            entries = read_encoded_history(self._store, name)
            self._changed.remove(name)
            if entries:
                self._publish(name, encode_history(name, entries))
            if self._clock.monotonic() - began > _TICK_SECONDS:
                break

    def close(self) -> None:
        if self._in_flight:
            self._producer.flush(1)

    def _publish(self, name: str, record: bytes) -> None:
        self._rested_at[name] = self._clock.monotonic() + len(record) / _BYTES_PER_SECOND
        try:
            report = partial(self._on_delivery, name)
            self._producer.produce(self._settings.topic.history, record, name.encode(), on_delivery=report)
            self._in_flight += 1
        except BufferError:
            self._retry(name, "the queue is full")
        except KafkaException as error:
            self._retry(name, error.args[0].str())

    def _on_delivery(self, name: str, error: KafkaError | None, _message: object) -> None:
        self._in_flight -= 1
        if error:
            self._retry(name, error.str())
        else:
            self._refusals.pop(name, None)

    def _retry(self, name: str, reason: str) -> None:
        self._changed.add(name)
        self._refusals[name], self._rested_at[name] = reason, self._clock.monotonic() + _RETRY_SECONDS
