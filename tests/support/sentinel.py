"""A Redis primary and its replica, watched by a Sentinel."""

from contextlib import ExitStack

import redis

from stream_bandit.local.ports import HOST
from stream_bandit.local.redis import RedisServer
from tests.support.waiting import wait_until

SERVICE = "bandit"


class SentinelGroup:
    """A context manager. About a second after `primary` dies, `replica` takes its place."""

    def __init__(self, directory, password=None, sentinel_password=None):
        data = {"repl-diskless-sync-delay": 0}
        if password:
            data |= {"requirepass": password, "masterauth": password}
        self.primary = RedisServer(directory / "primary", data)
        self.replica = RedisServer(directory / "replica", data | {"replicaof": f"{HOST} {self.primary.port}"})
        watching = {
            f"sentinel monitor {SERVICE}": f"{HOST} {self.primary.port} 1",
            f"sentinel down-after-milliseconds {SERVICE}": 1000,
            f"sentinel failover-timeout {SERVICE}": 3000,
            f"sentinel auth-pass {SERVICE}": password,
            "requirepass": sentinel_password,
        }
        self.sentinel = RedisServer(directory / "sentinel", {k: v for k, v in watching.items() if v})
        self.sentinel.flags.append("--sentinel")
        credentials = f":{password}@" if password else ""
        query = f"?sentinel_password={sentinel_password}" if sentinel_password else ""
        self.url = f"redis+sentinel://{credentials}{self.sentinel.address}/{SERVICE}{query}"
        self._client = redis.Redis(HOST, self.sentinel.port, password=sentinel_password, protocol=2)

    def primary_port(self):
        """Of the server that the Sentinel names as primary now."""
        return self._client.sentinel_master(SERVICE)["port"]

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.primary)
            stack.enter_context(self.replica)
            # A Sentinel that finds no replica at its start looks again only after 10 s.
            wait_until(lambda: "Finished with success" in self.replica.process.logs())
            stack.enter_context(self.sentinel)
            wait_until(self._replica_can_take_over)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def _replica_can_take_over(self):
        return any(each["master-link-status"] == "ok" for each in self._client.sentinel_slaves(SERVICE))
