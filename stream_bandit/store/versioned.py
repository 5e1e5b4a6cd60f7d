"""A Redis hash that many processes follow cheaply: one small read tells whether anything has changed."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from stream_bandit.store.connection import Store

_WRITE = """#!lua
local values, versions, head, recent = unpack(KEYS, 1, 4)
local last = #ARGV - (#KEYS - 4)
for i = 3, last, 4 do
  local expected = ARGV[i + 1]
  if expected ~= '*' and (redis.call('HGET', versions, ARGV[i]) or '') ~= expected then return 0 end
end
for i = 3, last, 4 do
  redis.call('HSET', versions, ARGV[i], ARGV[i + 2])
  redis.call('HSET', values, ARGV[i], ARGV[i + 3])
end
for i = 5, #KEYS do redis.call('RPUSH', KEYS[i], ARGV[last + i - 4]) end
redis.call('SET', head, ARGV[1])
redis.call('LPUSH', recent, ARGV[2], ARGV[1])
redis.call('LTRIM', recent, 0, 31)
return 1
"""

# `recent` has, newest first, each of the last writes' head and then its fields.
_WRITES_SINCE = """#!lua flags=no-writes
local writes = {}
for i = 0, 30, 2 do
  local head = redis.call('LINDEX', KEYS[1], i)
  if head == ARGV[1] then return writes end
  if not head then break end
  table.insert(writes, {head, redis.call('LINDEX', KEYS[1], i + 1)})
end
return false
"""


def new_version() -> str:
    """Random, so that a Redis that has lost writes cannot reach the same version with other contents."""
    return secrets.token_hex(8)


class VersionedHash:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.values = store.key(name)
        self.versions, self.head, self.recent = (
            store.key(name, part) for part in ("versions", "head", "recent")
        )

    def read(self, field: str) -> bytes | None:
        with self.store.client() as client:
            blob: bytes | None = client.hget(self.values, field)
            return blob

    def write(
        self,
        entries: Mapping[str, tuple[str, bytes]],
        expected: Mapping[str, str] | None = None,
        appended: Sequence[tuple[str, bytes]] = (),
    ) -> bool:
        """Stores each field's version and value, unless a field in `expected` has another version now.

        In the same step, each of `appended` is added to the list that its key names."""
        arguments: list[str | bytes] = [new_version(), msgspec.msgpack.encode(list(entries))]
        for field, (version, blob) in entries.items():
            arguments += [field, (expected or {}).get(field, "*"), version, blob]
        keys = [self.values, self.versions, self.head, self.recent, *(key for key, _ in appended)]
        return bool(self.store.run(_WRITE, keys, [*arguments, *(item for _, item in appended)]))


class Watcher[Value]:
    """A decoded copy of a hash. `current` is replaced whole, so other threads may read it at any time.

    A value that cannot be decoded fails the refresh. If `lenient`, its field keeps its last value instead, and is
    listed in `unreadable`."""

    def __init__(
        self, source: VersionedHash, decode: Callable[[bytes], Value], lenient: bool = False
    ) -> None:
        self.current: dict[str, Value] = {}
        self.unreadable: dict[str, Exception] = {}
        self._lenient = lenient
        self._source = source
        self._decode = decode
        self._head: bytes | None = None
        self._versions: dict[str, bytes] = {}

    def refresh(self) -> set[str]:
        """Returns the fields that changed or vanished. Raises Unavailable, keeping what it has."""
        source = self._source
        with source.store.client() as client:
            head = client.get(source.head)
            if head == self._head:
                return set()
            if writes := source.store.run(_WRITES_SINCE, [source.recent], [self._head or ""]):
                head, gone = writes[0][0], set()
                stale = {field for _, fields in writes for field in msgspec.msgpack.decode(fields)}
                # Their versions are not asked for, so a later comparison will read them again.
                versions = self._versions | dict.fromkeys(stale, b"")
            else:
                versions = {
                    field.decode(): version for field, version in client.hgetall(source.versions).items()
                }
                stale = {field for field, version in versions.items() if self._versions.get(field) != version}
                gone = self._versions.keys() - versions.keys()
            blobs = client.hmget(source.values, list(stale)) if stale else []
        current = dict(self.current)
        for field in gone:
            current.pop(field, None)
        self.unreadable = {field: why for field, why in self.unreadable.items() if field not in stale | gone}
        for field, blob in zip(stale, blobs, strict=True):
            try:
                if blob:
                    current[field] = self._decode(blob)
            except Exception as error:
                if not self._lenient:
                    raise
                self.unreadable[field] = error
        self.current, self._head, self._versions = current, head, versions
        return gone | (stale & current.keys())


def any_changed(*watchers: Watcher[Any]) -> bool:
    """One round trip for several watchers of one store. Raises Unavailable."""
    with watchers[0]._source.store.client() as client:
        heads: list[bytes | None] = client.mget([watcher._source.head for watcher in watchers])
    return heads != [watcher._head for watcher in watchers]
