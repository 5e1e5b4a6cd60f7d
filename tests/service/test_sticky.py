from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import wraps

import httpx
import pytest

from stream_bandit.events.digest import without_rival
from tests.service.calls import create, decide, metric, path_of, refusal
from tests.support.waiting import wait_until

ARMS = [{"name": name, "payload": name.upper()} for name in "abcdef"]


class RedisWasLate(Exception):
    """A service gave up waiting for a unit's arm, as it may on a busy machine, and so drew afresh."""


@contextmanager
def redis_in_time(http):
    before = metric(http, "sticky_unchecked_total")
    try:
        yield
    finally:
        if metric(http, "sticky_unchecked_total") != before:
            raise RedisWasLate


def repeated_if_redis_is_late(test):
    @wraps(test)
    def repeated(http, **fixtures):
        for _ in range(9):
            with suppress(RedisWasLate), redis_in_time(http):
                return test(http, **fixtures)
        return test(http, **fixtures)

    return repeated


@pytest.fixture
def other(shared):
    """A client of a second service."""
    with httpx.Client(base_url=shared.serve(), timeout=30) as client:
        yield client
    shared.processes[-1].kill()


@repeated_if_redis_is_late
def test_a_unit_keeps_its_arm_on_every_server(http, other, shared):
    name = create(http, arms=ARMS, sticky="7d")
    units = [f"visitor-{index}@example.com" for index in range(20)]
    firsts = [decide(http, name, unit=unit)[0] for unit in units]
    assert all(first["propensity"] and "repeat" not in first for first in firsts)
    assert len({first["arm"] for first in firsts}) > 1
    wait_until(lambda: other.post("/v1/decide", json={"experiment": name}).is_success)
    with redis_in_time(other):
        for unit, first in zip(units, firsts, strict=True):
            [again] = decide(other, name, unit=unit)
            assert again["impression_id"] != first["impression_id"]
            assert again == first | {
                "impression_id": again["impression_id"],
                "propensity": None,
                "repeat": True,
                "eligible_digest": without_rival(first["eligible_digest"]),
            }
    with shared.store.client() as redis:
        keys = list(redis.scan_iter(f"{shared.namespace}:*sticky*", count=10_000))
        assert len(keys) >= 20
        assert all(b"visitor" not in key and redis.pttl(key) != -1 for key in keys)


@repeated_if_redis_is_late
def test_a_unit_moves_for_good_once_its_arm_is_not_eligible(http):
    name = create(http, arms=ARMS, sticky="7d")
    decide(http, name, unit=1, arms=["a"])
    [moved] = decide(http, name, unit="1", arms=["b"])
    assert (moved["arm"], moved["propensity"]) == ("b", 1.0)
    assert {one["arm"] for one in decide(http, name, unit=1, count=20)} == {"b"}
    http.patch(path_of(name, "b"), json={"paused": True})
    first, *rest = decide(http, name, unit=1, count=20)
    assert first["arm"] != "b" and "repeat" not in first
    assert {(one["arm"], one["repeat"]) for one in rest} == {(first["arm"], True)}


@repeated_if_redis_is_late
def test_simultaneous_first_requests_agree(http):
    name = create(http, arms=ARMS, sticky="7d")
    with ThreadPoolExecutor(8) as pool:
        decisions = list(pool.map(lambda _: decide(http, name, unit="u")[0], range(24)))
    assert len({one["arm"] for one in decisions}) == 1
    assert sum("repeat" not in one for one in decisions) == 1


@repeated_if_redis_is_late
def test_a_unit_is_let_go_after_the_time_given(http):
    name = create(http, sticky="200ms")
    decide(http, name, unit="u")
    wait_until(lambda: "repeat" not in decide(http, name, unit="u")[0])


def test_sticky_does_not_go_with_slots(http):
    ask = {"experiment": create(http, sticky="1d"), "unit": "u", "slots": 2}
    assert refusal(http.post("/v1/decide", json=ask)) == (422, "slots")
