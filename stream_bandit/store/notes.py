"""Notes that commands and consumers leave for `status` and `dead-letters list`. No count depends on them."""

from collections.abc import Iterable, Mapping

import msgspec

from stream_bandit.store.connection import Store

Origin = tuple[str, int, int]

_RAISE = """#!lua
for index = 1, #ARGV, 2 do
  local offset = tonumber(ARGV[index + 1])
  if offset == 0 or offset > tonumber(redis.call('HGET', KEYS[1], ARGV[index]) or 0) then
    redis.call('HSET', KEYS[1], ARGV[index], ARGV[index + 1])
  end
end
"""


def expect_joined(store: Store, offsets: Mapping[int, int]) -> None:
    """Says that each shuffle partition holds events up to this offset that no source offset stands for. Many
    consumers say so at once, so the highest stands, until 0 takes it back."""
    store.run(_RAISE, [store.key("expected-offsets")], [part for pair in offsets.items() for part in pair])


def read_expected(store: Store) -> dict[int, int]:
    with store.client() as client:
        return {int(at): int(offset) for at, offset in client.hgetall(store.key("expected-offsets")).items()}


def note_retried(store: Store, origins: Iterable[Origin]) -> None:
    """Replaces the list, so that it never outgrows the dead-letter topic."""
    offsets: dict[str, dict[int, list[int]]] = {}
    for stream, partition, offset in origins:
        offsets.setdefault(stream, {}).setdefault(partition, []).append(offset)
    with store.client() as client:
        client.set(store.key("retried"), msgspec.msgpack.encode(offsets))


def read_retried(store: Store) -> set[Origin]:
    with store.client() as client:
        blob = client.get(store.key("retried"))
    streams = msgspec.msgpack.decode(blob).items() if blob else ()
    return {(name, at, offset) for name, one in streams for at, offsets in one.items() for offset in offsets}


def note_matched(store: Store, names: list[str]) -> None:
    """Says that a message has met these mapped paths and conditions."""
    if names:
        with store.client() as client:
            client.sadd(store.key("matched"), *names)


def read_matched(store: Store) -> set[str]:
    with store.client() as client:
        return {name.decode() for name in client.smembers(store.key("matched"))}
