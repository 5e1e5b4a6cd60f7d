"""The last hour's tallies and progress, a sample a minute, by which `status` judges. No count depends on them."""

from collections.abc import Collection
from typing import Self

import msgspec

from stream_bandit.join.partition import JoinState
from stream_bandit.join.rules import Tally
from stream_bandit.store.connection import Store
from stream_bandit.store.joins import read_states
from stream_bandit.times import HOUR, MINUTE


class Sample(msgspec.Struct):
    # By Redis's clock.
    time: int
    events: dict[str, int]
    progress: int

    @classmethod
    def of(cls, states: Collection[JoinState], time: int) -> Self:
        events = {tally.name: sum(state.tallies[tally] for state in states) for tally in Tally}
        return cls(time, events, min((state.position.watermark for state in states), default=0))


def sample_if_due(store: Store, now: int) -> None:
    key = store.key("samples")
    with store.client() as client:
        if not client.zcount(key, now - MINUTE, now):
            client.zadd(key, {msgspec.json.encode(Sample.of(read_states(store).values(), now)): now})
            client.zremrangebyscore(key, "-inf", now - HOUR)


def read_samples(store: Store, now: int) -> list[Sample]:
    """Oldest first. There are none for the time in which no consumer ran."""
    with store.client() as client:
        blobs = client.zrangebyscore(store.key("samples"), now - HOUR, now)
    return [msgspec.json.decode(blob, type=Sample) for blob in blobs]
