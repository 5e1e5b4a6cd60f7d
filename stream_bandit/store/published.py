"""What fit publishes in Redis: each generation's latest posterior, and each experiment's allocation."""

from collections.abc import Mapping

from stream_bandit.models.posterior import Posterior
from stream_bandit.store.connection import Store
from stream_bandit.store.versioned import VersionedHash, Watcher, new_version


def _posteriors(store: Store) -> VersionedHash:
    return VersionedHash(store, "posteriors")


def read_posterior(store: Store, generation: str) -> Posterior | None:
    blob = _posteriors(store).read(generation)
    return None if blob is None else Posterior.decode(blob)


def write_posteriors(store: Store, by_generation: Mapping[str, Posterior]) -> None:
    version = new_version()
    _posteriors(store).write(
        {name: (version, posterior.encode()) for name, posterior in by_generation.items()}
    )


def watch_posteriors(store: Store) -> Watcher[Posterior]:
    return Watcher(_posteriors(store), Posterior.decode, lenient=True)


def allocation_key(store: Store, name: str) -> str:
    return store.key("allocation", name)


def write_allocation(store: Store, name: str, allocation: bytes) -> None:
    with store.client() as client:
        client.set(allocation_key(store, name), allocation)
