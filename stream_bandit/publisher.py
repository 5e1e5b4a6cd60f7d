"""Sends impressions, clicks and conversions to Kafka, for producers written in Python."""

import logging
import os
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Self

import msgspec
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaConfigurationError, KafkaError, KafkaTimeoutError
from kafka.partitioner import StickyPartitioner

from stream_bandit import limits
from stream_bandit.decisions.shapes import Decision, describe_mismatch
from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.events.shapes import Click, Conversion, Event, Impression, check_integers
from stream_bandit.settings import load_settings
from stream_bandit.times import without_leap_second

if TYPE_CHECKING:
    from stream_bandit.events.units import UnitHasher

TUNING = {
    "client_id": "stream-bandit-publisher",
    "linger_ms": 5,
    "batch_size": 256 * 1024,
    "max_block_ms": 5_000,
    "bootstrap_timeout_ms": 5_000,
    "reconnect_backoff_max_ms": 1_000,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}
_FLUSH_SECONDS = 30.0
_CLIENT_ERRORS = (KafkaError, ValueError)
# kafka-python gives one message for all of these.
_CONNECTING_HINT = (
    ". Check the address and any TLS or SASL settings; "
    "the broker of `stream-bandit demo` needs api_version=(2, 1)"
)

_log = logging.getLogger("stream_bandit.publisher")


