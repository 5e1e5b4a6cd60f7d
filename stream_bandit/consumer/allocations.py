"""Publishes allocations to Redis and Kafka, within a small share of the consumer's time."""

import logging
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from confluent_kafka import KafkaError, KafkaException

from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.decisions.allocation import build_allocation
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.posterior import Posterior
from stream_bandit.pacing import CpuBudget
from stream_bandit.store.published import write_allocation
from stream_bandit.times import MINUTE, SECOND

_AFTER_A_FIT = SECOND
_AFTER_A_FAILURE = 5 * SECOND
# Repairs a lost write, or a late one from the experiment's last owner.
_WHEN_UNCHANGED = 5 * MINUTE
_CHECK_EVERY = 50
_TICK_SECONDS = 0.02
_CPU_SHARE = 1 / 30
# Thousands of new definitions, which do not wait, must not hold up all other allocations for minutes after.
_LONGEST_REST_SECONDS = 30
_TOO_LARGE = KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE

_log = logging.getLogger("stream_bandit.allocations")


@dataclass
class _Entry:
    stored: StoredExperiment
    posterior: Posterior
    # 0 is a new definition, which does not wait for the budget: it may hold a pause.
    due_at: float = 0
    published_at: int = 0


class AllocationPublisher:
    """For one thread. A failure is logged and tried again, never raised."""

    def __init__(self, uses: Dependencies) -> None:
        self._settings, self._store = uses.settings, uses.store
        self._clock, self._failures = uses.clock, uses.failures
        self._producer = uses.allocations_producer()
        self._rng = np.random.default_rng()
        self._entries: dict[str, _Entry] = {}
        self._checked_at = 0
        self._budget = CpuBudget(_CPU_SHARE, clock=uses.clock, most_rest_seconds=_LONGEST_REST_SECONDS)

    def offer(self, stored: StoredExperiment, posterior: Posterior) -> None:
        entry = self._entries.get(stored.definition.name)
        if entry is None or entry.stored.version != stored.version:
            self._entries.pop(stored.definition.name, None)
            self._entries[stored.definition.name] = _Entry(stored, posterior)
        elif entry.posterior is not posterior:
            entry.posterior = posterior
            entry.due_at = min(entry.due_at, entry.published_at + _AFTER_A_FIT)

    def forget(self, generation: str) -> None:
        entries = self._entries.items()
        self._entries = {name: entry for name, entry in entries if entry.stored.generation != generation}

    def tick(self, now: int) -> None:
        if 0 <= now - self._checked_at < _CHECK_EVERY:
            return
        self._checked_at = now
        self._producer.poll()
        began = self._clock.monotonic()
        due_by = 0 if self._budget.rest_seconds else now
        due = [entry for entry in reversed(self._entries.values()) if entry.due_at <= due_by]
        # The newest definitions go first, ahead of the backlog of a consumer that has just started.
        for entry in sorted(due, key=lambda entry: entry.due_at):
            with (
                self._budget.spending(),
                self._failures.isolating("allocations", entry.stored.definition.name),
            ):
                self._publish(entry, now)
            if self._clock.monotonic() - began > _TICK_SECONDS:
                break

    def close(self) -> None:
        self._producer.flush(1)

    def _publish(self, entry: _Entry, now: int) -> None:
        experiment = entry.stored.definition
        entry.published_at, entry.due_at = now, now + _AFTER_A_FAILURE
        allocation = msgspec.json.encode(build_allocation(entry.stored, entry.posterior, now, self._rng))
        entry.due_at = min(now + _WHEN_UNCHANGED, experiment.next_scheduled_change(now))
        try:
            topic, report = self._settings.topic.allocations, partial(self._on_delivery, entry)
            self._producer.produce(topic, allocation, experiment.name.encode(), on_delivery=report)
        except (BufferError, KafkaException) as error:
            self._retry(entry, error)
        try:
            write_allocation(self._store, experiment.name, allocation)
        except Unavailable as error:
            self._retry(entry, error)

    def _on_delivery(self, entry: _Entry, error: KafkaError | None, _message: object) -> None:
        if error:
            self._retry(entry, KafkaException(error))

    def _retry(self, entry: _Entry, error: Exception) -> None:
        entry.due_at = min(entry.due_at, self._checked_at + _AFTER_A_FAILURE)
        name = entry.stored.definition.name
        if isinstance(error, KafkaException) and error.args[0].code() in _TOO_LARGE:
            self._failures.note("allocations", name, BanditError("it is too large for the allocations topic"))
        else:
            _log.warning("an allocation was not published", extra={"experiment": name, "reason": str(error)})
