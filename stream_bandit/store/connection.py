"""The connection to Redis: one node, Sentinel or Cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import SSLConnection, parse_url
from redis.exceptions import AuthenticationError, NoPermissionError, RedisClusterException, RedisError
from redis.retry import Retry

from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.settings import Settings


class Store:
    """One namespace in Redis. It connects on first use, and never sends a command twice by itself."""

    def __init__(self, settings: Settings, timeout_seconds: float = 5.0) -> None:
        self.namespace = settings.namespace
        self._url = settings.redis_url.get_secret_value()
        self._timeout_seconds = timeout_seconds
        self._client: Any = None
        self._scripts: dict[str, Any] = {}
        self.address = self._url.partition("://")[2].rpartition("@")[2].partition("?")[0]

    def key(self, *parts: str | int) -> str:
        """The braces put a namespace's keys in one Cluster slot, so that one script can guard them all."""
        return ":".join(map(str, (self.namespace, f"{{{self.namespace}}}", *parts)))

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Yields the redis-py client. Raises Unavailable, or BanditError if the credentials are refused."""
        try:
            if self._client is None:
                self._client = _connect(self._url, self._timeout_seconds)
            yield self._client
        except (AuthenticationError, NoPermissionError) as error:
            raise BanditError(f"Redis at {self.address} refused the credentials: {error}") from None
        except (RedisError, RedisClusterException) as error:
            raise Unavailable(f"Redis at {self.address} is unavailable: {error}") from None

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        """Runs a Lua script. If this raises Unavailable, the script may have run all the same."""
        with self.client() as client:
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            return self._scripts[script](keys, arguments)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()


def _connect(url: str, timeout_seconds: float) -> Any:
    """Sentinel URLs are `redis+sentinel://[:password@]host:port,host:port/service[/db]`."""
    scheme, _, rest = url.partition("://")
    scheme, _, topology = scheme.partition("+")
    options: dict[str, Any] = {
        "socket_timeout": timeout_seconds,
        "socket_connect_timeout": timeout_seconds,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
    }
    try:
        if not topology:
            return redis.Redis.from_url(url, **options)
        parts = urlsplit(f"//{rest}")
        credentials, at, hosts = parts.netloc.rpartition("@")
        nodes = [urlsplit(f"//{host}") for host in hosts.split(",")]
        default_port = 26379 if topology == "sentinel" else 6379
        addresses = [(node.hostname or "localhost", node.port or default_port) for node in nodes]
        options |= parse_url(f"{scheme}://{credentials}{at}?{parts.query}")
        service, _, database = parts.path.strip("/").partition("/")
        database_number = int(database or 0)
    except ValueError:
        # The parser's own message may quote the password.
        raise InvalidInput("wrong setting: redis_url: not a valid URL; percent-encode the password") from None
    options["ssl"] = options.pop("connection_class", None) is SSLConnection
    if topology == "cluster":
        return redis.RedisCluster(startup_nodes=[ClusterNode(*address) for address in addresses], **options)
    sentinel_password = options.pop("sentinel_password", None)
    for_sentinels = options | {"username": None, "password": sentinel_password}
    sentinel: Any = redis.Sentinel(addresses, sentinel_kwargs=for_sentinels, **options)
    return sentinel.master_for(service, db=database_number)
