"""Redis stalls, restarts, fills up, loses writes and is wiped."""

import signal
import threading

import httpx
import pytest
import redis
from pydantic import SecretStr

from stream_bandit import Decider
from stream_bandit.errors import Unavailable
from stream_bandit.local.ports import HOST
from stream_bandit.local.redis import RedisServer
from stream_bandit.store.connection import Store
from tests.faults.harness import Load, delete_all_records, last_words, prepared, start_sabotaged
from tests.support import traffic
from tests.support.endpoint import Endpoint
from tests.support.reference import expected_counts
from tests.support.sentinel import SentinelGroup
from tests.support.waiting import wait_until


def test_stalled_during_a_commit_then_full_then_restarted(on_own_redis, redis_server, seed):
    system, client = on_own_redis, redis.Redis.from_url(redis_server.url)
    with Load(system, seed) as load:
        # The commit reaches a stopped Redis, times out, and is run all the same when Redis wakes.
        consumer = start_sabotaged(system, "freeze", "commit: before", 3 + seed)
        wait_until(lambda: "struck" in consumer.logs(), 60)
        redis_server.process.signal(signal.SIGSTOP)
        consumer.signal(signal.SIGCONT)
        wait_until(lambda: "is unavailable: Timeout" in consumer.logs())
        redis_server.process.signal(signal.SIGCONT)
        load.wait_for_counting()

        client.config_set("maxmemory", 1)
        wait_until(lambda: "maxmemory" in consumer.logs())
        client.config_set("maxmemory", 0)
        load.wait_for_counting()

        client.shutdown(save=True)
        redis_server.process.wait()
        redis_server.start()
        system.configure()
    traffic.assert_exact(system, load.events)


def restore_an_older_snapshot(system, redis_server, seed):
    client = redis.Redis.from_url(redis_server.url)
    with Load(system, seed) as load:
        load.wait_for_counting()
        client.save()
        for _ in range(3):
            load.wait_for_counting()
        redis_server.kill()
        redis_server.start()
        system.configure()
    return load.events


def test_restarted_from_an_older_snapshot(on_own_redis, redis_server, seed):
    consumer = on_own_redis.start("consume")
    traffic.assert_exact(on_own_redis, restore_an_older_snapshot(on_own_redis, redis_server, seed))
    assert "not the expected one" in consumer.logs()


def test_without_the_commit_check_the_suite_fails(on_own_redis, redis_server):
    start_sabotaged(on_own_redis, "no-commit-check")
    events = restore_an_older_snapshot(on_own_redis, redis_server, 0)
    with pytest.raises(AssertionError, match="differ"):
        traffic.assert_exact(on_own_redis, events)


def test_failed_over_by_sentinel_with_lost_writes(servers, tmp_path, seed):
    with SentinelGroup(tmp_path) as group, prepared(servers.kafka_bootstrap, group.url, tmp_path) as system:
        consumer = system.start("consume")
        with Load(system, seed) as load:
            load.wait_for_counting()
            group.replica.process.signal(signal.SIGSTOP)
            redis.Redis.from_url(group.primary.url).client_kill_filter(_type="replica")
            load.wait_for_counting()
            group.primary.kill()
            group.replica.process.signal(signal.SIGCONT)
            wait_until(lambda: "not the expected one" in consumer.logs(), 90)
        traffic.assert_exact(system, load.events)


class Pair:
    """A primary and its replica behind one address."""

    def __init__(self, primary, replica, endpoint):
        self.old, self.new = (redis.Redis.from_url(server.url) for server in (primary, replica))
        self.url = f"redis://{endpoint.address}"
        self._endpoint, self._new_port = endpoint, replica.port
        self.new.replicaof(HOST, primary.port)
        wait_until(lambda: self.new.info("replication")["master_link_status"] == "up")

    def promote(self):
        self.new.replicaof("NO", "ONE")

    def demote(self, cut_off=False):
        """A server that is `cut_off` never hears from its successor, and goes on answering with what it had."""
        if cut_off:
            self.old.config_set("masterauth", "wrong")
        self.old.replicaof(HOST, self._new_port)

    def move_address(self):
        self._endpoint.target = self._new_port


@pytest.fixture
def pair(tmp_path):
    config = {"repl-diskless-sync-delay": 0}
    with (
        RedisServer(tmp_path / "primary", config) as primary,
        RedisServer(tmp_path / "replica", config) as replica,
        Endpoint(primary.port) as endpoint,
    ):
        yield Pair(primary, replica, endpoint)


