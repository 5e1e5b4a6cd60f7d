"""confluent-kafka clients. A user's properties override the tuning, but not what correctness needs."""

import logging
import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.settings import Settings

TIMEOUT_SECONDS = 5.0
_REPEAT_SECONDS = 5.0


class _FewerFailures(logging.Filter):
    """While a broker is away, each of a process's clients reports each attempt to reach it."""

    _passed_at = -_REPEAT_SECONDS

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.getMessage().startswith("FAIL"):
            return True
        if is_due := time.monotonic() - self._passed_at >= _REPEAT_SECONDS:
            self._passed_at = time.monotonic()
        return is_due


_log = logging.getLogger("stream_bandit.kafka")
_log.addHandler(logging.NullHandler())
_log.addFilter(_FewerFailures())
# One set of properties serves producers and consumers, and each would warn about the other's.
_log.addFilter(lambda record: "will be ignored by this" not in record.getMessage())

_CONSUMER_TUNING = {
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32_768,
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 500,
    "topic.metadata.refresh.interval.ms": 5_000,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.max.ms": 1_000,
}
_CONSUMER_FORCED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "allow.auto.create.topics": False,
}
_PRODUCER_TUNING = {"linger.ms": 5, "reconnect.backoff.max.ms": 1_000}
_PRODUCER_FORCED = {"enable.idempotence": True, "acks": "all", "allow.auto.create.topics": False}
# Offset queries go to the leaders that the client remembers, even dead ones, until it forgets them.
_ADMIN_TUNING = {"reconnect.backoff.max.ms": 1_000, "metadata.max.age.ms": 3_000}
_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}


def make_consumer(settings: Settings, group: str, forced: Mapping[str, Any] | None = None) -> Consumer:
    """`group` is a suffix: the group id is `<namespace>.<group>`."""
    own = {"group.id": f"{settings.namespace}.{group}", **(forced or {})}
    return _build(Consumer, settings, _CONSUMER_TUNING, _CONSUMER_FORCED | own)


def make_producer(settings: Settings, forced: Mapping[str, Any] | None = None) -> Producer:
    return _build(Producer, settings, _PRODUCER_TUNING, {**_PRODUCER_FORCED, **(forced or {})})


def without_idempotence(settings: Settings) -> dict[str, Any]:
    """For a record that may be written twice, since an idempotent producer takes half a second to start."""
    return {} if "enable.gapless.guarantee" in settings.kafka else {"enable.idempotence": False}


def make_admin(settings: Settings, forced: Mapping[str, Any] | None = None) -> AdminClient:
    return _build(AdminClient, settings, _ADMIN_TUNING, forced or {})


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    """Turns the client's exceptions into one line that names the server."""
    try:
        yield
    except KafkaException as exception:
        raise describe_error(settings, exception.args[0]) from None


def describe_error(settings: Settings, error: KafkaError) -> BanditError:
    server = f"Kafka at {settings.kafka_bootstrap}"
    if error.code() in _DENIED:
        return BanditError(
            f"{server} refused: {error.str()}. `stream-bandit init --print` lists the ACLs needed"
        )
    return Unavailable(f"{server} is unavailable: {error.str()}")


def _build[Client](
    client: Callable[[dict[str, Any]], Client],
    settings: Settings,
    tuning: Mapping[str, Any],
    forced: Mapping[str, Any],
) -> Client:
    config = {"client.id": "stream-bandit", "logger": _log, **tuning, **settings.kafka, **forced}
    config["bootstrap.servers"] = settings.kafka_bootstrap
    if settings.oauth_provider:
        config["oauth_cb"] = _token_callback(settings.oauth_provider)
    try:
        return client(config)
    except KafkaException as exception:
        raise InvalidInput(f"wrong setting: kafka: {exception.args[0].str()}") from None


def _token_callback(name: str) -> Callable[[str | None], tuple[str, float]]:
    """The provider takes no arguments, and returns a token and its expiry in epoch seconds."""
    try:
        provider = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InvalidInput(f"wrong setting: oauth_provider: {error}") from None

    def fetch() -> tuple[str, float]:
        try:
            token, expiry = provider()
            return token, float(expiry)
        except Exception as error:
            # Only the kind is named: the message may quote a token or a client secret.
            raise Unavailable(f"oauth_provider {name} gave no token: {type(error).__name__}") from None

    # The client would hide a first failure behind a 10 s wait.
    first = [fetch()]
    return lambda _config: first.pop() if first else fetch()
