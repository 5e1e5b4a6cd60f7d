"""Reads experiments' exact and current counts: their checkpoints, plus the deltas committed since."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.store.checkpoints import (
    BEGINNING,
    CursorLost,
    deltas_after,
    read_progress,
    sequence_of,
    shard_of,
)
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import read_installation
from stream_bandit.store.retired import Detail, read_retired, retired_key

# So many experiments share one pass over the deltas, and are in memory together.
_AT_ONCE = 100


class _Parts(NamedTuple):
    # The checkpoint, which may be empty, and then its later deltas.
    tables: list[bytes]
    # How many records of retired totals belong with that checkpoint.
    retired: int


def read_counts(store: Store, experiments: Sequence[StoredExperiment]) -> Iterator[Counts]:
    """Each one's counts in turn, folded at the streams' progress. Retired arms are in them as one."""
    return (counts for counts, _ in _read(store, experiments))


def read_with_retired(
    store: Store, experiments: Sequence[StoredExperiment], detail: Detail
) -> Iterator[tuple[Counts, Counts]]:
    """Each one's counts, and the totals of the retired arms in them."""
    for stored, (counts, records) in zip(experiments, _read(store, experiments), strict=True):
        yield counts, read_retired(store, stored.generation, detail, records)


def _read(store: Store, experiments: Sequence[StoredExperiment]) -> Iterator[tuple[Counts, int]]:
    shards = read_installation(store).shuffle_partitions
    for first in range(0, len(experiments), _AT_ONCE):
        some = experiments[first : first + _AT_ONCE]
        # Progress is read first, so that the counts are at least as new as it is.
        progress = read_progress(store)
        parts = _read_parts(
            store, {stored.generation: shard_of(stored.generation, shards) for stored in some}
        )
        for stored in some:
            (checkpoint, *deltas), retired = parts.pop(stored.generation)
            counts = Counts.decode(checkpoint) if checkpoint else Counts()
            counts.add(*map(Counts.decode, deltas))
            counts.fold(progress, stored.definition.exclusion_edges)
            yield counts, retired


def _read_parts(store: Store, shards: dict[str, int]) -> dict[str, _Parts]:
    failed_from = None
    while True:
        cursors, parts = _read_checkpoints(store, shards)
        try:
            for sequence, delta in _deltas_past(store, cursors.values()):
                for generation in delta.keys() & parts.keys():
                    if sequence > sequence_of(cursors[generation]):
                        # A copy, so that the other experiments' part of the delta can be freed.
                        parts[generation].tables.append(bytes(delta[generation]))
            return parts
        except CursorLost:
            # A checkpoint or a failover came in between, unless the cursors are as they were.
            if cursors == failed_from:
                raise
            failed_from = cursors


def _read_checkpoints(store: Store, shards: dict[str, int]) -> tuple[dict[str, str], dict[str, _Parts]]:
    """Each generation's cursor and checkpoint.

    A script would read both at one moment, but copies a large checkpoint slowly, and Redis does nothing else
    meanwhile. Reading the cursor before and after shows just as well that they belong together.
    """
    cursors, checkpoints = {}, {}
    with store.client() as client:
        while unread := [generation for generation in shards if generation not in cursors]:
            pipeline = client.pipeline(transaction=False)
            for generation in unread:
                pipeline.hget(store.key("counts", "cursors"), shards[generation])
                pipeline.hget(store.key("counts", shards[generation]), generation)
                pipeline.llen(retired_key(store, generation, "daily"))
                pipeline.hget(store.key("counts", "cursors"), shards[generation])
            answers = iter(pipeline.execute())
            for generation, before, blob, retired, after in zip(unread, *[answers] * 4, strict=True):
                if before == after:
                    cursors[generation] = before.decode() if before else BEGINNING
                    checkpoints[generation] = _Parts([blob or b""], retired)
    return cursors, checkpoints


def _deltas_past(store: Store, cursors: Collection[str]) -> Iterator[tuple[int, dict[str, memoryview]]]:
    """The deltas after the oldest cursor. Raises CursorLost unless the stream runs through every one of them."""
    oldest = min(cursors, key=sequence_of)
    unmet = set(cursors) - {oldest}
    for delta in deltas_after(store, oldest):
        unmet.discard(delta.id)
        yield sequence_of(delta.id), delta.counts
    if unmet:
        raise CursorLost
