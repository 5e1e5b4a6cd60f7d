"""A Redis Cluster of three primaries, with TLS and a password."""

from contextlib import ExitStack

import redis

from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.redis import RedisServer
from tests.support.certificates import redis_tls
from tests.support.waiting import wait_until

_SLOTS = 16384


class RedisClusterGroup:
    """A context manager. `clients` holds a plain client for each of `nodes`."""

    def __init__(self, directory, password, certificates):
        self.nodes = [RedisServer(directory / f"node-{index}") for index in range(3)]
        for node in self.nodes:
            node.config |= redis_tls(certificates, node.port) | {"requirepass": password}
            node.config |= {"cluster-enabled": "yes", "tls-cluster": "yes", "cluster-port": free_port()}
        tls = f"ssl_ca_certs={certificates.authority}"
        self.clients = [
            redis.from_url(f"rediss://:{password}@{node.address}?{tls}", protocol=2, decode_responses=True)
            for node in self.nodes
        ]
        self.url = f"rediss+cluster://:{password}@{','.join(node.address for node in self.nodes)}?{tls}"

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
