"""The time by the brokers' clocks, which stamp arrivals. This machine's own may be hours off."""

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message

from stream_bandit.pacing import Clock
from stream_bandit.store.connection import Store
from stream_bandit.store.presence import server_time


class BrokerClock:
    """Set by the stamps on what this consumer writes. It never runs ahead of the slowest broker that stamped one.

    Redis's clock stands in until the first stamp, and for a topic that does not stamp."""

    def __init__(self, store: Store, clock: Clock, trusts_stamps: bool) -> None:
        self._clock = clock
        self._store = store
        self._trusts_stamps = trusts_stamps
        self._leads: list[int] = []
        self.adjust()

    def now(self) -> int:
        return self.at(self._clock.monotonic())

    def at(self, monotonic_seconds: float) -> int:
        return int(1000 * monotonic_seconds) + self._lead

    def note_stamp(self, written: Message) -> None:
        kind, stamp = written.timestamp()
        if kind == TIMESTAMP_LOG_APPEND_TIME and self._trusts_stamps:
            self._leads.append(self._lead_of(stamp))

    def adjust(self) -> None:
        """Call it when a round of writes has been acknowledged."""
        leads, self._leads = self._leads, []
        self._lead = min(leads) if leads else self._lead_of(server_time(self._store))

    def _lead_of(self, stamp: int) -> int:
        """Over this machine's monotonic clock. The stamp was made a moment ago, so it errs on the early side."""
        return stamp - int(1000 * self._clock.monotonic())
