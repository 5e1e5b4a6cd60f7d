"""Finds how far a partition had been counted, in a topic that may be a copy of the one that was read."""

from collections import deque
from typing import Any

from stream_bandit.consumer.losses import mark_of
from stream_bandit.join.batch import Mark
from stream_bandit.kafka.cluster import Cluster, Partition
from stream_bandit.kafka.reader import scan
from stream_bandit.settings import Settings

# A late stamp among early ones is a stray. So many in a row are new messages.
_RUN = 5


class MirroredPartition:
    """One partition. Mirrors keep its messages' order and stamps, but not always their offsets."""

    def __init__(self, settings: Settings, cluster: Cluster, at: Partition) -> None:
        self.beginning, self.end = cluster.beginnings([at])[at], cluster.ends([at])[at]
        self._settings, self._cluster, self._at = settings, cluster, at

    def find(self, mark: Mark | None, read_to: int) -> Any:
        """The last of the marked messages, which stood just before `read_to`; None if they are not there."""
        if mark is None:
            return None
        same_place = range(max(read_to - mark.messages, self.beginning), min(read_to, self.end))
        for offsets in (same_place, range(self._first_stamped(mark.time), self.end)):
            latest: deque[Any] = deque(maxlen=mark.messages)
            for message in scan(self._settings, {self._at: offsets.start}, {self._at: offsets.stop}):
                latest.append(message)
                if len(latest) == mark.messages and mark_of(*latest).digest == mark.digest:
                    return message
        return None

    def first_after(self, moment: int) -> int:
        """The offset from which messages are stamped later than `moment`."""
        first, run = self._first_stamped(moment + 1), 0
        for message in scan(self._settings, {self._at: first}, {self._at: self.end}):
            if message.timestamp()[1] <= moment:
                first, run = message.offset() + 1, 0
            elif (run := run + 1) == _RUN:
                break
        return first

    def _first_stamped(self, moment: int) -> int:
        return self._cluster.offsets_at([self._at], moment)[self._at]
