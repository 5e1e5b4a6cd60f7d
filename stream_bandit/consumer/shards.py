"""The counts of this consumer's shards: kept current from the delta stream, and checkpointed now and then."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.experiments.retirement import retire_idle
from stream_bandit.store.checkpoints import (
    Checkpoint,
    CursorLost,
    deltas_after,
    load_checkpoint,
    sequence_of,
    shard_of,
    write_checkpoint,
)
from stream_bandit.store.connection import Store

# A checkpoint rewrites whole tables, so it waits until the deltas that it frees outweigh those.
_LEAST_BYTES = 200_000
# Every report and new owner reads the deltas since the checkpoint, however small they are.
_MOST_DELTAS = 10_000
# Small deltas take far more memory apart than summed.
_MOST_RECENT = 16


@dataclass
class _Shard:
    stored_cursor: str
    cursor: str
    counts: dict[str, Counts]
    # Deltas that are not in `counts` yet. They are added together, when their table is next asked for.
    recent: dict[str, list[Counts]] = field(default_factory=dict)
    # The daily totals of arms that have left `counts`. The next checkpoint stores both together, or neither.
    retired: dict[str, Counts] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    bytes_since_checkpoint: int = 0

    def take(self, generation: str, delta: Counts) -> None:
        self.changed.add(generation)
        recent = self.recent.setdefault(generation, [])
        recent.append(delta)
        if len(recent) > _MOST_RECENT:
            recent[:] = [Counts.sum(recent)]

    def summed(self, generation: str) -> Counts:
        if generation in self.recent:
            self.counts.setdefault(generation, Counts()).add(*self.recent[generation])
            del self.recent[generation]
        return self.counts.get(generation) or Counts()


class Shards:
    def __init__(self, store: Store, shard_count: int) -> None:
        self._store = store
        self._shard_count = shard_count
        self._shards: dict[int, _Shard] = {}

    def owns(self, generation: str) -> bool:
        return shard_of(generation, self._shard_count) in self._shards

    def own(self, numbers: Iterable[int]) -> set[int]:
        """Returns the shards that were loaded afresh."""
        wanted = set(numbers)
        kept = {number: shard for number, shard in self._shards.items() if number in wanted}
        loaded = {number: load_checkpoint(self._store, number) for number in wanted - kept.keys()}
        self._shards = kept | {
            number: _Shard(cursor, cursor, counts) for number, (cursor, counts, _) in loaded.items()
        }
        return set(loaded)

    def follow(self, added: dict[str, list[Counts]]) -> None:
        """Takes in the new deltas, and lists them in `added` too. Shards that cannot follow are let go."""
        for cursor in {shard.cursor for shard in self._shards.values()}:
            group = {number: shard for number, shard in self._shards.items() if shard.cursor == cursor}
            try:
                for delta in deltas_after(self._store, cursor):
                    for generation, blob in delta.counts.items():
                        if shard := group.get(shard_of(generation, self._shard_count)):
                            counts = Counts.decode(blob)
                            shard.take(generation, counts)
                            added.setdefault(generation, []).append(counts)
                    for shard in group.values():
                        shard.cursor = delta.id
                        shard.bytes_since_checkpoint += delta.size
            except CursorLost:
                for number in group:
                    del self._shards[number]

    def counts_of(self, generation: str, experiment: Experiment | None, now: int) -> Counts:
        """Folded at `now`, and without what is idle. A generation that has ended has no experiment."""
        shard = self._shards[shard_of(generation, self._shard_count)]
        counts = shard.summed(generation)
        counts.fold(now, experiment.exclusion_edges if experiment else ())
        staying, retired = retire_idle(experiment, counts) if experiment else (counts, None)
        if staying is not counts:
            shard.counts[generation] = staying
            shard.changed.add(generation)
        if retired:
            shard.retired.setdefault(generation, Counts()).add(retired)
        return staying

    def checkpoint_one(self, tidy: Callable[[str], object]) -> None:
        """Writes the shard that is furthest behind, if it is due. One at a time keeps each pause short.

        `tidy` calls `counts_of` for a generation."""
        due = [number for number, shard in self._shards.items() if _is_due(shard)]
        if not due:
            return
        number = min(due, key=lambda number: sequence_of(self._shards[number].stored_cursor))
        shard = self._shards[number]
        for generation in list(shard.changed):
            tidy(generation)
        changed = {generation: shard.summed(generation) for generation in shard.changed}
        checkpoint = Checkpoint(shard.cursor, changed, shard.retired)
        if write_checkpoint(self._store, number, self._shard_count, shard.stored_cursor, checkpoint):
            shard.stored_cursor, shard.changed, shard.bytes_since_checkpoint = shard.cursor, set(), 0
            shard.retired = {}
        else:
            del self._shards[number]


def _is_due(shard: _Shard) -> bool:
    if sequence_of(shard.cursor) - sequence_of(shard.stored_cursor) >= _MOST_DELTAS:
        return True
    if shard.bytes_since_checkpoint < _LEAST_BYTES:
        return False
    return shard.bytes_since_checkpoint >= 2 * sum(
        shard.counts[name].nbytes for name in shard.changed & shard.counts.keys()
    )
