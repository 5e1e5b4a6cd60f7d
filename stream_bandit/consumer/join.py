"""Join: feeds this consumer's shuffle partitions to their joins, and commits what they count."""

import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from stream_bandit.consumer import metrics
from stream_bandit.consumer.losses import LogGuard, mark_of
from stream_bandit.join import batch
from stream_bandit.join.changes import to_counts
from stream_bandit.join.held import forget_unused_labels
from stream_bandit.join.labels import Labels
from stream_bandit.join.partition import PartitionJoin, Step
from stream_bandit.kafka.cluster import Cluster, Partition
from stream_bandit.kafka.membership import Membership
from stream_bandit.kafka.reader import OffsetGone, Reader
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import Installation
from stream_bandit.store.joins import Commit, commit_joins, load_join
from stream_bandit.store.ledger import encode_delta
from stream_bandit.store.versioned import new_version

_MESSAGES_AT_ONCE = 32
_BYTES_PER_STEP = 24_000_000
_OFFSET_COMMIT_SECONDS = 1.0
# Unused labels are looked for once there are this many more than twice those that were last in use.
_SPARE_LABELS = 5_000

_log = logging.getLogger(__name__)


@dataclass
class Owned:
    join: PartitionJoin
    # Of the state in Redis that this join follows from.
    version: str
    stored_offset: int


class Joiner:
    """`step` may be called again after it raises Unavailable, and goes on where it stopped."""

    def __init__(
        self, settings: Settings, store: Store, cluster: Cluster, installation: Installation
    ) -> None:
        self.owned: dict[int, Owned] = {}
        self._topic = settings.topic.shuffle
        self._store = store
        self._guard = LogGuard(settings, store, cluster, installation)
        self._installation = installation
        self._labels = Labels()
        self._labels_in_use = 0
        self._membership = Membership(settings, "join", [self._topic])
        self._reader = Reader(settings)
        self._unjoined: deque[Any] = deque()
        self._commit: Commit | None = None
        self._offsets_committed_at = 0.0

    @property
    def has_joined(self) -> bool:
        return self._membership.has_joined

    @property
    def restoring(self) -> list[int]:
        return [number for number, owned in self.owned.items() if owned.join.is_restoring]

    def step(self, wait_seconds: float) -> bool:
        """True if more is waiting."""
        self._store_commit()
        self._join_fetched()
        self._follow_group()
        is_behind = self._read(wait_seconds)
        steps = {number: step for number, owned in self.owned.items() if (step := owned.join.settle())}
        self._prepare(steps)
        self._store_commit()
        if len(self._labels.all) > 2 * self._labels_in_use + _SPARE_LABELS:
            forget_unused_labels(self._labels, [owned.join.held for owned in self.owned.values()])
            self._labels_in_use = len(self._labels.all)
        return is_behind

    def close(self) -> None:
        self._publish_offsets()
        self._membership.close()
        self._reader.close()

    def _follow_group(self) -> None:
        self._membership.poll()
        # Partitions added to the topic later own no ids.
        assigned = {
            at.number
            for at in self._membership.partitions
            if at.number < self._installation.shuffle_partitions
        }
        for number in self.owned.keys() - assigned:
            self._drop(number)
        for number in assigned - self.owned.keys():
            version, state, roster_pages = load_join(self._store, number)
            join = PartitionJoin(self._labels, state, roster_pages)
            self.owned[number] = Owned(join, version, state.position.offset)
            self._reader.open({Partition(self._topic, number): join.next_offset})
            metrics.RESTORES.inc()
            _log.info(
                "joining",
                extra={"partition": number, "from": join.next_offset, "stored": state.position.offset},
            )
        if time.monotonic() - self._offsets_committed_at > _OFFSET_COMMIT_SECONDS:
            self._publish_offsets()

    def _drop(self, number: int) -> None:
        del self.owned[number]
        self._reader.drop(Partition(self._topic, number))

    def _read(self, wait_seconds: float) -> bool:
        size = 0
        while size < _BYTES_PER_STEP:
            try:
                messages, _, is_full = self._reader.read(_MESSAGES_AT_ONCE, wait_seconds)
            except OffsetGone as gone:
                join = self.owned[gone.partition.number].join
                self._guard.explain_missing(gone.partition, join.next_offset, *join.read_to)
            size += sum(map(len, messages))
            self._unjoined += messages
            self._join_fetched()
            if not is_full:
                return bool(self.restoring)
        return True

    def _join_fetched(self) -> None:
        while self._unjoined:
            message, mark = self._unjoined[0], mark_of(self._unjoined[0])
            join = self.owned[message.partition()].join
            self._guard.check_continues(Partition(self._topic, message.partition()), *join.read_to, mark)
            join.add(message.offset(), self._decode(message), mark)
            self._unjoined.popleft()

    def _decode(self, message: Any) -> batch.Batch | None:
        decoded = batch.decode(message.value())
        if decoded is None or decoded.header.installation != self._installation.id:
            _log.debug(
                "not one of our batches", extra={"partition": message.partition(), "offset": message.offset()}
            )
            return None
        return decoded

    def _prepare(self, steps: dict[int, Step]) -> None:
        self._commit = None
        if steps:
            counts = to_counts([change for step in steps.values() for change in step.changes], self._labels)
            expected = {number: self.owned[number].version for number in steps}
            self._commit = Commit(steps, expected, encode_delta(counts), new_version())

    def _store_commit(self) -> None:
        while (commit := self._commit) is not None:
            stale = commit_joins(self._store, commit)
            if not stale:
                for number in commit.steps:
                    owned = self.owned[number]
                    owned.version, owned.stored_offset = commit.version, owned.join.next_offset
                metrics.record_commit(commit.steps.values())
                self._commit = None
                return
            # Another consumer has written, or Redis has lost writes. Either way: load what it has, and replay.
            _log.warning("the stored state is not the expected one; reloading", extra={"partitions": stale})
            metrics.COMMIT_CONFLICTS.inc()
            for number in stale:
                self._drop(number)
            self._prepare({number: step for number, step in commit.steps.items() if number not in stale})

    def _publish_offsets(self) -> None:
        """Only so that ordinary tools show this group's lag."""
        self._offsets_committed_at = time.monotonic()
        self._membership.commit(
            {Partition(self._topic, n): (one.stored_offset, "") for n, one in self.owned.items()}
        )
