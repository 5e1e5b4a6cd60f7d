"""Reads experiments' exact and current counts: their checkpoints, plus the deltas committed since."""

from collections.abc import Collection, Iterator, Sequence

from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import read_installation
from stream_bandit.store.ledger import (
    BEGINNING,
    CursorLost,
    deltas_after,
    read_progress,
    sequence_of,
    shard_of,
)

# So many experiments share one pass over the deltas, and are in memory together.
_AT_ONCE = 100


def read_counts(store: Store, experiments: Sequence[StoredExperiment]) -> Iterator[Counts]:
    """Each one's counts in turn, folded at the streams' progress."""
    shards = read_installation(store).shuffle_partitions
    for first in range(0, len(experiments), _AT_ONCE):
        some = experiments[first : first + _AT_ONCE]
        # Progress is read first, so that the counts are at least as new as it is.
        progress = read_progress(store)
        parts = _read_parts(
            store, {stored.generation: shard_of(stored.generation, shards) for stored in some}
        )
        for stored in some:
            checkpoint, *deltas = parts.pop(stored.generation)
            counts = Counts.decode(checkpoint) if checkpoint else Counts()
            counts.add(*map(Counts.decode, deltas))
            counts.fold(progress, stored.definition.exclusion_edges)
            yield counts


def _read_parts(store: Store, shards: dict[str, int]) -> dict[str, list[bytes]]:
    """For each generation its checkpoint, which may be empty, and then its later deltas."""
    failed_from = None
    while True:
        cursors, checkpoints = _read_checkpoints(store, shards)
        parts = {generation: [blob] for generation, blob in checkpoints.items()}
        try:
            for sequence, delta in _deltas_past(store, cursors.values()):
                for generation in delta.keys() & parts.keys():
                    if sequence > sequence_of(cursors[generation]):
                        # A copy, so that the other experiments' part of the delta can be freed.
                        parts[generation].append(bytes(delta[generation]))
            return parts
        except CursorLost:
            # A checkpoint or a failover came in between, unless the cursors are as they were.
            if cursors == failed_from:
                raise
            failed_from = cursors


def _read_checkpoints(store: Store, shards: dict[str, int]) -> tuple[dict[str, str], dict[str, bytes]]:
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
                pipeline.hget(store.key("counts", "cursors"), shards[generation])
            answers = iter(pipeline.execute())
            for generation, before, blob, after in zip(unread, answers, answers, answers, strict=True):
                if before == after:
                    cursors[generation] = before.decode() if before else BEGINNING
                    checkpoints[generation] = blob or b""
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
