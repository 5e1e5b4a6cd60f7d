"""Experiment definitions in Redis, by name."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType

from pydantic import ValidationError

from stream_bandit.errors import BanditError, Unavailable, describe_invalid
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.history import HistoryEntry
from stream_bandit.store.connection import Store
from stream_bandit.store.history import encode_entry, history_key, trim_history
from stream_bandit.store.versioned import VersionedHash, Watcher


def _definitions(store: Store) -> VersionedHash:
    return VersionedHash(store, "experiments")


def read_experiment(store: Store, name: str) -> StoredExperiment | None:
    """Archived experiments are returned too."""
    blob = _definitions(store).read(name)
    return None if blob is None else _decode(blob)


def read_experiments(store: Store, names: Sequence[str] | None = None) -> dict[str, StoredExperiment]:
    """Those of `names` that exist, or else all; in the order of their names."""
    key = _definitions(store).values
    with store.client() as client:
        blobs = client.hvals(key) if names is None else client.hmget(key, names) if names else []
    return dict(sorted((stored.definition.name, stored) for stored in map(_decode, filter(None, blobs))))


def write_experiments(
    store: Store,
    changed: list[StoredExperiment],
    expected: Mapping[str, str],
    history: Mapping[str, Sequence[HistoryEntry]] = MappingProxyType({}),
) -> bool:
    """Writes all or none. `expected` holds the version that each name must have now, "" for a new one, and `history`
    what to add to its history."""
    blobs = {
        stored.definition.name: (stored.version, stored.model_dump_json(exclude_defaults=True).encode())
        for stored in changed
    }
    appended = [(history_key(store, name), encode_entry(one)) for name in history for one in history[name]]
    if not _definitions(store).write(blobs, expected, appended):
        return False
    # The change stands whatever happens here, and the next one trims too.
    with suppress(Unavailable):
        for name in history:
            trim_history(store, name)
    return True


def watch_experiments(store: Store, lenient: bool = False) -> Watcher[StoredExperiment]:
    return Watcher(_definitions(store), _decode, lenient)


def _decode(blob: bytes) -> StoredExperiment:
    try:
        return StoredExperiment.model_validate_json(blob)
    except ValidationError as error:
        raise BanditError(
            f"Redis holds an experiment that this version cannot read ({describe_invalid(error)}); "
            "upgrade stream-bandit"
        ) from None
