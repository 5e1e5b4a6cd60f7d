"""Each experiment's history, as a list in Redis. `write_experiments` appends to it."""

import zlib
from collections.abc import Mapping, Sequence

import msgspec

from stream_bandit.experiments.history import FORMAT, HistoryEntry
from stream_bandit.store.connection import Store
from stream_bandit.versions import check_version, version_of

# The newest change is kept whatever its size.
KEPT_CHANGES = 5_000
KEPT_BYTES = 2 * 1024 * 1024

_TRIM = """#!lua flags=allow-oom
local entries, kept, bytes = redis.call('LRANGE', KEYS[1], -ARGV[1], -1), 0, 0
while kept < #entries do
  bytes = bytes + #entries[#entries - kept]
  if kept > 0 and bytes > tonumber(ARGV[2]) then break end
  kept = kept + 1
end
redis.call('LTRIM', KEYS[1], -kept, -1)
"""


def history_key(store: Store, name: str) -> str:
    return store.key("history", name)


def read_history(store: Store, name: str, last: int = KEPT_CHANGES) -> list[HistoryEntry]:
    return list(map(decode_entry, read_encoded_history(store, name, last)))


def read_encoded_history(store: Store, name: str, last: int = KEPT_CHANGES) -> list[bytes]:
    with store.client() as client:
        blobs: list[bytes] = client.lrange(history_key(store, name), -last, -1)
        return blobs


def restore_history(store: Store, name: str, blobs: Sequence[bytes]) -> None:
    """Replaces it, so that it may be done again."""
    with store.client() as client:
        client.unlink(history_key(store, name))
        if blobs:
            client.rpush(history_key(store, name), *blobs)


def trim_history(store: Store, name: str) -> None:
    store.run(_TRIM, [history_key(store, name)], [KEPT_CHANGES, KEPT_BYTES])


def encode_entry(entry: HistoryEntry) -> bytes:
    return zlib.compress(msgspec.json.encode(entry))


def decode_entry(blob: bytes) -> HistoryEntry:
    return parse_entry(zlib.decompress(blob))


def parse_entry(json: bytes | msgspec.Raw) -> HistoryEntry:
    check_version("a recorded change", version_of(json), FORMAT)
    return msgspec.json.decode(json, type=HistoryEntry)


class Applied(msgspec.Struct):
    """What the last `apply` left. It is noted even if nothing changed, since the file then has caught up."""

    version: str
    # The pauses, `frozen` and `excluded` that the file spelt out, each as an arm or None, and a field.
    switches: Sequence[tuple[str | None, str]]
    format: int = FORMAT


def read_applied(store: Store, name: str) -> Applied | None:
    """A note in a later format counts as none, which only makes `apply` more careful."""
    with store.client() as client:
        blob = client.hget(store.key("applied"), name)
    if blob is None or version_of(blob) > FORMAT:
        return None
    return msgspec.json.decode(blob, type=Applied)


def write_applied(store: Store, by_name: Mapping[str, Applied]) -> None:
    if by_name:
        with store.client() as client:
            notes = {name: msgspec.json.encode(applied) for name, applied in by_name.items()}
            client.hset(store.key("applied"), mapping=notes)
