"""Rows that are remembered on disk, and restores that go on behind the counting."""

import random
import signal

import pytest
import redis

from stream_bandit import times
from stream_bandit.counts import columns
from stream_bandit.store.joins import read_states
from tests.faults.harness import Load, last_words, start_sabotaged, wait_for_consumers
from tests.support import traffic
from tests.support.reference import expected_counts
from tests.support.waiting import wait_until

SHOP = {"name": "shop", "arms": ["a", "b"], "reward": "revenue", "conversions": {"window": "2d"}}
SHOP_RULES = {"shop": {"window": traffic.WINDOW, "reward": "revenue", "conversion_window": 2 * times.DAY}}


def spilled_files(process):
    with open(f"/proc/{process.pid}/maps") as maps:
        return sum("/spill/" in line for line in maps)


def shopping(seed):
    """In no order, with copies. Some units click too often, and some purchases follow no click."""
    rng, start, events = random.Random(seed), times.now() - 4 * times.DAY, []
    for number in range(3000):
        at, unit = start + number * 100_000, int(rng.paretovariate(0.3)) % 300
        events.append({"impression_id": number, "experiment": "shop", "arm": rng.choice("ab"), "unit": unit})
        events[-1]["timestamp"] = at
        if rng.random() < 0.4:
            events.append({"impression_id": number, "timestamp": at + 1000})
        if rng.random() < 0.2:
            limit = rng.choice([{}, {"arms": ["b"]}])
            events.append(
                {"unit": unit, "event_id": number, "value": number, "timestamp": at + 5000, **limit}
            )
    events += rng.sample(events, 300)
    return rng.sample(events, len(events))


def send_shopping(system, events):
    for topic, marks in (
        ("impressions", (True, True)),
        ("clicks", (True, False)),
        ("conversions", (False, False)),
    ):
        system.send(topic, [one for one in events if ("impression_id" in one, "arm" in one) == marks])


def assert_shopping(system, events):
    expected = expected_counts(events, SHOP_RULES, system.settings.grace)
    assert min(expected.tallies["conversions"], expected.tallies["waiting_conversions"]) > 50
    assert system.drain()["events"] == expected.tallies
    for column, totals in (
        (columns.IMPRESSIONS, expected.impressions),
        (columns.CLICKS, expected.clicks),
        (columns.CONVERSIONS, expected.conversions),
        (columns.REWARD, expected.rewards),
        (columns.DISCOUNTED_CLICKS, expected.discounted_clicks),
    ):
        assert traffic.counted(system, column) == totals != {}, column


def test_over_its_memory_limit_a_consumer_spills_and_counts_on(system, seed):
    (directory := system.directory / "spill").mkdir()
    system.configure(memory_limit="2MiB", spill_directory=str(directory))
    with Load(system, seed) as load:
        first = system.start("consume")
        wait_until(lambda: spilled_files(first) > 4)
        first.kill()
        second = system.start("consume")
        load.wait_for_counting()
    traffic.assert_exact(system, load.events)
    assert spilled_files(second) and not list(directory.iterdir())
    assert any("over the memory_limit of 2 MiB" in problem for problem in system.status()["problems"])


def test_a_disk_that_takes_nothing_costs_time_and_no_counts(system):
    system.configure(memory_limit="2MiB", spill_directory=str(directory := system.directory / "spill"))
    with Load(system, 0) as load:
        system.start("consume")
        wait_until(lambda: any("memory is full" in problem for problem in system.status()["problems"]))
        directory.mkdir()
    traffic.assert_exact(system, load.events)
    wait_until(lambda: not any("takes nothing" in problem for problem in system.status()["problems"]))


def test_counting_goes_on_ahead_of_a_restore_and_is_put_right_by_it(system, seed):
    with Load(system, seed) as load:
        first = system.start("consume")
        load.wait_for_counting()
        for _ in range(2):
            first.kill()
            first = start_sabotaged(system, "slow-restores", 600)
            wait_for_consumers(system, first)
            load.wait_for_counting()
    # All comes again, while the first copies are out of reach.
    traffic.send(system, load.events)
    wait_until(lambda: not any(source["lag"] for source in system.status()["sources"]))
    assert all(state.split for state in read_states(system.store).values())
    assert system.status()["lag"]
    first.kill()

    start_sabotaged(system, "slow-restores", 3)
    traffic.assert_exact(system, load.events * 2)


@pytest.mark.parametrize("then", ["killed", "rebuilt"])
def test_conversions_and_discounts_are_counted_once(on_own_redis, redis_server, seed, then):
    system, events = on_own_redis, shopping(seed)
    traffic.apply(system, [SHOP])
    send_shopping(system, events[::2])
    if then == "killed":
        for step in ("join: forwarded", "commit: before", "commit: after"):
            assert start_sabotaged(system, "kill", step, 2).wait(90) == -signal.SIGKILL
    else:
        consumer = system.start("consume")
        system.drain()
        redis.Redis.from_url(redis_server.url).flushall()
        last_words(consumer)
        system.cli("rebuild")
    send_shopping(system, events[1::2])
    system.start("consume")
    assert_shopping(system, events)
