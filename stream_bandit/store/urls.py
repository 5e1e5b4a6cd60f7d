"""Makes a redis-py client from a URL for one node, Sentinel or Cluster."""

import inspect
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import ConstantBackoff, NoBackoff
from redis.cluster import ClusterNode
from redis.connection import SSLConnection, parse_url, to_bool
from redis.exceptions import MasterDownError, ReadOnlyError
from redis.retry import Retry

from stream_bandit.errors import InvalidInput

_RECONNECT_SECONDS = 0.25
# They would send again a command that may have been run.
_IGNORED = {"retry_on_timeout", "retry_on_error", "cluster_error_retry_attempts"}
# Replies must be bytes, and come from the primary.
_REFUSED = {"decode_responses", "read_from_replicas", "load_balancing_strategy"}


def connector(url: str, timeout_seconds: float) -> Callable[[], Any]:
    """Checks the URL now, and connects later. No message quotes it, since any part may be a password.

    Sentinel URLs are `redis+sentinel://[:password@]host:port,host:port/service[/db][?sentinel_password=...]`,
    and Cluster URLs `redis+cluster://[:password@]host:port,host:port`."""
    scheme, _, rest = url.partition("://")
    scheme, _, topology = scheme.partition("+")
    try:
        # The parser would take the password's first part for the address.
        if re.search("#|[/?].*@", rest):
            raise ValueError
        parts = urlsplit(f"//{rest}")
        credentials, at, hosts = parts.netloc.rpartition("@")
        nodes = [urlsplit(f"//{host}") for host in hosts.split(",")]
        default_port = 26379 if topology == "sentinel" else 6379
        addresses = [(node.hostname or "localhost", node.port or default_port) for node in nodes]
        given = parse_url(f"{scheme}://{credentials}{at}?{parts.query}" if topology else url)
    except ValueError:
        raise _wrong_url(
            "not a valid URL; percent-encode the password, and check the values after `?`"
        ) from None

    if given.pop("connection_class", None) is SSLConnection:
        given["ssl"] = True
    sentinel_password = given.pop("sentinel_password", None) if topology == "sentinel" else None
    if scheme == "unix":
        given["unix_socket_path"] = given.pop("path", "")
    options: dict[str, Any] = {
        "socket_timeout": timeout_seconds,
        "socket_connect_timeout": timeout_seconds,
        "protocol": 2,
        **_checked(given, topology),
        "retry": Retry(NoBackoff(), 0),
    }
    if not topology:
        if len(addresses) > 1:
            raise _wrong_url("several hosts need redis+cluster:// or redis+sentinel://")
        # A demoted primary runs none of a command that it refuses, and a new connection may reach its successor.
        tries = round(timeout_seconds / _RECONNECT_SECONDS)
        options["retry"] = Retry(ConstantBackoff(_RECONNECT_SECONDS), tries, (ReadOnlyError, MasterDownError))
        return lambda: redis.Redis(**options)
    database = options.pop("db", 0)
    if topology == "cluster":
        if database:
            raise _wrong_url("a Cluster has only db 0")
        return lambda: redis.RedisCluster(startup_nodes=[ClusterNode(*each) for each in addresses], **options)
    if not (path := re.fullmatch(r"/([^/]+)/?(\d*)", parts.path)):
        raise _wrong_url("expected /SERVICE or /SERVICE/DB after the Sentinels' addresses")
    for_sentinels = options | {"username": None, "password": sentinel_password}
    sentinel: Any = redis.Sentinel(addresses, sentinel_kwargs=for_sentinels, **options)
    return lambda: sentinel.master_for(path[1], db=int(path[2] or database))


def _checked(given: dict[str, Any], topology: str) -> dict[str, Any]:
    """redis-py leaves most options as text, and would take `false` to be true."""
    known = dict(inspect.signature(redis.Redis).parameters)
    if topology == "cluster":
        known |= inspect.signature(redis.RedisCluster).parameters
    options = {}
    for name, value in given.items():
        if name not in known:
            raise _wrong_url("an option after `?` is not one that redis-py has for this kind of URL")
        kind = known[name].annotation
        if kind is bool:
            value = to_bool(value)
        elif kind in (int, float, float | None):
            try:
                value = msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError:
                raise _wrong_url(f"{name} must be a number") from None
        if name in _REFUSED and value:
            raise _wrong_url(f"{name} cannot be used")
        if name not in _IGNORED:
            options[name] = value
    return options


def _wrong_url(problem: str) -> InvalidInput:
    return InvalidInput(f"wrong setting: redis_url: {problem}")
