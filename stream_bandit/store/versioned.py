"""A Redis hash that many processes follow cheaply: one small read tells whether anything has changed."""

import secrets
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from stream_bandit.store.connection import Store

_Value = TypeVar("_Value")

_WRITE = """#!lua
local values, versions, head = KEYS[1], KEYS[2], KEYS[3]
for i = 2, #ARGV, 4 do
  local expected = ARGV[i + 1]
  if expected ~= '*' and (redis.call('HGET', versions, ARGV[i]) or '') ~= expected then return 0 end
end
for i = 2, #ARGV, 4 do
  redis.call('HSET', versions, ARGV[i], ARGV[i + 2])
  redis.call('HSET', values, ARGV[i], ARGV[i + 3])
end
redis.call('SET', head, ARGV[1])
return 1
"""


def new_version() -> str:
    """Random, so that a Redis that has lost writes cannot reach the same version with other contents."""
    return secrets.token_hex(8)


class VersionedHash:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.keys = self.values, self.versions, self.head = (
            store.key(name),
            store.key(name, "versions"),
            store.key(name, "head"),
        )

    def read(self, field: str) -> bytes | None:
        with self.store.client() as client:
            blob: bytes | None = client.hget(self.values, field)
            return blob

    def write(
        self, entries: Mapping[str, tuple[str, bytes]], expected: Mapping[str, str] | None = None
    ) -> bool:
        """Stores each field's version and value, unless a field in `expected` has another version now."""
        arguments: list[str | bytes] = [new_version()]
        for field, (version, blob) in entries.items():
            arguments += [field, (expected or {}).get(field, "*"), version, blob]
        return bool(self.store.run(_WRITE, self.keys, arguments))


class Watcher(Generic[_Value]):
    """A decoded copy of a hash. `current` is replaced whole, so other threads may read it at any time."""

    def __init__(self, source: VersionedHash, decode: Callable[[bytes], _Value]) -> None:
        self.current: dict[str, _Value] = {}
        self._source = source
        self._decode = decode
        self._head: bytes | None = None
        self._versions: dict[bytes, bytes] = {}

    def refresh(self) -> set[str]:
        """Returns the fields that changed or vanished. Raises Unavailable, keeping what it has."""
        with self._source.store.client() as client:
            head = client.get(self._source.head)
            if head == self._head:
                return set()
            versions = client.hgetall(self._source.versions)
            stale = [field for field, version in versions.items() if self._versions.get(field) != version]
            blobs = client.hmget(self._source.values, stale) if stale else []
        gone = {field.decode() for field in self._versions.keys() - versions.keys()}
        fresh = {field.decode(): self._decode(blob) for field, blob in zip(stale, blobs, strict=True) if blob}
        self.current = {name: value for name, value in self.current.items() if name not in gone} | fresh
        self._head, self._versions = head, versions
        return gone | fresh.keys()
