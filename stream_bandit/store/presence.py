"""Which consumers are running, as each reports of itself. No count depends on it."""

import msgspec

from stream_bandit.store.connection import Store
from stream_bandit.store.samples import sample_if_due
from stream_bandit.times import SECOND

_ABSENT_AFTER = 15 * SECOND


class Presence(msgspec.Struct):
    name: str
    sources: list[str]
    paused: list[str]
    shuffle_partitions: list[int]
    restoring: list[int]
    open_rows: int
    memory_bytes: int
    problems: list[str] = []
    seen_at: int = 0
    # Since then it has worked on these very partitions, without a restore or an outage.
    steady_since: int = 0


def server_time(store: Store) -> int:
    """One clock for all, since consumers' own may differ."""
    seconds, microseconds = store.run("return redis.call('TIME')", [store.key("consumers")])
    return int(seconds) * SECOND + int(microseconds) // 1000


def announce(store: Store, presence: Presence, is_working: bool = True) -> None:
    """Also keeps the namespace's samples, since some consumer calls this every second."""
    now = presence.seen_at = presence.steady_since = server_time(store)
    sample_if_due(store, now)
    with store.client() as client:
        if (
            is_working
            and not presence.restoring
            and (blob := client.hget(store.key("consumers"), presence.name))
        ):
            last = msgspec.json.decode(blob, type=Presence)
            has_same_work = (last.sources, last.shuffle_partitions) == (
                presence.sources,
                presence.shuffle_partitions,
            )
            if has_same_work and now - last.seen_at <= _ABSENT_AFTER:
                presence.steady_since = last.steady_since
        client.hset(store.key("consumers"), presence.name, msgspec.json.encode(presence))


def withdraw(store: Store, *names: str) -> None:
    with store.client() as client:
        client.hdel(store.key("consumers"), *names)


def read_consumers(store: Store) -> list[Presence]:
    """Also forgets those that died without a word."""
    with store.client() as client:
        known = [msgspec.json.decode(blob, type=Presence) for blob in client.hvals(store.key("consumers"))]
    since = server_time(store) - _ABSENT_AFTER
    if gone := [one.name for one in known if one.seen_at < since]:
        withdraw(store, *gone)
    return sorted((one for one in known if one.seen_at >= since), key=lambda one: one.name)
