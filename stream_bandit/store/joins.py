"""Each shuffle partition's join state, and the one guarded script that commits it with its counts."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from stream_bandit.errors import BanditError
from stream_bandit.join.partition import JoinState, Step
from stream_bandit.store.checkpoints import APPEND_DELTA
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import LAYOUT, Installation, not_installed, read_installation
from stream_bandit.store.sweep import sweep_layout_1
from stream_bandit.store.versioned import new_version

# Everything is checked before the first write, because Redis does not roll a script back.
_COMMIT = (
    f"#!lua{APPEND_DELTA}"
    + """
local installation, versions, states, watermarks, deltas, last_delta = unpack(KEYS, 1, 6)
local version, delta, delta_token = ARGV[1], ARGV[2], ARGV[3]
local steps = cmsgpack.unpack(ARGV[4])
if redis.call('EXISTS', installation) == 0 then return false end
local stale = {}
for _, step in ipairs(steps) do
  local stored = redis.call('HGET', versions, step.partition)
  if stored == version then return {} end
  if stored ~= step.expected then table.insert(stale, step.partition) end
end
if #stale > 0 then return stale end

if delta ~= '' then append_delta(deltas, last_delta, delta_token, delta) end
local blob = 4
for index, step in ipairs(steps) do
  blob = blob + 1
  redis.call('HSET', versions, step.partition, version)
  redis.call('HSET', states, step.partition, ARGV[blob])
  redis.call('HSET', watermarks, step.partition, step.watermark)
  for _, page in ipairs(step.pages) do
    blob = blob + 1
    if ARGV[blob] == '' then
      redis.call('HDEL', KEYS[6 + index], page)
    else
      redis.call('HSET', KEYS[6 + index], page, ARGV[blob])
    end
  end
end
return {}
"""
)

_LOAD = """#!lua flags=no-writes
return {redis.call('HGET', KEYS[1], ARGV[1]), redis.call('HGET', KEYS[2], ARGV[1]), redis.call('HGETALL', KEYS[3])}
"""

_INSTALL = """#!lua
local installation, versions, states, watermarks = unpack(KEYS, 1, 4)
if (redis.call('GET', installation) or '') ~= ARGV[1] then return 0 end
if ARGV[1] == '' and redis.call('EXISTS', states) == 1 then return -1 end
redis.call('SET', installation, ARGV[2])
for index = 1, #KEYS - 4 do
  local partition = ARGV[1 + 3 * index]
  redis.call('HSET', versions, partition, ARGV[3])
  redis.call('HSET', states, partition, ARGV[2 + 3 * index])
  redis.call('HSETNX', watermarks, partition, 0)
  redis.call('DEL', KEYS[4 + index])
  for page, blob in pairs(cmsgpack.unpack(ARGV[3 + 3 * index])) do
    redis.call('HSET', KEYS[4 + index], page, ARGV[blob])
  end
end
return 1
"""


class StoredJoin(NamedTuple):
    version: str
    state: JoinState
    bitmap_pages: dict[int, bytes]


class Commit(NamedTuple):
    """`expected` is the version of each partition that the steps follow from."""

    steps: Mapping[int, Step]
    expected: Mapping[int, str]
    delta: bytes
    version: str


_state_decoder = msgspec.msgpack.Decoder(JoinState)


def _keys(store: Store) -> list[str]:
    return [
        store.key("installation"),
        store.key("joins", "versions"),
        store.key("joins"),
        store.key("watermarks"),
    ]


def _bitmap_key(store: Store, partition: int) -> str:
    """The name is part of the stored layout."""
    return store.key("roster", partition)


def load_join(store: Store, partition: int) -> StoredJoin:
    keys = [*_keys(store)[1:3], _bitmap_key(store, partition)]
    version, state, pages = store.run(_LOAD, keys, [partition])
    if version is None:
        raise not_installed(store)
    bitmap = dict(zip(map(int, pages[::2]), pages[1::2], strict=True))
    return StoredJoin(version.decode(), _state_decoder.decode(state), bitmap)


def read_states(store: Store) -> dict[int, JoinState]:
    with store.client() as client:
        states = client.hgetall(store.key("joins"))
    return {int(partition): _state_decoder.decode(state) for partition, state in states.items()}


def commit_joins(store: Store, commit: Commit) -> list[int]:
    """Stores all or nothing, and returns the partitions whose stored version was not the expected one.

    That check makes zombie consumers and Redis rollbacks harmless. After Unavailable, send the same commit
    again: if the first one did land, the second sees its own version and does nothing.
    """
    keys = [*_keys(store), store.key("deltas"), store.key("deltas", "last")]
    described, blobs = [], []
    for partition, step in commit.steps.items():
        keys.append(_bitmap_key(store, partition))
        described.append(
            {
                "partition": partition,
                "expected": commit.expected[partition],
                "watermark": str(step.watermark),
                "pages": list(map(str, step.bitmap_pages)),
            }
        )
        blobs += [step.state, *step.bitmap_pages.values()]
    arguments = [
        commit.version,
        commit.delta,
        secrets.randbits(48),
        msgspec.msgpack.encode(described),
        *blobs,
    ]
    stale: list[int] | None = store.run(_COMMIT, keys, arguments)
    if stale is None:
        raise not_installed(store)
    return stale


def upgrade_layout(store: Store) -> Installation:
    """Call this before writing counts. Layout 1 is read as it is, but its releases cannot read what is added."""
    while (found := read_installation(store)).layout < LAYOUT:
        sweep_layout_1(store)
        write_installation(store, msgspec.structs.replace(found, layout=LAYOUT), found, {})
    return found


def write_installation(
    store: Store,
    installation: Installation,
    previous: Installation | None,
    restarted: Mapping[int, JoinState],
    bitmap_pages: Mapping[int, Mapping[int, bytes]] | None = None,
) -> bool:
    """Also restarts some joins from these states, holding only the rows in `bitmap_pages`.

    False if `previous` is not what is stored."""
    keys = [*_keys(store), *(_bitmap_key(store, partition) for partition in restarted)]
    with store.client() as client:
        stored = client.get(keys[0])
    # Compared by value, since an earlier release may have stored fewer fields.
    if previous != (stored and msgspec.json.decode(stored, type=Installation)):
        return False
    arguments: list[object] = [stored or b"", msgspec.json.encode(installation), new_version()]
    blobs: list[bytes] = []
    for partition, state in restarted.items():
        # The script's msgpack has no bytes, so each page comes as the number of a later argument.
        pages, first = (bitmap_pages or {}).get(partition, {}), 4 + 3 * len(restarted) + len(blobs)
        places = {str(page): place for place, page in enumerate(pages, first)}
        arguments += [partition, msgspec.msgpack.encode(state), msgspec.msgpack.encode(places)]
        blobs += pages.values()
    written = store.run(_INSTALL, keys, [*arguments, *blobs])
    if written < 0:
        raise BanditError(
            f"Redis at {store.address} has only part of namespace {store.namespace!r}: restore it from a snapshot, "
            f"or delete the keys {store.key('*')} and run `stream-bandit rebuild`"
        )
    return bool(written)
