"""A Redis Cluster of three primaries."""

from contextlib import ExitStack

import redis

from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.redis import RedisServer
from tests.support.waiting import wait_until

_SLOTS = 16384


class RedisClusterGroup:
    """A context manager. `clients` holds a plain client for each of `nodes`."""

    def __init__(self, directory, password):
        config = {"cluster-enabled": "yes", "requirepass": password}
        self.nodes = [
            RedisServer(directory / f"node-{n}", config | {"cluster-port": free_port()}) for n in range(3)
        ]
        self.clients = [
            redis.Redis(HOST, node.port, password=password, protocol=2, decode_responses=True)
            for node in self.nodes
        ]
        self.url = f"redis+cluster://:{password}@{','.join(node.address for node in self.nodes)}"

    def __enter__(self):
        with ExitStack() as stack:
            for index, (node, client) in enumerate(zip(self.nodes, self.clients, strict=True)):
                stack.enter_context(node)
                client.cluster("addslotsrange", index * _SLOTS // 3, (index + 1) * _SLOTS // 3 - 1)
                client.cluster("set-config-epoch", index + 1)
                for earlier in self.nodes[:index]:
                    client.cluster("meet", HOST, earlier.port, earlier.config["cluster-port"])
            wait_until(
                lambda: all(client.cluster("info")["cluster_state"] == "ok" for client in self.clients)
            )
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def move_slot_of(self, key):
        """Moves the key's slot to another node while it is in use, as resharding does."""
        slot = self.clients[0].cluster("keyslot", key)
        owner = next(
            index for index, client in enumerate(self.clients) if client.cluster("countkeysinslot", slot)
        )
        source, target, node = self.clients[owner], self.clients[owner - 1], self.nodes[owner - 1]
        target.cluster("setslot", slot, "importing", source.cluster("myid"))
        source.cluster("setslot", slot, "migrating", target.cluster("myid"))
        while keys := source.cluster("getkeysinslot", slot, 2):
            source.migrate(HOST, node.port, keys, 0, 5000, auth=node.config["requirepass"])
        for client in (target, source, self.clients[owner - 2]):
            client.cluster("setslot", slot, "node", target.cluster("myid"))
