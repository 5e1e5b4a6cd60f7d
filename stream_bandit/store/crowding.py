"""Which experiments have more names of some kind active than there are places for. No count depends on it."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from stream_bandit import limits, times
from stream_bandit.store.connection import Store


class Quota(NamedTuple):
    """The places for one kind of an experiment's names. `kind` is a plural, as users read it."""

    experiment: str
    generation: str
    kind: str
    limit: int

    @property
    def warning(self) -> str:
        return (
            f"More than {self.limit:,} {self.kind} are active at once, which is the limit. The busiest keep their "
            "places. Impressions of the others are counted together, so nothing is learned about each."
        )


def note_crowded(store: Store, latest: Mapping[Quota, int]) -> None:
    """`latest` has the time of the newest impression that each quota turned away."""
    with store.client() as client:
        members = {msgspec.json.encode(quota): time for quota, time in latest.items()}
        client.zadd(store.key("crowded"), members, gt=True)
        client.zremrangebyscore(store.key("crowded"), "-inf", times.now() - limits.ACTIVE)


def read_crowded(store: Store, now: int) -> dict[str, list[Quota]]:
    """By generation, the quotas that have turned away a name which is still active."""
    with store.client() as client:
        members = client.zrangebyscore(store.key("crowded"), now - limits.ACTIVE, "+inf")
    crowded: dict[str, list[Quota]] = {}
    for quota in sorted(msgspec.json.decode(member, type=Quota) for member in members):
        crowded.setdefault(quota.generation, []).append(quota)
    return crowded
