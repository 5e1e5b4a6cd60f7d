"""Deletes what Redis holds for generations that no experiment has any longer, as after `apply --reset`.

Nothing reads such a generation, and it is never used again. So a consumer that still writes to one, as late clicks
come, does no harm: it only leaves something for the next sweep.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import msgspec

from stream_bandit import limits
from stream_bandit.store.checkpoints import shard_of
from stream_bandit.store.connection import Store
from stream_bandit.store.replays import replays_hash
from stream_bandit.store.retired import retired_keys
from stream_bandit.store.versioned import VersionedHash, new_version

# Comparing the head also stops a sweep that finds itself on a replica that never heard of the reset.
_DELETE = """#!lua flags=allow-oom
local experiments_head, importing, counts, posteriors, versions, head, recent = unpack(KEYS, 1, 7)
local generation = ARGV[1]
if redis.call('GET', experiments_head) ~= ARGV[2] or redis.call('SISMEMBER', importing, generation) == 1 then
  return
end
redis.call('HDEL', counts, generation)
if redis.call('HDEL', posteriors, generation) == 1 then
  redis.call('HDEL', versions, generation)
  -- With no recent writes to go by, watchers compare every version, and so find that this one is gone.
  redis.call('SET', head, ARGV[3])
  redis.call('DEL', recent)
end
redis.call('UNLINK', unpack(KEYS, 8))
"""


class _Defined(msgspec.Struct):
    generation: str


def sweep(store: Store, shards: int, suspects: Iterable[str] = ()) -> None:
    """Safe at any time. It looks at the generations that have counts or a posterior, and at `suspects`."""
    experiments, posteriors = VersionedHash(store, "experiments"), VersionedHash(store, "posteriors")
    with store.client() as client:
        hashes = [posteriors.values, *(store.key("counts", shard) for shard in range(shards))]
        found = {*suspects, *(field.decode() for key in hashes for field in client.hkeys(key))}
        head = client.get(experiments.head) or ""
        stored = client.hvals(experiments.values)
    for generation in found - {msgspec.json.decode(blob, type=_Defined).generation for blob in stored}:
        keys = [
            experiments.head,
            store.key("importing"),
            store.key("counts", shard_of(generation, shards)),
            *_keys_of(posteriors),
            *_keys_of(replays_hash(store, generation)),
            *retired_keys(store, generation),
            *_layout_1_keys(store, generation),
        ]
        store.run(_DELETE, keys, [generation, head, new_version()])


def sweep_layout_1(store: Store) -> None:
    """Deletes the sets of names that layout 1 kept for each experiment."""
    with store.client() as client:
        for blob in client.hvals(VersionedHash(store, "experiments").values):
            client.unlink(*_layout_1_keys(store, msgspec.json.decode(blob, type=_Defined).generation))


@contextmanager
def spared(store: Store, generations: Collection[str]) -> Iterator[None]:
    """Keeps sweeps off generations whose counts are written before their definitions."""
    if not generations:
        yield
        return
    with store.client() as client:
        client.sadd(store.key("importing"), *generations)
        try:
            yield
        finally:
            client.srem(store.key("importing"), *generations)


def _layout_1_keys(store: Store, generation: str) -> list[str]:
    kinds = "arms", "segments", "placements", *(f"feature-{number}" for number in range(limits.FEATURES))
    return [store.key("names", generation, kind) for kind in kinds]


def _keys_of(versioned: VersionedHash) -> list[str]:
    return [versioned.values, versioned.versions, versioned.head, versioned.recent]
