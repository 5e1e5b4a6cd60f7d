"""Each counting rule, and each fault that users of similar systems have reported, on a case small enough to read."""

import tracemalloc

import numpy as np
import pytest

from stream_bandit import limits
from stream_bandit.arrays import hash_order
from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell
from stream_bandit.errors import BanditError
from stream_bandit.join import batch
from stream_bandit.join.labels import Kind, Label, Labels
from stream_bandit.join.partition import JoinState, PartitionJoin
from stream_bandit.join.rows import Rows, no_words
from stream_bandit.times import DAY, MINUTE
from tests.support.memory_join import MemoryJoin

WINDOW = GRACE = 30 * MINUTE
T = 1_800_000_000_000


def impression(name, at=0, arrival=None, **fields):
    timing = {"timestamp": T + at, "arrival": T + (at if arrival is None else arrival)}
    return {"impression_id": name, "experiment": "e", "arm": "a", **timing, **fields}


def click(name, at=0, arrival=None, **fields):
    return {
        "impression_id": name,
        "timestamp": T + at,
        "arrival": T + (at if arrival is None else arrival),
        **fields,
    }


def joined(events, until=0, **experiment):
    """The events are joined one at a time, so that later ones must correct what earlier ones counted."""
    join = MemoryJoin({"e": {"window": WINDOW, **experiment}}, GRACE)
    for offset, event in enumerate(events):
        join.route([event], offset)
        join.drain()
    join.route([], len(events), T + until)
    join.drain()
    return join


def nonzero(join):
    return {name: count for name, count in join.tallies.items() if count}


@pytest.mark.parametrize(
    ("events", "tallies"),
    [
        (
            [*map(impression, range(8)), *map(click, [*range(8), 0, 1])],
            {"impressions": 8, "clicks": 8, "duplicates": 2},
        ),
        ([click(1), impression(1, 5000)], {"impressions": 1, "clicks": 1}),
        ([impression(1), click(1, WINDOW)], {"impressions": 1, "clicks": 1}),
        ([impression(1), click(1, WINDOW + 1)], {"impressions": 1, "late_clicks": 1}),
        ([click(1, WINDOW + 1, 0), impression(1)], {"impressions": 1, "late_clicks": 1}),
        ([impression(1), click(1, -DAY, 10)], {"impressions": 1, "clicks": 1}),
        (
            [impression(1), click(1, WINDOW + 1, 5), click(1, 9)],
            {"impressions": 1, "clicks": 1, "duplicates": 1},
        ),
        ([impression(1), impression(1, 0, WINDOW + GRACE)], {"impressions": 1, "duplicates": 1}),
        ([impression(1), impression(1, 0, WINDOW + GRACE + 1)], {"impressions": 2}),
        ([impression(1), click(1, 5, WINDOW + GRACE + 1)], {"impressions": 1, "waiting_clicks": 1}),
        ([impression(1, 365 * DAY, 0), impression(2), click(2, 9)], {"impressions": 2, "clicks": 1}),
        ([impression(1, -900 * DAY, 0), click(1, 9 - 900 * DAY, 5)], {"impressions": 1, "clicks": 1}),
    ],
)
def test_tallies(events, tallies):
    assert nonzero(joined(events)) == tallies


def test_an_orphan_click_waits_then_is_unmatched_and_changes_no_counts():
    assert nonzero(joined([click(1)], WINDOW + GRACE)) == {"waiting_clicks": 1}
    closed = joined([click(1)], WINDOW + GRACE + 2 * MINUTE)
    assert nonzero(closed) == {"unmatched_clicks": 1}
    assert not closed.counts


def test_a_second_purchase_replaces_the_impressions_statistics():
    events = [
        impression(1, propensity=0.5),
        click(1, 5, value=3.0, event_id="a"),
        click(1, 9, value=4.0, event_id="b"),
    ]
    join = joined([*events, events[1]], reward="revenue")
    assert nonzero(join) == {"impressions": 1, "clicks": 1, "repeat_rewards": 1, "duplicates": 1}
    assert join.totals(columns.REWARD)["e", "a"] == 7
    assert join.totals(columns.WEIGHTED_REWARD_SQUARED)["e", "a"] == 14**2


def test_the_most_valuable_outcome_stands():
    events = [
        impression(1),
        *(click(1, at, outcome=name) for at, name in enumerate(["visit", "buy", "visit", "?"])),
    ]
    join = joined(events, reward="outcome", outcomes={"visit": 1.0, "buy": 9.0})
    assert join.totals(columns.outcome_column("buy")) == {("e", "a"): 1}
    assert not join.totals(columns.outcome_column("visit"))
    assert join.totals(columns.MISFITS) == {("e", "a"): 1}


