"""Join: feeds this consumer's shuffle partitions to their joins, and commits what they count."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_bandit.consumer import metrics
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.forwarder import Forwarder
from stream_bandit.consumer.losses import mark_of
from stream_bandit.consumer.memory_limit import MemoryLimit
from stream_bandit.join import batch
from stream_bandit.join.deltas import to_counts
from stream_bandit.join.labels import Labels
from stream_bandit.join.partition import PartitionJoin, Step
from stream_bandit.kafka.cluster import Partition
from stream_bandit.kafka.reader import OffsetGone, PartitionReader
from stream_bandit.pacing import Timer
from stream_bandit.store.checkpoints import encode_delta
from stream_bandit.store.joins import Commit, commit_joins, load_join
from stream_bandit.store.versioned import new_version

_MESSAGES_AT_ONCE = 32
_BYTES_PER_STEP = 24_000_000
_OFFSET_COMMIT_SECONDS = 1.0
# Unused labels are looked for once there are this many more than twice those that were last in use.
_SPARE_LABELS = 5_000
# A restore that takes longer than this goes on behind the counting.
_RESTORE_SECONDS = 2.0

_log = logging.getLogger(__name__)


@dataclass
class OwnedJoin:
    join: PartitionJoin
    # Of the state in Redis that this join follows from.
    version: str
    stored_offset: int
    loaded_at: float


class _Follower:
    """Reads each partition from the offset that its join asks for."""

    def __init__(self, reader: PartitionReader) -> None:
        self.reader = reader
        # The next offset of each partition that is open.
        self.offsets: dict[Partition, int] = {}
        self.unjoined: deque[Any] = deque()

    def follow(self, wanted: dict[Partition, int]) -> None:
        self.reader.drop(*(at for at, offset in self.offsets.items() if wanted.get(at) != offset))
        self.reader.open({at: offset for at, offset in wanted.items() if self.offsets.get(at) != offset})
        self.offsets = wanted


class Joiner:
    """`step` may be called again after it raises Unavailable, and goes on where it stopped."""

    def __init__(self, uses: Dependencies) -> None:
        self.owned: dict[int, OwnedJoin] = {}
        self.memory = MemoryLimit(uses.settings, uses.clock)
        self._topic = uses.settings.topic.shuffle
        self._store, self._installation = uses.store, uses.installation
        self._clock, self._guard = uses.clock, uses.guard
        self._labels = Labels()
        self._labels_in_use = 0
        self._membership = uses.membership("join", [self._topic])
        self._new, self._old = _Follower(uses.reader()), _Follower(uses.reader())
        self._forwarder = Forwarder(uses)
        self._steps = 0
        # What the joins have counted and Redis has not acknowledged, by partition; and the commit that was sent for it.
        self._uncommitted: dict[int, Step] = {}
        self._attempt: Commit | None = None
        self._offsets_timer = Timer(_OFFSET_COMMIT_SECONDS, uses.clock)

    @property
    def has_joined(self) -> bool:
        return self._membership.has_joined

    @property
    def restoring(self) -> list[int]:
        return [number for number, owned in self.owned.items() if owned.join.restore_offset is not None]

    @property
    def is_counting(self) -> bool:
        return all(owned.join.next_offset is not None for owned in self.owned.values())

    def step(self, wait_seconds: float) -> bool:
        """True if more is waiting."""
        # 1. Finish what an outage cut short, and take up the partitions that the group gives.
        self._commit()
        self._join_fetched()
        self._follow_group()
        self.memory.adjust(len(self.owned))

        # 2. Read old batches for the restores, and new ones to count.
        is_restoring = bool(self.restoring)
        for owned in self.owned.values():
            if self._clock.monotonic() - owned.loaded_at > _RESTORE_SECONDS:
                owned.join.count_ahead()
        self._read(self._old, lambda join: join.restore_offset, wait_seconds)
        is_behind = self._read(self._new, lambda join: join.next_offset, wait_seconds * (not is_restoring))

        # 3. Count them. One join at a time forgets old rows, which keeps each pause short.
        self._steps += 1
        settled = {
            number: owned.join.settle(may_sweep=index == self._steps % len(self.owned))
            for index, (number, owned) in enumerate(self.owned.items())
        }
        steps = {number: step for number, step in settled.items() if step}

        # 4. Forward the clicked impressions, and then commit.
        self._forwarder.send(steps, self._labels)
        self._uncommitted = steps
        self._commit()
        self._forget_unused_labels()
        return is_behind or is_restoring

    def close(self) -> None:
        self._publish_offsets()
        self._membership.close()
        self._forwarder.close()
        for follower in (self._new, self._old):
            follower.reader.close()

    def _commit(self) -> None:
        """Makes what was counted durable, exactly once. After Unavailable, a new call sends the same commit again."""
        while steps := self._uncommitted:
            # 1. Wait until Kafka has the forwarded rows, since nothing sends them again after the commit.
            self._forwarder.flush()

            # 2. Sum all partitions' changes into one delta, under a new version.
            if self._attempt is None:
                counts = to_counts([one for step in steps.values() for one in step.changes], self._labels)
                expected = {number: self.owned[number].version for number in steps}
                self._attempt = Commit(steps, expected, encode_delta(counts), new_version())

            # 3. One script stores the delta with the offsets, unless a partition has another version than expected.
            stale = commit_joins(self._store, self._attempt)
            version, self._attempt = self._attempt.version, None

            # 4. Another consumer has written those, or Redis has lost writes. Let them go, to be loaded and read
            #    again, and commit the rest.
            if stale:
                _log.warning(
                    "the stored state is not the expected one; reloading", extra={"partitions": stale}
                )
                metrics.COMMIT_CONFLICTS.inc()
                for number in stale:
                    del self.owned[number], steps[number]
                continue

            # 5. The next commit follows from this one.
            for number in steps:
                owned = self.owned[number]
                owned.version, owned.stored_offset = version, owned.join.position.offset
            metrics.record_commit(steps.values())
            self._uncommitted = {}

    def _follow_group(self) -> None:
        self._membership.poll()
        # Partitions added to the topic later own no ids.
        assigned = {
            at.number
            for at in self._membership.partitions
            if at.number < self._installation.shuffle_partitions
        }
        for number in self.owned.keys() - assigned:
            del self.owned[number]
        for number in assigned - self.owned.keys():
            version, state, bitmap_pages = load_join(self._store, number)
            join = PartitionJoin(self._labels, state, bitmap_pages, self.memory.spill)
            self.owned[number] = OwnedJoin(join, version, state.position.offset, self._clock.monotonic())
            metrics.RESTORES.inc()
            _log.info(
                "joining",
                extra={"partition": number, "from": join.restore_offset, "stored": state.position.offset},
            )
        if self._offsets_timer.is_due:
            self._publish_offsets()

    def _read(
        self, follower: _Follower, offset_of: Callable[[PartitionJoin], int | None], wait_seconds: float
    ) -> bool:
        offsets = {
            Partition(self._topic, number): offset_of(owned.join) for number, owned in self.owned.items()
        }
        follower.follow({at: offset for at, offset in offsets.items() if offset is not None})
        size = 0
        while follower.offsets:
            try:
                messages, _, is_full = follower.reader.read(_MESSAGES_AT_ONCE, wait_seconds)
            except OffsetGone as gone:
                at, stored = gone.partition, self.owned[gone.partition.number].join.position
                self._guard.explain_missing(at, follower.offsets[at], stored.offset, stored.mark)
            follower.unjoined += messages
            self._join_fetched()
            size += sum(map(len, messages))
            if not is_full or size >= _BYTES_PER_STEP:
                return is_full
        return False

    def _join_fetched(self) -> None:
        for follower in (self._old, self._new):
            while follower.unjoined:
                message, mark = follower.unjoined[0], mark_of(follower.unjoined[0])
                at, join = Partition(self._topic, message.partition()), self.owned[message.partition()].join
                self._guard.check_continues(at, join.position.offset, join.position.mark, mark)
                if follower is self._old:
                    join.reread(message.offset(), self._decode(message))
                else:
                    join.add(message.offset(), self._decode(message), mark)
                follower.offsets[at] = message.offset() + 1
                follower.unjoined.popleft()

    def _forget_unused_labels(self) -> None:
        if self._labels.size > 2 * self._labels_in_use + _SPARE_LABELS:
            used = np.zeros(len(self._labels.encoded), np.bool_)
            for owned in self.owned.values():
                owned.join.mark_labels(used)
            # Those that stay are learned afresh, which must be worth it.
            if np.count_nonzero(used) < self._labels.size * 3 // 4:
                self._labels.keep(used)
            self._labels_in_use = self._labels.size

    def _decode(self, message: Any) -> batch.Batch | None:
        decoded = batch.decode(message.value())
        if decoded is None or decoded.header.installation != self._installation.id:
            _log.debug(
                "not one of our batches", extra={"partition": message.partition(), "offset": message.offset()}
            )
            return None
        return decoded

    def _publish_offsets(self) -> None:
        """Only so that ordinary tools show this group's lag."""
        self._offsets_timer.restart()
        self._membership.commit(
            {Partition(self._topic, n): (one.stored_offset, "") for n, one in self.owned.items()}
        )
