"""What is wrong with the set-up, as far as Redis alone shows it. `status` and the dashboard's first page say these."""

from collections.abc import Collection, Iterator

from stream_bandit import limits
from stream_bandit.join.partition import JoinState
from stream_bandit.store.connection import Store
from stream_bandit.store.failures import read_failures
from stream_bandit.store.joins import read_states
from stream_bandit.store.presence import Presence, read_consumers, server_time
from stream_bandit.store.samples import Sample, read_samples
from stream_bandit.times import HOUR

# Where impressions have been counted before, fewer messages than this may just be a quiet hour's.
_MANY_IGNORED = 1_000


def read_setup_problems(store: Store) -> list[str]:
    states, now = read_states(store).values(), server_time(store)
    return list(
        setup_problems(
            store, read_consumers(store), states, [*read_samples(store, now), Sample.of(states, now)]
        )
    )


def setup_problems(
    store: Store, consumers: list[Presence], states: Collection[JoinState], samples: list[Sample]
) -> Iterator[str]:
    """The last of `samples` is the present."""
    if not consumers:
        yield "no consumer is running: start `stream-bandit consume`"
    yield from dict.fromkeys(problem for one in consumers for problem in one.problems)
    yield from map(str, read_failures(store))

    first, last = samples[0].events, samples[-1].events
    ignored = last["ignored"] - first["ignored"] if last["impressions"] else last["ignored"] * _MANY_IGNORED
    if ignored >= _MANY_IGNORED and last["impressions"] == first["impressions"]:
        yield (
            "messages are ignored, and none becomes an impression: a `where` leaves them out, or their experiment is "
            "not defined. See `stream-bandit preview`"
        )
    if any(state.flooded_at > samples[-1].time - HOUR for state in states):
        yield (
            f"one impression_id had over {limits.CLICKS_PER_IMPRESSION:,} events in the last hour, or one unit over "
            f"{limits.CONVERSIONS_PER_UNIT:,} conversions, and the rest count as duplicates: "
            "look for a producer that sends a constant or an unexpanded macro"
        )