def test_an_event_dated_next_year_is_bucketed_by_its_arrival():
    assert joined([impression(1, 365 * DAY, 0)]).counts["e"].column(columns.IMPRESSIONS).start.tolist() == [T]


def test_a_range_after_a_gap_is_turned_away_until_the_gap_is_filled():
    join = MemoryJoin({"e": WINDOW}, GRACE)
    events = [impression(number) for number in range(6)]
    join.route(events[:2])
    join.route(events[4:], 4, T + DAY)
    join.drain()
    assert join.state.position.cursors["topic"][0].has_gap
    assert (nonzero(join), join.state.position.watermark) == ({"impressions": 2}, 0)

    join.route(events[2:], 2)
    join.drain()
    assert not join.state.position.cursors["topic"][0].has_gap
    assert nonzero(join) == {"impressions": 6}


def test_an_unheard_source_keeps_windows_open():
    join = MemoryJoin({"e": WINDOW}, GRACE, sources=2)
    join.route([click(1)], progress=T + DAY)
    join.drain()
    join.route([impression(1)], progress=T + DAY, source=1)
    join.drain()
    assert nonzero(join) == {"impressions": 1, "clicks": 1}


def test_one_id_sent_for_ever_holds_one_row():
    join = MemoryJoin({"e": WINDOW}, GRACE)
    for start in range(0, 5000, 500):
        join.route([impression("undefined", at) for at in range(start, start + 500)], start, T + start)
        join.drain()
    assert (nonzero(join), join.join.size) == ({"impressions": 1, "duplicates": 4999}, 1)


def test_a_batch_of_a_later_format_is_refused():
    with pytest.raises(BanditError, match="format 9"):
        batch.decode(b"\xb5SB\x09anything")


def test_an_open_impression_takes_at_most_64_bytes():
    rng, size = np.random.default_rng(0), 10_000
    labels = [
        Label(Kind.IMPRESSION, DAY, "", "e", Cell("a"), WINDOW).encode(),
        Label(Kind.CLICK, DAY).encode(),
    ]
    tracemalloc.start()
    join = PartitionJoin(Labels(), JoinState(), {})
    worst = 0
    for number in range(80):
        keys = rng.integers(2**64, size=size, dtype=np.uint64)
        keys = np.append(keys, keys[: size // 50])
        offsets, zeros = np.arange(len(keys)) + number * len(keys), np.zeros(len(keys), np.uint32)
        label = (np.arange(len(keys)) >= size).astype(np.int32)
        rows = Rows(
            keys,
            zeros,
            label,
            T + offsets,
            T + offsets,
            np.full(len(keys), 0.5),
            zeros,
            offsets,
            no_words(len(keys)),
        )
        span = batch.Span("topic", 0, int(offsets[0]), int(offsets[-1]) + 1, T, True)
        header = batch.Header("installation", 1, {"topic": 1}, GRACE, WINDOW, [span])
        join.add(number, batch.Batch(header, labels, rows, zeros.astype(np.uint16), batch.NO_ROLES))
        join.settle()
        if number >= 30:
            worst = max(worst, tracemalloc.get_traced_memory()[0] / ((number + 1) * size))
    tracemalloc.stop()
    assert join.size == 80 * len(keys)
    assert 52 < worst <= 64


@pytest.mark.parametrize("bits", [4, 20, 64])
@pytest.mark.parametrize("size", [0, 1, 1000])
def test_hashes_are_ordered_even_when_only_their_low_bits_differ(bits, size):
    hashes = np.random.default_rng(0).integers(2**bits, size=size, dtype=np.uint64)
    assert hash_order(hashes).tolist() == hashes.argsort(kind="stable").tolist()


@pytest.mark.parametrize("seed", range(3))
def test_an_impression_takes_only_its_earliest_clicks_in_any_order_and_holds_no_others(seed):
    rng, most = np.random.default_rng(seed), limits.CLICKS_PER_IMPRESSION
    clicks = [
        click("x", at, 0, event_id=f"e{at}", value=at)
        for at in rng.integers(3 * most, size=6 * most).tolist()
    ]
    events = [*clicks[: seed * most], impression("x"), *clicks[seed * most :]]
    join = MemoryJoin({"e": {"window": WINDOW, "reward": "revenue"}}, GRACE)
    for first in range(0, len(events), 700):
        # No progress is made, so no copy is certain to be one.
        join.route(events[first : first + 700], first)
        join.drain()
        if seed:
            join.restart()
    join.drain()

    earliest = sorted({one["value"] for one in clicks})[:most]
    assert join.totals(columns.REWARD) == {("e", "a"): sum(earliest)}
    assert (join.tallies["repeat_rewards"], join.tallies["duplicates"]) == (most - 1, len(clicks) - most)
    assert join.join.size <= most + 2
    assert join.state.flooded_at == T
