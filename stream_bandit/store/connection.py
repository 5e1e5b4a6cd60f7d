"""The connection to Redis: one node, Sentinel or Cluster."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from redis import Redis
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    RedisClusterException,
    RedisError,
    ResponseError,
)
from redis.sentinel import MasterNotFoundError

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.settings import Settings
from stream_bandit.store.urls import connector

_ROLE_CHECK_SECONDS = 5.0


class Store:
    """One namespace in Redis. It connects on first use, and never sends again a command that may have been run."""

    def __init__(self, settings: Settings, timeout_seconds: float = 5.0) -> None:
        self.namespace = settings.namespace
        url = settings.redis_url.get_secret_value()
        self._connect = connector(url, timeout_seconds)
        self._client: Any = None
        self._role_checked_at = time.monotonic()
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
            elif time.monotonic() - self._role_checked_at > _ROLE_CHECK_SECONDS:
                self._leave_a_replica()
            yield self._client
        except (RedisError, RedisClusterException) as error:
            raise self._describe(error) from None

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        """Runs a Lua script. If this raises Unavailable, the script may have run all the same."""
        assert keys, "a Cluster finds a script's node by its keys, and some services refuse one with none"
        with self.client() as client:
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            return self._scripts[script](keys, arguments)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _leave_a_replica(self) -> None:
        """A demoted primary keeps its connections, and no error would tell a reader that its data has gone stale."""
        self._role_checked_at = time.monotonic()
        if isinstance(self._client, Redis):
            # Unlike ROLE and INFO, HELLO is open to every account. A proxy may not know it.
            with suppress(ResponseError):
                reply = self._client.execute_command("HELLO")
                if b"replica" in (reply.values() if isinstance(reply, dict) else reply):
                    self._client.connection_pool.disconnect(inuse_connections=False)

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
