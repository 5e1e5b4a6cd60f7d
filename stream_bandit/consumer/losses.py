"""Tells when Kafka no longer holds the log that the stored offsets are about."""

from typing import Any, NoReturn

import msgspec
from xxhash import xxh3_64_intdigest

from stream_bandit.errors import BanditError
from stream_bandit.join.batch import Mark
from stream_bandit.kafka.cluster import BLANK_TOPIC_ID, Cluster, Partition, Topic
from stream_bandit.kafka.reader import scan
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import Cut, Installation, read_installation
from stream_bandit.store.joins import write_installation

_NO_EPOCH = -1
_FIRST_LOOK = 16


class DataLost(BanditError):
    def __init__(self, what: object) -> None:
        super().__init__(f"{what}. Nothing was skipped; `stream-bandit resume` accepts the loss and goes on")


class StartAgain(Exception):
    """What the stages were built on has changed, as after `init`, `resume` or `rebuild`."""


def mark_of(*messages: Any) -> Mark:
    """For consecutive messages of one partition."""
    epoch = messages[-1].leader_epoch()
    digest = xxh3_64_intdigest(b"".join([message.value() or b"" for message in messages]))
    return Mark(_NO_EPOCH if epoch is None else epoch, messages[0].timestamp()[1], digest, len(messages))


def check_topics(
    installation: Installation, sources: list[str], shuffle: str, found: dict[str, Topic]
) -> None:
    """Raises unless each topic is the very one that the stored offsets are about."""
    for name in sources:
        if name not in installation.streams:
            raise BanditError(
                f"topic {name} is new to this namespace: run `stream-bandit init` to say where to start"
            )
    expected = {name: installation.streams[name].topic_id for name in sources}
    for name, topic_id in (expected | {shuffle: installation.shuffle_topic_id}).items():
        if name not in found:
            raise DataLost(f"topic {name} was deleted, with any messages that had not been counted")
        if not found[name].has_id(topic_id):
            raise DataLost(
                f"topic {name} was deleted and created again, or is another cluster's, so its offsets mean "
                "something else"
            )
    if installation.cuts:
        raise DataLost(installation.cuts[0])


def describe_trimmed(at: Partition, wanted: int, beginning: int) -> str:
    return f"{at} has lost offsets {wanted} to {beginning - 1}, which were still needed"


def find_cut(
    settings: Settings, cluster: Cluster, at: Partition, read_to: int, mark: Mark | None
) -> Cut | None:
    """A log that was cut back is shorter than was read, or has a later leader's messages where the mark's had been."""
    beginning, offset = cluster.beginnings([at])[at], min(read_to, cluster.ends([at])[at])
    span = _FIRST_LOOK
    while mark and mark.epoch != _NO_EPOCH and offset > beginning:
        # Epochs only rise along a log, so the search goes back until it meets the mark's.
        start, met_mark = max(min(offset, read_to - span), beginning), False
        for message in scan(settings, {at: start}, {at: offset}):
            if (message.leader_epoch() or 0) > mark.epoch:
                offset = message.offset()
                break
            met_mark = True
        if met_mark or start == beginning:
            break
        span *= 4
    return Cut(*at, offset, read_to) if offset < read_to else None


class LogGuard:
    """Stops a consumer at a loss. A cut is stored first, since producers may soon fill the log past it."""

    def __init__(
        self, settings: Settings, store: Store, cluster: Cluster, installation: Installation
    ) -> None:
        self._settings = settings
        self._store = store
        self._cluster = cluster
        self._installation = installation

    def topics(self) -> dict[str, Topic]:
        """The sources and the shuffle topic, once they are known to be the stored ones."""
        sources, shuffle = self._installation.source_topics(self._settings), self._settings.topic.shuffle
        found = self._cluster.topics([*sources, shuffle])
        check_topics(self._installation, sources, shuffle, found)
        self._adopt_first_ids(found)
        return found

    def check_continues(self, at: Partition, read_to: int, mark: Mark | None, newest: Mark) -> None:
        """Call it before the messages from `read_to` up to `newest` are used. Only a new leader cuts a log."""
        if mark and newest.epoch > mark.epoch:
            self.check_whole(at, read_to, mark)

    def check_whole(self, at: Partition, read_to: int, mark: Mark | None) -> None:
        if cut := find_cut(self._settings, self._cluster, at, read_to, mark):
            self.topics()
            # Another consumer may be storing a cut of its own.
            while (stored := read_installation(self._store)).streams == self._installation.streams:
                noted = msgspec.structs.replace(stored, cuts=[*stored.cuts, cut])
                if write_installation(self._store, noted, stored, {}):
                    raise DataLost(cut)
            raise StartAgain

    def explain_missing(self, at: Partition, wanted: int, read_to: int, mark: Mark | None) -> NoReturn:
        """For an offset that the broker says it does not have."""
        self.topics()
        if wanted < (beginning := self._cluster.beginnings([at])[at]):
            raise DataLost(describe_trimmed(at, wanted, beginning))
        self.check_whole(at, read_to, mark)
        # Only transactions' markers were lost.
        raise StartAgain

    def _adopt_first_ids(self, found: dict[str, Topic]) -> None:
        """From then on, a topic that is created again can be told from this one."""
        stored, replace = self._installation, msgspec.structs.replace
        streams = {
            name: replace(one, topic_id=found[name].id)
            if one.topic_id == BLANK_TOPIC_ID and name in found
            else one
            for name, one in stored.streams.items()
        }
        adopted = replace(stored, streams=streams)
        if stored.shuffle_topic_id == BLANK_TOPIC_ID:
            adopted.shuffle_topic_id = found[self._settings.topic.shuffle].id
        if adopted != stored:
            write_installation(self._store, adopted, stored, {})
            raise StartAgain
