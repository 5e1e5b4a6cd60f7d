"""The join equals the dictionary model for any order, batch cuts, repeated ranges, restarts and spills."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bandit import limits
from stream_bandit.join import batch, bitmap, contexts, held, partition
from stream_bandit.join.spill import Spill
from stream_bandit.times import DAY
from tests.support.memory_join import MemoryJoin
from tests.support.reference import expected_counts

GRACE = 300
SOURCES = 3
EXPERIMENTS = {
    "short": {"window": 100},
    "long": {"window": 700},
    "sales": {"window": 400, "reward": "revenue"},
    "funnel": {"window": 400, "reward": "outcome", "outcomes": {"visit": 1.0, "buy": 8.0}},
}

ids = st.integers(0, 5)
ages = st.sampled_from([0, 0, 50, 100, 400, 2000, -500])
impressions = st.fixed_dictionaries(
    {"impression_id": ids, "experiment": st.sampled_from(list(EXPERIMENTS)), "arm": st.sampled_from("ab")}
)
rewards = [{}, {}, {"value": 2.0}, {"value": 4.0}, {"outcome": "visit"}, {"outcome": "buy"}, {"outcome": "?"}]
rewards += [{"event_id": "x", "value": 16.0}, {"event_id": "y", "value": 32.0, "outcome": "buy"}]
clicks = st.builds(lambda name, reward: {"impression_id": name, **reward}, ids, st.sampled_from(rewards))
others = st.sampled_from([{"tally": "ignored"}, {"tally": "dead_letters"}])
gaps = st.sampled_from([1, 1, 1, 1, 40, 100, 399, 400, 1000])
timelines = st.lists(st.tuples(impressions | clicks | clicks | others, gaps, ages), min_size=5, max_size=60)


@pytest.fixture(autouse=True)
def small_structures(monkeypatch):
    """So that a few dozen rows fill several pages, runs and messages."""
    monkeypatch.setattr(bitmap, "_PAGE_BITS", 3)
    monkeypatch.setattr(bitmap, "_PAGE_ROWS", 8)
    monkeypatch.setattr(held, "_SMALL_BYTES", 800)
    monkeypatch.setattr(held, "_SMALL_FILTER", 16)
    monkeypatch.setattr(held, "_FILTERED_ROWS", 6)
    monkeypatch.setattr(contexts, "_SMALL_BYTES", 100)
    monkeypatch.setattr(partition, "_MOST_ROWS_AHEAD", 12)
    monkeypatch.setattr(limits, "UNIT_CLICKS_A_DAY", 2)
    monkeypatch.setattr(batch, "MAX_BYTES", 500)


def timed(timeline):
    arrival, events = 10_000, []
    for place, (event, gap, age) in enumerate(timeline):
        arrival += gap
        # No two clicks share a time, since the rules leave open which of two such stands.
        events.append({**event, "arrival": arrival, "timestamp": (arrival - age) // 100 * 100 + place})
    return events


def run_with_faults(events, rng, end, key_of, remember=0, experiments=EXPERIMENTS):
    partitions = [[] for _ in range(SOURCES)]
    for event in events:
        rng.choice(partitions).append(event)
    join = MemoryJoin(
        experiments, GRACE, SOURCES, key_of, remember, Spill(budget=rng.choice([0, 500, 10**9]))
    )
    routed = dict.fromkeys(range(SOURCES), 0)
    pace = [rng.choice([1, 1, 10]) for _ in partitions]
    while routed:
        [source] = rng.choices(list(routed), [pace[source] for source in routed])
        partition = partitions[source]
        start = routed[source] if rng.random() < 0.8 else rng.randint(0, routed[source])
        stop = min(start + rng.choice([1, 1, 2, 6, 20]), len(partition))
        progress = partition[stop]["arrival"] if stop < len(partition) else end
        join.route(partition[start:stop], start, progress, source)
        routed[source] = max(routed[source], stop)
        if stop == len(partition):
            del routed[source]
        for chance, act in (
            (0.5, lambda: join.restore(rng.choice([1, 3, None]))),
            (0.4, lambda: join.join.count_ahead()),
            (0.8, lambda: join.read(rng.choice([1, 3, None]))),
            (0.6, join.commit),
            (0.15, join.restart),
            (0.1, lambda: join.commit(lands=False)),
        ):
            if rng.random() < chance:
                act()
    join.drain()
    return join


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    timelines,
    st.integers(0, 2**32),
    st.sampled_from([0, 700, 5000]),
    st.booleans(),
    st.sampled_from([0, 2500]),
)
def test_any_history_gives_the_models_counts(timeline, seed, silence, keys_collide, remember):
    events = timed(timeline)
    end = events[-1]["arrival"] + silence
    key_of = (lambda name: int(name.isdigit() and int(name) % 2)) if keys_collide else hash_of
    join = run_with_faults(events, random.Random(seed), end, key_of, remember)

    join.assert_equals(expected_counts(events, EXPERIMENTS, GRACE, end, remember))
    if silence == 5000:
        assert (join.join.size, join.pages) == (0, {})


WITH_CONVERSIONS = {
    "clicks": {"window": 400, "conversion_window": 1500},
    "sales": {"window": 400, "reward": "revenue", "conversion_window": 3000},
    "funnel": EXPERIMENTS["funnel"] | {"conversion_window": 700},
    "without": {"window": 400, "reward": "revenue"},
}


@st.composite
def visits(draw):
    """Events in any order. An id's impressions are alike, as when a producer sends again."""
    events = []
    for name in range(draw(st.integers(3, 14))):
        shown = {
            "experiment": draw(st.sampled_from(list(WITH_CONVERSIONS))),
            "arm": draw(st.sampled_from("ab")),
        }
        shown |= {"impression_id": name, "unit": draw(st.integers(0, 1))}
        at = draw(st.integers(0, 40)) * 100
        events += [(shown, at)] * draw(st.integers(0, 2))
        for reward in draw(st.lists(st.sampled_from(rewards), max_size=3)):
            events.append(({"impression_id": name, **reward}, at + draw(st.sampled_from([0, 100, 500]))))
    for _ in range(draw(st.integers(0, 10))):
        conversion = {"unit": draw(st.integers(0, 2)), "event_id": draw(st.sampled_from("tuvwxyz"))}
        conversion |= draw(st.sampled_from(rewards[:7])) | draw(
            st.sampled_from([{}, {"arms": ["a"]}, {"arms": ["b", "c"]}])
        )
        events.append((conversion, draw(st.integers(0, 60)) * 100))
    stamped = [
        {**event, "timestamp": 10_000 + at + place * ("arm" not in event)}
        for place, (event, at) in enumerate(events)
    ]
    return [
        {**event, "arrival": 20_000 + 90 * place}
        for place, event in enumerate(draw(st.permutations(stamped)))
    ]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(visits(), st.integers(0, 2**32), st.sampled_from([0, 700, 2 * DAY]))