@pytest.mark.parametrize("cut_off", [False, True])
def test_failed_over_behind_one_address(servers, pair, tmp_path, seed, cut_off):
    with prepared(servers.kafka_bootstrap, pair.url, tmp_path) as system:
        traffic.apply(system, [{"name": "kept", "arms": list("abcdefgh"), "sticky": "1h"}])
        consumer, url = system.start("consume"), system.serve()

        def pause(arm):
            path = f"{url}/v1/experiments/banner/arms/{arm}"
            httpx.patch(path, json={"paused": True}, timeout=60).raise_for_status()

        def arms_served(experiment, **request):
            body = {"experiment": experiment, "count": 200, **request}
            answers = [httpx.post(f"{url}/v1/decide", json=body, timeout=60).json() for _ in range(5)]
            return {decision["arm"] for answer in answers for decision in answer["decisions"]}

        with Load(system, seed) as load, Decider(pair.url, system.namespace) as decider:
            pause("a")
            wait_until(lambda: len(arms_served("kept", unit="before")) == 1)
            load.wait_for_counting()
            # What is counted between these two is lost.
            pair.promote()
            load.wait_for_counting()
            pair.demote(cut_off)
            wait_until(lambda: "replica" in consumer.logs(), 60)
            pair.move_address()

            pause("b")
            wait_until(lambda: {decider.decide("banner").arm for _ in range(2000)} == {"c"})
            wait_until(lambda: arms_served("banner") == {"c"})
            wait_until(lambda: len(arms_served("kept", unit="after")) == 1)
            load.wait_for_counting()
        traffic.assert_exact(system, load.events)
        assert "not the expected one" in consumer.logs()


@pytest.mark.parametrize("serves_stale_data", ["yes", "no"])
def test_a_write_waits_for_the_address_to_move_and_is_made_once(deployment, pair, serves_stale_data):
    settings = deployment.settings.model_copy(update={"redis_url": SecretStr(pair.url)})
    hasty, patient = Store(settings, timeout_seconds=1), Store(settings, timeout_seconds=30)

    def count(store):
        return store.run("return redis.call('INCR', KEYS[1])", [store.key("count")])

    assert [count(hasty), count(patient)] == [1, 2]
    wait_until(lambda: pair.new.get(hasty.key("count")) == b"2")
    pair.promote()
    pair.old.config_set("replica-serve-stale-data", serves_stale_data)
    pair.demote(cut_off=True)
    with pytest.raises(Unavailable, match="replica"):
        count(hasty)
    threading.Timer(0.5, pair.move_address).start()
    assert [count(patient), count(hasty)] == [3, 4]


def wipe(system, redis_server, events):
    consumer = system.start("consume")
    traffic.send(system, events)
    traffic.assert_exact(system, events)
    redis.Redis.from_url(redis_server.url).flushall()
    assert "rebuild" in last_words(consumer)


@pytest.mark.parametrize("lost", ["nothing", "sources", "shuffle"])
def test_wiped_and_rebuilt(on_own_redis, redis_server, lost):
    system, topic = on_own_redis, on_own_redis.settings.topic
    before, after = traffic.untidy_events(5000, "before"), traffic.untidy_events(2000, "after")
    wipe(system, redis_server, before[::2])
    assert "rebuild" in system.cli("init", "--start", "earliest", check=False).stderr
    for name in {"sources": [topic.impressions, topic.clicks], "shuffle": [topic.shuffle]}.get(lost, []):
        delete_all_records(system, name)
    traffic.send(system, before[1::2] + after)

    said = system.cli("rebuild").stdout
    assert "recovered 3 experiments" in said
    assert "Kafka still has every event" in said
    system.start("consume")
    traffic.assert_exact(system, before + after)
    assert "nothing to rebuild" in system.cli("rebuild", check=False).stderr


def test_rebuild_says_what_kafka_no_longer_has(on_own_redis, redis_server):
    system, topic = on_own_redis, on_own_redis.settings.topic
    wipe(system, redis_server, traffic.untidy_events(2000, "lost"))
    for name in (topic.impressions, topic.clicks, topic.shuffle):
        delete_all_records(system, name)
    kept = traffic.untidy_events(2000, "kept")
    traffic.send(system, kept)

    assert "not recovered: events that arrived before" in system.cli("rebuild").stdout
    system.start("consume")
    assert system.drain()["events"] == expected_counts(kept, traffic.WINDOWS, system.settings.grace).tallies


def test_an_evicting_redis_is_refused_at_the_start_and_shown_by_status(on_own_redis, redis_server):
    redis.Redis.from_url(redis_server.url).config_set("maxmemory-policy", "allkeys-lru")
    assert "allkeys-lru" in last_words(on_own_redis.start("consume"))
    assert any("allkeys-lru" in problem for problem in on_own_redis.status()["problems"])
