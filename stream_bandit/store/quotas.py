"""Caps on the names that producers can make up, shared by all consumers, so that counts stay bounded."""

from stream_bandit.store.connection import Store

_ADMIT = """#!lua
if redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 1 then return 1 end
if redis.call('SCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
return redis.call('SADD', KEYS[1], ARGV[1])
"""


class Quota:
    """Admits the first `limit` names of one kind that any consumer asks about."""

    def __init__(self, store: Store, generation: str, kind: str, limit: int) -> None:
        self._store = store
        self._key = store.key("names", generation, kind)
        self._limit = limit
        self._admitted: set[str] = set()
        self._is_full = False

    def admits(self, name: str) -> bool:
        if name not in self._admitted and not self._is_full:
            if self._store.run(_ADMIT, [self._key], [name, self._limit]):
                self._admitted.add(name)
            else:
                with self._store.client() as client:
                    self._admitted = {member.decode() for member in client.smembers(self._key)}
                self._is_full = True
        return name in self._admitted
