"""The namespace's secret key, with which units are hashed."""

import secrets

from stream_bandit.events.units import UnitHasher
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import not_installed

_KEY_BYTES = 32

# A wiped Redis gets no new key, since `rebuild` will bring back the old one.
_CLAIM = """#!lua
if redis.call('EXISTS', KEYS[2]) == 0 then return false end
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET') or ARGV[1]
"""


def read_unit_hasher(store: Store) -> UnitHasher:
    """A namespace that has no key yet gets one. Raises BanditError."""
    return UnitHasher(find_unit_key(store) or claim_unit_key(store))


def find_unit_key(store: Store) -> bytes | None:
    with store.client() as client:
        key: bytes | None = client.get(store.key("unit-key"))
    return key


def restore_unit_key(store: Store, key: bytes) -> None:
    """For a wiped Redis, before it has its installation again."""
    with store.client() as client:
        client.set(store.key("unit-key"), key)


def claim_unit_key(store: Store, key: bytes | None = None) -> bytes:
    """Stores `key`, or a random one, unless another process was first. Returns the one that stands."""
    keys = [store.key("unit-key"), store.key("installation")]
    kept: bytes | None = store.run(_CLAIM, keys, [key or secrets.token_bytes(_KEY_BYTES)])
    if kept is None:
        raise not_installed(store)
    return kept
