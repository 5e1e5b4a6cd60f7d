import asyncio
import gc
import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_bandit import BanditError, Decider, InvalidInput, NoUsableArm, Unavailable, UnknownExperiment
from stream_bandit.experiments.changes import with_arm
from stream_bandit.local.redis import RedisServer
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.published import write_posteriors
from stream_bandit.store.versioned import VersionedHash
from tests.decisions.given import posterior_after
from tests.service.calls import records
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

EXPERIMENTS = [{"name": "ads", "arms": list("abcd")}, {"name": "sticky", "arms": ["a"], "sticky": "1d"}]


def open_decider(deployment):
    deployment.init()
    deployment.apply(EXPERIMENTS)
    return Decider(redis_url=deployment.settings.redis_url.get_secret_value(), namespace=deployment.namespace)


@pytest.fixture
def decider(deployment):
    with open_decider(deployment) as opened:
        yield opened


def served(decider):
    return Counter(one.arm for one in decider.decide_many("ads", 500))


def teach(deployment, clicks):
    stored = read_experiment(deployment.store, "ads")
    write_posteriors(deployment.store, {stored.generation: posterior_after(stored.definition, clicks)})


def pause(deployment, arm):
    deployment.editor.update("ads", lambda one: with_arm(one, arm, {"paused": True}))


def test_it_follows_posteriors_and_pauses(deployment, decider):
    teach(deployment, {"a": 200, "b": 90, "c": 1, "d": 1})
    wait_until(lambda: served(decider)["a"] > 470)
    pause(deployment, "a")
    wait_until(lambda: "a" not in served(decider))
    assert served(decider)["b"] > 470
    assert [one.position for one in decider.decide_many("ads", 2, slots=2)] == [0, 1, 0, 1]


def test_a_pause_gets_through_even_if_a_posterior_cannot_be_read(deployment, decider):
    VersionedHash(deployment.store, "posteriors").write({"other": ("v", b"damaged")})
    pause(deployment, "a")
    wait_until(lambda: "a" not in served(decider))


def test_mistakes_name_their_field(decider):
    for error, field, call in [
        (UnknownExperiment, "experiment", lambda: decider.decide("missing")),
        (NoUsableArm, "arms", lambda: decider.decide("ads", ["z"])),
        (InvalidInput, "arms", lambda: decider.decide("ads", [])),
        (InvalidInput, "count", lambda: decider.decide_many("ads", 0)),
        (InvalidInput, "count", lambda: decider.decide_many("ads", 10_000, slots=2)),
        (InvalidInput, "unit", lambda: decider.decide("sticky", unit="u")),
    ]:
        with pytest.raises(error, match=f"^{field}: "):
            call()
    decider.close()
    with pytest.raises(BanditError, match="closed"):
        decider.decide("ads")


def test_threads_and_tasks_never_get_the_same_decision(decider):
    def slates():
        return [
            one for _ in range(1500) for one in (decider.decide("ads"), *decider.decide_many("ads", slots=2))
        ]

    async def task():
        return [decider.decide("ads") for _ in range(100)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            batches = [future.result() for future in [pool.submit(slates) for _ in range(6)]]
    finally:
        sys.setswitchinterval(interval)
    assert all([one.position for one in batch] == [0, 0, 1] * 1500 for batch in batches)
    assert len({one.impression_id for batch in (*batches, asyncio.run(task())) for one in batch}) == 27_100


FORKING = """
import json, os, sys, time
from stream_bandit import Decider, Publisher

with Decider() as decider, Publisher() as publisher:
    def show(count):
        decisions = [decider.decide("ads") for _ in range(count)]
        for decision in decisions:
            publisher.impression(decision)
        return "".join(decision.arm for decision in decisions)

    def refreshes():
        since = time.monotonic()
        while time.monotonic() < since + 30:
            if time.monotonic() - decider.snapshot_age > since:
                return True
            time.sleep(0.01)
        return False

    show(40)
    for _ in range(2):
        if os.fork() == 0:
            os.write(1, f"{json.dumps([show(40), refreshes() and refreshes()])}\\n".encode())
            sys.exit()
    assert [os.wait()[1], os.wait()[1]] == [0, 0]
    print(json.dumps([show(40), None]))
"""


def test_forked_children_each_refresh_and_share_no_ids_or_draws(deployment, decider):
    # Python warns of any fork by a process that has threads.
    command = [sys.executable, "-W", "ignore:This process:DeprecationWarning", "-c", FORKING]
    done = subprocess.run(command, env=deployment.env, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    arms, refreshed = zip(*map(json.loads, done.stdout.splitlines()), strict=True)
    assert len(set(arms)) == 3
    assert refreshed[:2] == (True, True), "each child must go on refreshing its own snapshots"
    ids = [one["impression_id"] for one in records(deployment, "impressions")]
    assert len(ids) == len(set(ids)) == 160


def test_it_outlives_redis_and_leaves_no_thread(servers, tmp_path):
    before = set(threading.enumerate())
    with (
        RedisServer(tmp_path / "redis") as redis,
        Deployment(servers.kafka_bootstrap, redis.url, tmp_path) as own,
    ):
        decider = open_decider(own)
        teach(own, {"a": 200, "b": 1, "c": 1, "d": 1})
        wait_until(lambda kept=decider: served(kept)["a"] > 470)
        redis.kill()
        wait_until(lambda kept=decider: kept.snapshot_age > 0.3)
        assert served(decider)["a"] > 470
        with pytest.raises(Unavailable, match=redis.address):
            Decider(redis.url)
    del decider
    gc.collect()
    wait_until(lambda: not [one for one in set(threading.enumerate()) - before if "snapshots" in one.name])
