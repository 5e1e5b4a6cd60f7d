"""The connection to Redis: one node, Sentinel or Cluster."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import SSLConnection, parse_url
from redis.exceptions import AuthenticationError, NoPermissionError, RedisClusterException, RedisError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.settings import Settings


class Store:
    """One namespace in Redis. It connects on first use, and never sends a command twice by itself."""

    def __init__(self, settings: Settings, timeout_seconds: float = 5.0) -> None:
        self.namespace = settings.namespace
        url = settings.redis_url.get_secret_value()
        self._connect = _connector(url, timeout_seconds)
        self._client: Any = None
        self._scripts: dict[str, Any] = {}
        self.address = url.partition("://")[2].rpartition("@")[2].partition("?")[0]

    def key(self, *parts: str | int) -> str:
        """The braces put a namespace's keys in one Cluster slot, so that one script can guard them all."""
        return ":".join(map(str, (self.namespace, f"{{{self.namespace}}}", *parts)))

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Yields the redis-py client. Raises Unavailable, or BanditError if the credentials are refused."""
        try:
            if self._client is None:
                self._client = self._connect()
            yield self._client
        except (RedisError, RedisClusterException) as error:
            raise self._describe(error) from None

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        """Runs a Lua script. If this raises Unavailable, the script may have run all the same."""
        with self.client() as client:
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            return self._scripts[script](keys, arguments)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _describe(self, error: BaseException) -> BanditError:
        # The Cluster client wraps the reason, and the Sentinel client only quotes it.
        if isinstance(error, RedisClusterException) and error.__cause__:
            error = error.__cause__
        reason = str(error)
        if isinstance(error, MasterNotFoundError):
            if AuthenticationError.__name__ in reason:
                return BanditError(
                    f"Redis at {self.address} refused the credentials: check sentinel_password"
                )
            reason = "no Sentinel answered with a primary of that name"
        if isinstance(error, AuthenticationError | NoPermissionError):
            return BanditError(f"Redis at {self.address} refused the credentials: {reason}")
        return Unavailable(f"Redis at {self.address} is unavailable: {reason}")


def _connector(url: str, timeout_seconds: float) -> Callable[[], Any]:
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
        raise _wrong_url("not a valid URL; percent-encode the password") from None

    given["ssl"] = given.pop("connection_class", None) is SSLConnection
    sentinel_password = given.pop("sentinel_password", None) if topology == "sentinel" else None
    if scheme == "unix":
        given["unix_socket_path"] = given.pop("path", "")
    if given.keys() - inspect.signature(redis.Redis).parameters.keys():
        raise _wrong_url("an option after `?` is not one that redis-py has")
    if len(addresses) > 1 and not topology:
        raise _wrong_url("several hosts need redis+cluster:// or redis+sentinel://")
    options: dict[str, Any] = {
        "socket_timeout": timeout_seconds,
        "socket_connect_timeout": timeout_seconds,
        "protocol": 2,
        **given,
        "retry": Retry(NoBackoff(), 0),
    }
    if not topology:
        return lambda: redis.Redis(**options)
    if topology == "cluster":
        return lambda: redis.RedisCluster(startup_nodes=[ClusterNode(*each) for each in addresses], **options)
    if not (path := re.fullmatch(r"/([^/]+)/?(\d*)", parts.path)):
        raise _wrong_url("expected /SERVICE or /SERVICE/DB after the Sentinels' addresses")
    for_sentinels = options | {"username": None, "password": sentinel_password}
    sentinel: Any = redis.Sentinel(addresses, sentinel_kwargs=for_sentinels, **options)
    return lambda: sentinel.master_for(path[1], db=int(path[2] or options.get("db", 0)))


def _wrong_url(problem: str) -> InvalidInput:
    return InvalidInput(f"wrong setting: redis_url: {problem}")