def test_any_order_gives_the_models_conversions_and_discounts(events, seed, silence):
    end = 20_000 + 90 * len(events) + silence
    join = run_with_faults(events, random.Random(seed), end, hash_of, 10_000, WITH_CONVERSIONS)
    join.assert_equals(expected_counts(events, WITH_CONVERSIONS, GRACE, end, 10_000))
    if silence > DAY:
        assert (join.join.size, join.pages) == (0, {})


def hash_of(name):
    return random.Random(name).getrandbits(64)


def test_a_long_stream_with_restarts_after_entries_expired():
    rng = random.Random(1)
    timeline = []
    for number in range(3000):
        name = max(number - int(rng.expovariate(1 / 150)), 0) // 2
        event = {"experiment": rng.choice(list(EXPERIMENTS)), "arm": "a"} if rng.random() < 0.6 else {}
        timeline.append(({"impression_id": name, **event}, rng.randint(1, 5), 0))
    events = [{**event, "timestamp": event["arrival"]} for event in timed(timeline)]
    join = run_with_faults(events, rng, events[-1]["arrival"], hash_of)

    expected = expected_counts(events, EXPERIMENTS, GRACE, join.state.position.closed_until)
    assert (
        min(expected.tallies[name] for name in ("clicks", "late_clicks", "unmatched_clicks", "duplicates"))
        > 10
    )
    join.assert_equals(expected)