class Publisher:
    """Checks each event, and sends it in the background. Safe with threads and fork.

    `producer_settings` are kafka-python's, such as `security_protocol`. The brokers and namespace, if left out,
    come from `STREAM_BANDIT_*` variables and the config file. Raises Unavailable if no broker answers.
    """

    def __init__(
        self,
        bootstrap_servers: str | list[str] | None = None,
        namespace: str | None = None,
        **producer_settings: Any,
    ) -> None:
        if isinstance(bootstrap_servers, list | tuple):
            bootstrap_servers = ",".join(bootstrap_servers)
        settings = load_settings(kafka_bootstrap=bootstrap_servers, namespace=namespace)
        self._topics = settings.topic
        self._servers = settings.kafka_bootstrap
        self._producer_settings = TUNING | producer_settings
        self._is_closed = False
        self._missing_hint = ""
        self._hasher: UnitHasher | None = None
        self._connections: dict[int, _Connection] = {}
        self._connection()

    def impression(self, decision: Decision | Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Call it when the ad is shown: with a decision, or with `impression_id`, `experiment` and `arm`."""
        given = msgspec.structs.asdict(decision) if isinstance(decision, Decision) else decision or {}
        _refuse_unknown(fields, Impression)
        self._send(self._topics.impressions, {**given, **fields}, Impression)

    def click(self, impression_id: str | int, **fields: Any) -> None:
        """`fields` may be `value`, `outcome`, `event_id` and `timestamp`."""
        _refuse_unknown(fields, Click)
        self._send(self._topics.clicks, {"impression_id": impression_id, **fields}, Click)

    def conversion(self, unit: str | int | None = None, **fields: Any) -> None:
        """`fields` may be `event_id`, `value`, `outcome`, `timestamp` and `arms`, or `unit_hash` in place of `unit`."""
        _refuse_unknown(fields, Conversion)
        # A namespace that an earlier release set up has no such topic, which the client reports as a timeout.
        self._missing_hint = f". If topic {self._topics.conversions} is missing, run `stream-bandit init`"
        self._send(self._topics.conversions, {"unit": unit, **fields}, Conversion)

    def flush(self, timeout: float = _FLUSH_SECONDS) -> None:
        """Blocks until Kafka has every event. Raises Unavailable if any was lost since the last flush."""
        connection = self._connection()
        try:
            connection.producer.flush(timeout)
        except _CLIENT_ERRORS as error:
            raise self._describe(error) from None
        if lost := connection.take_lost():
            raise Unavailable(
                f"Kafka at {self._servers} did not take {lost} events: {connection.last_error}{self._missing_hint}"
            )

    def close(self, timeout: float = _FLUSH_SECONDS) -> None:
        """Flushes first."""
        connection = self._connections.get(os.getpid())
        try:
            if connection and not self._is_closed:
                self.flush(timeout)
        finally:
            self._is_closed = True
            if connection:
                connection.producer.close(timeout=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, topic: str, fields: dict[str, Any], shape: type) -> None:
        if isinstance(stamp := fields.get("timestamp"), str):
            fields["timestamp"] = without_leap_second(stamp)
        try:
            checked: Event = msgspec.convert(fields, shape)
            check_integers(checked)
            if not isinstance(checked, Click) and checked.unit is not None:
                if checked.unit != "":
                    checked.unit_hash = self._unit_hasher().text(checked.unit)
                checked.unit = None
            event = msgspec.json.encode(checked)
        except msgspec.ValidationError as error:
            raise InvalidInput(describe_mismatch(error)) from None
        except (TypeError, UnicodeError) as error:
            raise InvalidInput(f"event: not JSON: {error}") from None
        if len(event) > limits.EVENT_BYTES:
            raise InvalidInput(f"context: an event must be at most {limits.EVENT_BYTES} bytes")
        try:
            self._connection().send(topic, event)
        except _CLIENT_ERRORS as error:
            raise self._describe(error, self._missing_hint) from None

    def _unit_hasher(self) -> UnitHasher:
        """The key is read at the first unit, so that a producer without units needs only the right to write."""
        if self._hasher is None:
            # It loads NumPy.
            from stream_bandit.events.units import UnitHasher

            self._connection()
            topic = self._topics.replays
            try:
                key = _read_unit_key(topic, self._servers, self._producer_settings)
            except _CLIENT_ERRORS as error:
                raise self._describe(error, f". To hash a `unit`, a Publisher must read {topic}") from None
            if key is None:
                raise BanditError(f"topic {topic} has no key to hash a `unit` with: run `stream-bandit init`")
            self._hasher = UnitHasher(key)
        return self._hasher

    def _connection(self) -> _Connection:
        """A forked child inherits neither the sending thread nor a usable socket."""
        if self._is_closed:
            raise BanditError("this Publisher is closed")
        if (connection := self._connections.get(pid := os.getpid())) is None:
            # It fills one partition's batch at a time, which costs less than a small batch for each.
            settings = {"partitioner": StickyPartitioner(), **self._producer_settings}
            try:
                producer = _Producer(bootstrap_servers=self._servers.split(","), **settings)
            except _CLIENT_ERRORS as error:
                raise self._describe(error, _CONNECTING_HINT) from None
            connection = self._connections.setdefault(pid, _Connection(producer))
            if connection.producer is not producer:
                producer.close()
        return connection

    def _describe(self, error: Exception, hint: str = "") -> BanditError:
        if isinstance(error, KafkaConfigurationError | ValueError):
            return InvalidInput(f"wrong setting: {error}")
        return Unavailable(f"Kafka at {self._servers} is unavailable: {error}{hint}")


class _Producer(KafkaProducer):  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        self._pid = os.getpid()
        super().__init__(**settings)

    def close(self, *arguments: Any, **options: Any) -> None:
        """kafka-python calls this at exit, also in a forked child, where the sockets are the parent's."""
        if self._pid == os.getpid():
            with suppress(KafkaError):
                super().close(*arguments, **options)


class _Connection:
    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.last_error: Exception | None = None
        self._lost = 0
        self._counting = threading.Lock()
        self._unconfirmed: deque[Any] = deque()
        self._sending = threading.Lock()

    def send(self, topic: str, event: bytes) -> None:
        """kafka-python's own buffer has no bound, so this waits for it once it is far ahead of the brokers."""
        with self._sending:
            unconfirmed = self._unconfirmed
            while unconfirmed and unconfirmed[0].is_done:
                unconfirmed.popleft()
            if len(unconfirmed) >= limits.QUEUED_EVENTS:
                unconfirmed[0].get(self.producer.config["max_block_ms"] / 1000)
            unconfirmed.append(self.producer.send(topic, event).add_errback(self._note_lost))

    def _note_lost(self, error: Exception) -> None:
        with self._counting:
            if not self._lost:
                _log.warning("Kafka did not take an event: %s", error)
            self._lost += 1
            self.last_error = error

    def take_lost(self) -> int:
        with self._counting:
            lost, self._lost = self._lost, 0
        return lost


def _read_unit_key(topic: str, servers: str, producer_settings: dict[str, Any]) -> bytes | None:
    """Reads with the producer's own address and login, and in no consumer group."""
    from stream_bandit.kafka.unit_key import HEADER, PARTITION, RECORD_KEY

    shared = {
        name: value for name, value in producer_settings.items() if name in KafkaConsumer.DEFAULT_CONFIG
    }
    at, key, patience = TopicPartition(topic, PARTITION), None, producer_settings["max_block_ms"]
    with closing(
        KafkaConsumer(
            bootstrap_servers=servers.split(","), fetch_max_wait_ms=5, enable_auto_commit=False, **shared
        )
    ) as consumer:
        end = consumer.end_offsets([at], patience)[at]
        consumer.assign([at])
        consumer.seek(at, consumer.beginning_offsets([at], patience)[at])
        while consumer.position(at, patience) < end:
            if not (records := consumer.poll(patience).get(at)):
                raise KafkaTimeoutError(f"{topic} is silent")
            for record in records:
                if record.key == RECORD_KEY:
                    key = dict(record.headers).get(HEADER)
    return key


def _refuse_unknown(fields: Mapping[str, Any], shape: type[msgspec.Struct]) -> None:
    for name in fields:
        if name not in shape.__struct_fields__:
            raise InvalidInput(f"{name}: unknown field; the fields are {', '.join(shape.__struct_fields__)}")
