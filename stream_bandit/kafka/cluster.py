"""Questions about topics and their offsets. All of them block, for at most a few seconds, unless they say not."""

import time
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec

from stream_bandit.errors import Unavailable
from stream_bandit.kafka.clients import TIMEOUT_SECONDS, describe_error, kafka_errors, make_admin
from stream_bandit.settings import Settings

_LOGIN_ERRORS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
BLANK_TOPIC_ID = "A" * 22


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Topic(NamedTuple):
    # Changes when a topic is deleted and created again.
    id: str
    partitions: int

    def has_id(self, stored_id: str) -> bool:
        """Old brokers give every topic the blank id, and a real one once they are upgraded."""
        return stored_id == self.id or BLANK_TOPIC_ID in (stored_id, self.id)


def partitions_of(topics: Mapping[str, Topic]) -> list[Partition]:
    return [Partition(name, number) for name, topic in topics.items() for number in range(topic.partitions)]


class OffsetQuery:
    """A question to each partition's leader, which does not block."""

    def __init__(self, settings: Settings, futures: Mapping[Partition, Future[Any]]) -> None:
        self._settings = settings
        self._futures = futures

    def is_done(self) -> bool:
        return all(future.done() for future in self._futures.values())

    def answered(self) -> dict[Partition, int]:
        """Waits, and leaves out the partitions that could not answer."""
        offsets = {
            at: future.result().offset for at, future in self._futures.items() if not future.exception()
        }
        # The client reports no error for a partition whose leader is silent.
        return {at: offset for at, offset in offsets.items() if offset != OFFSET_INVALID}

    def result(self) -> dict[Partition, int]:
        with kafka_errors(self._settings):
            for future in self._futures.values():
                future.result()
        answered = self.answered()
        if silent := self._futures.keys() - answered.keys():
            server = f"Kafka at {self._settings.kafka_bootstrap}"
            raise Unavailable(f"{server} is unavailable: the leader of {min(silent)} does not answer")
        return answered


class Cluster:
    # Its brokers can stamp each message with the time of its arrival.
    stamps_arrivals = True
    # A topic comes into being when it is first asked about, and has no settings.
    creates_topics = False

    def __init__(self, settings: Settings) -> None:
        self._connection_errors: deque[KafkaError] = deque(maxlen=100)
        self.admin = make_admin(
            settings,
            {"allow.auto.create.topics": self.creates_topics, "error_cb": self._connection_errors.append},
        )
        self._settings = settings
        self._has_asked = False

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Leaves out those that do not exist."""
        self._has_asked = True
        self.admin.poll(0)
        self._connection_errors.clear()
        found = {}
        asked = self.admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT_SECONDS)
        while wait(asked.values(), timeout=0.5).not_done:
            self._check_login()
            # The client waits for one broker, which may have died. Any metadata names another.
            with suppress(KafkaException):
                self.admin.list_topics(next(iter(asked)), timeout=0.5)
        for name, future in asked.items():
            try:
                topic = future.result()
                found[name] = Topic(str(topic.topic_id), len(topic.partitions))
            except KafkaException as exception:
                if exception.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise describe_error(self._settings, exception.args[0]) from None
        return found

    def ask_ends(self, partitions: Iterable[Partition]) -> OffsetQuery:
        """High watermarks, which unlike last stable offsets count the messages of open transactions."""
        return self._ask(partitions, OffsetSpec.latest())

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())

    def beginnings(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def offsets_at(self, partitions: list[Partition], moment: int) -> dict[Partition, int]:
        """The first offset whose record time is `moment` or later, or else the end."""
        ends = self.ends(partitions)
        found = self._offsets(partitions, OffsetSpec.for_timestamp(max(moment, 0)))
        return {at: ends[at] if offset < 0 else offset for at, offset in found.items()}

    def _check_login(self) -> None:
        """A refused password or certificate only makes a call time out; the reason comes by polling."""
        self.admin.poll(0)
        for error in self._connection_errors:
            if error.code() in _LOGIN_ERRORS:
                raise Unavailable(f"Kafka at {self._settings.kafka_bootstrap}: cannot log in: {error.str()}")

    def _offsets(self, partitions: Iterable[Partition], spec: OffsetSpec) -> dict[Partition, int]:
        """Asks again while a partition is between leaders, as it is when new or when its broker has died."""
        partitions, deadline = list(partitions), time.monotonic() + 2 * TIMEOUT_SECONDS
        if partitions and not self._has_asked:
            # As a client's first call, an offset query now and then waits 3 s, and cannot name a refused login.
            self.topics({at.topic for at in partitions})
        while True:
            query = self._ask(partitions, spec)
            if len(query.answered()) == len(partitions) or time.monotonic() > deadline:
                return query.result()
            time.sleep(0.05)

    def _ask(self, partitions: Iterable[Partition], spec: OffsetSpec) -> OffsetQuery:
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        asked = self.admin.list_offsets(wanted, request_timeout=TIMEOUT_SECONDS) if wanted else {}
        return OffsetQuery(
            self._settings, {Partition(at.topic, at.partition): one for at, one in asked.items()}
        )


class EmbeddedCluster(Cluster):
    """The demo's mock broker. It answers few admin calls, and its stamps are all the same."""

    stamps_arrivals = False
    creates_topics = True

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        self._has_asked = True
        with kafka_errors(self._settings):
            listed = {name: self.admin.list_topics(name, TIMEOUT_SECONDS).topics[name] for name in names}
        return {name: Topic("", len(topic.partitions)) for name, topic in listed.items()}

    def offsets_at(self, partitions: list[Partition], moment: int) -> dict[Partition, int]:
        return self.beginnings(partitions)


class _Installed(Protocol):
    embedded: bool


def open_cluster(settings: Settings, installation: _Installed) -> Cluster:
    return EmbeddedCluster(settings) if installation.embedded else Cluster(settings)
