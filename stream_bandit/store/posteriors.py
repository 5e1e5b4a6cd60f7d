"""Each experiment's latest posterior, by generation."""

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
