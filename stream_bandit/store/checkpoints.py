"""Counts in Redis: each experiment's last checkpoint, plus a stream of the deltas committed since.

A commit appends one delta, so it costs what it changed, however long the history. Experiments are spread over
shards, and each shard's checkpoint has a cursor into the stream. A delta's id is `<sequence>-<random>`,
and it names the one before it, so a reader can tell when the stream was trimmed past it or Redis lost writes.
"""

import secrets
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from stream_bandit.counts.table import Counts
from stream_bandit.store.connection import Store
from stream_bandit.store.retired import records_of, retired_keys
from stream_bandit.store.versioned import VersionedHash, new_version

BEGINNING = "0-0"
_PAGE = 200

_LOAD = """#!lua flags=no-writes
return {redis.call('HGET', KEYS[1], ARGV[1]), redis.call('HGETALL', KEYS[2])}
"""

_CHECKPOINT = """#!lua
local cursors, counts, deltas = KEYS[1], KEYS[2], KEYS[3]
local shard, shards, expected, cursor = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local stored = redis.call('HGET', cursors, shard) or '0-0'
if stored ~= expected or #redis.call('XRANGE', deltas, cursor, cursor) == 0 then return 0 end
-- Each further key is a list of retired totals, and has one record among the arguments. Then come the tables.
for i = 4, #KEYS do redis.call('RPUSH', KEYS[i], ARGV[i + 1]) end
for i = #KEYS + 2, #ARGV, 2 do redis.call('HSET', counts, ARGV[i], ARGV[i + 1]) end
redis.call('HSET', cursors, shard, cursor)
local all = redis.call('HVALS', cursors)
if #all == shards then
  local least = math.huge
  for _, one in ipairs(all) do least = math.min(least, tonumber(string.match(one, '%d+'))) end
  redis.call('XTRIM', deltas, 'MINID', string.format('%d', least))
end
return 1
"""

APPEND_DELTA = """
local function append_delta(deltas, last, token, counts)
  local previous = redis.call('GET', last) or '0-0'
  local id = string.format('%d-%s', string.match(previous, '%d+') + 1, token)
  redis.call('XADD', deltas, id, 'previous', previous, 'counts', counts)
  redis.call('SET', last, id)
end
"""
_APPEND = f"#!lua{APPEND_DELTA}append_delta(KEYS[1], KEYS[2], ARGV[1], ARGV[2])"
_APPEND_WITH = f"""#!lua{APPEND_DELTA}
local head = redis.call('GET', KEYS[4]) or ''
if head == ARGV[4] then return 1 end
if head ~= ARGV[3] then return 0 end
append_delta(KEYS[1], KEYS[2], ARGV[1], ARGV[2])
redis.call('HSET', KEYS[3], ARGV[5], ARGV[6])
redis.call('SET', KEYS[4], ARGV[4])
return 1
"""


class CursorLost(Exception):
    """The stream no longer goes on from this cursor: it was trimmed past it, or Redis lost writes."""


class Checkpoint(NamedTuple):
    cursor: str
    counts: dict[str, Counts]
    # The daily totals of the arms that have left those counts since the last checkpoint.
    retired: Mapping[str, Counts] = {}


class Delta(NamedTuple):
    id: str
    size: int
    # Encoded Counts, by generation.
    counts: dict[str, memoryview]


_delta_decoder = msgspec.msgpack.Decoder(dict[str, memoryview])


def shard_of(generation: str, shards: int) -> int:
    return zlib.crc32(generation.encode()) % shards


def sequence_of(cursor: str) -> int:
    return int(cursor.partition("-")[0])


def encode_delta(by_generation: Mapping[str, Counts]) -> bytes:
    if not by_generation:
        return b""
    return msgspec.msgpack.encode(
        {generation: counts.encode() for generation, counts in by_generation.items()}
    )


def append_delta(store: Store, by_generation: Mapping[str, Counts]) -> None:
    """Adds counts that no join made, as `import` does. Not safe to repeat for one generation."""
    keys = [store.key("deltas"), store.key("deltas", "last")]
    store.run(_APPEND, keys, [secrets.randbits(48), encode_delta(by_generation)])


def append_delta_with(
    store: Store,
    by_generation: Mapping[str, Counts],
    records: VersionedHash,
    head: str,
    field: str,
    record: bytes,
) -> str | None:
    """Adds counts, and a record of them, together or not at all. Returns the records' new head, or None if they
    have changed since `head`. That makes it safe to repeat."""
    keys = [store.key("deltas"), store.key("deltas", "last"), records.values, records.head]
    arguments = [
        secrets.randbits(48),
        encode_delta(by_generation),
        head,
        new_head := new_version(),
        field,
        record,
    ]
    return new_head if store.run(_APPEND_WITH, keys, arguments) else None


def read_progress(store: Store) -> int:
    """The arrival time up to which all events are in the counts; 0 until every source has been heard."""
    with store.client() as client:
        return min(map(int, client.hvals(store.key("watermarks"))), default=0)


def load_checkpoint(store: Store, shard: int) -> Checkpoint:
    keys = [store.key("counts", "cursors"), store.key("counts", shard)]
    cursor, flat = store.run(_LOAD, keys, [shard])
    counts = {name.decode(): Counts.decode(blob) for name, blob in zip(flat[::2], flat[1::2], strict=True)}
    return Checkpoint(cursor.decode() if cursor else BEGINNING, counts)


def write_checkpoint(store: Store, shard: int, shards: int, expected: str, changed: Checkpoint) -> bool:
    """False if the stored cursor is not `expected`, as when this is repeated, or the new one is not in the stream.

    The new cursor must be a later one: it is how readers tell that a table and its retired totals belong together."""
    keys = [store.key("counts", "cursors"), store.key("counts", shard), store.key("deltas")]
    arguments: list[object] = [shard, shards, expected, changed.cursor]
    for generation, daily in changed.retired.items():
        keys += retired_keys(store, generation)
        arguments += records_of(daily)
    for generation, counts in changed.counts.items():
        arguments += [generation, counts.encode()]
    return bool(store.run(_CHECKPOINT, keys, arguments))


def deltas_after(store: Store, cursor: str) -> Iterator[Delta]:
    """Raises CursorLost."""
    with store.client() as client:
        last = (client.get(store.key("deltas", "last")) or BEGINNING.encode()).decode()
    while cursor != last:
        with store.client() as client:
            entries = client.xrange(store.key("deltas"), f"({cursor}", last, count=_PAGE)
        if not entries or entries[0][1][b"previous"].decode() != cursor:
            raise CursorLost
        for entry_id, fields in entries:
            cursor = entry_id.decode()
            yield Delta(cursor, len(fields[b"counts"]), _delta_decoder.decode(fields[b"counts"]))
