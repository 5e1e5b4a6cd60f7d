"""Each experiment's allocation, under a key of its own for ad servers to read."""

from stream_bandit.store.connection import Store


def allocation_key(store: Store, name: str) -> str:
    return store.key("allocation", name)


def write_allocation(store: Store, name: str, allocation: bytes) -> None:
    with store.client() as client:
        client.set(allocation_key(store, name), allocation)
