"""Sends the joins' clicked impressions to the shuffle partitions of their units."""

from collections.abc import Mapping
from typing import Any

from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.packing import shuffle
from stream_bandit.join import batch
from stream_bandit.join.forwarding import forwarded_batch, spread_of
from stream_bandit.join.labels import Labels
from stream_bandit.join.partition import Step
from stream_bandit.store.notes import expect_joined
from stream_bandit.times import MINUTE

# Progress goes to every partition, and only lets it forget old rows, so it is told this seldom.
_PROGRESS_STEP = 10 * MINUTE


class Forwarder:
    def __init__(self, uses: Dependencies) -> None:
        self._topic = uses.settings.topic.shuffle
        self._store, self._installation = uses.store, uses.installation
        self._writer = uses.writer(self._note_written)
        self._told: dict[int, int] = {}
        self._has_sent = False
        self._ends: dict[int, int] = {}

    def send(self, steps: Mapping[int, Step], labels: Labels) -> None:
        parts = [part for step in steps.values() for part in step.forwarded]
        until = {
            number: step.forwarded_until
            for number, step in steps.items()
            if step.forwarded_until >= self._told.get(number, 0) + _PROGRESS_STEP
        }
        if not (parts or until):
            return
        whole = forwarded_batch(
            self._installation.id, self._installation.shuffle_partitions, parts, until, labels
        )
        for partition, own in shuffle(whole, spread_of(whole.rows.key)):
            for message in batch.encode(own) if own.rows.size or until else ():
                self._writer.send(self._topic, message, partition)
        self._told |= until
        self._has_sent = True

    def flush(self) -> None:
        """Blocks until Kafka has all, and `status` knows to wait for it. It may be called again after Unavailable."""
        if self._has_sent:
            self._writer.flush()
            expect_joined(self._store, self._ends)
            self._has_sent, self._ends = False, {}

    def close(self) -> None:
        self._writer.close()

    def _note_written(self, message: Any) -> None:
        # A write that was retried may not learn its offset.
        if (offset := message.offset()) is not None and offset >= 0:
            self._ends[message.partition()] = offset + 1
