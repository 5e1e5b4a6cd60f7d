"""All that the consumer's stages use outside the process: servers' clients and clocks. Tests pass their own."""

import time
from collections.abc import Callable

from confluent_kafka import Message

from stream_bandit.consumer.clock import BrokerClock
from stream_bandit.consumer.losses import LogGuard
from stream_bandit.kafka.allocations import make_allocations_producer
from stream_bandit.kafka.cluster import open_cluster
from stream_bandit.kafka.history import make_history_producer
from stream_bandit.kafka.membership import Membership
from stream_bandit.kafka.producer import RecoveringProducer
from stream_bandit.kafka.reader import PartitionReader
from stream_bandit.kafka.writer import Writer
from stream_bandit.pacing import Clock
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.failures import FailureLog
from stream_bandit.store.installation import Installation


class Dependencies:
    """The attributes are shared. Each method opens a new client, which its caller closes."""

    def __init__(
        self, settings: Settings, store: Store, installation: Installation, clock: Clock = time
    ) -> None:
        self.settings = settings
        self.store = store
        self.installation = installation
        self.clock = clock
        self.cluster = open_cluster(settings, installation)
        self.broker_clock = BrokerClock(store, clock, self.cluster.stamps_arrivals)
        self.guard = LogGuard(settings, store, self.cluster, installation)
        self.failures = FailureLog()

    def membership(self, group: str, topics: list[str]) -> Membership:
        return Membership(self.settings, group, topics)

    def reader(self, gather_bytes: int = 1) -> PartitionReader:
        return PartitionReader(self.settings, gather_bytes)

    def writer(self, on_written: Callable[[Message], None]) -> Writer:
        return Writer(self.settings, on_written)

    def allocations_producer(self) -> RecoveringProducer:
        return make_allocations_producer(self.settings)

    def history_producer(self) -> RecoveringProducer:
        return make_history_producer(self.settings)
