"""The service keeps answering whatever happens to Redis and Kafka, and recovers unaided."""

import signal
from collections import Counter

import httpx
import pytest

from stream_bandit import limits, times
from stream_bandit.consumer.allocations import AllocationPublisher
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.kafka.clients import TIMEOUT_SECONDS
from stream_bandit.local.kafka import KafkaCluster
from stream_bandit.local.ports import HOST, answers, free_port
from stream_bandit.local.redis import RedisServer
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from stream_bandit.store.published import write_posteriors
from stream_bandit.store.units import read_unit_hasher
from tests.decisions.given import posterior_after
from tests.service.calls import create, decide, metric, path_of, records, refusal
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis", {"appendonly": "yes"}) as server:
        yield server


def install(deployment):
    """An experiment that `b` is winning, in Redis and in the allocations topic."""
    deployment.init()
    deployment.apply([{"name": "ads", "arms": ["a", "b"], "sticky": "1d"}])
    stored = read_experiment(deployment.store, "ads")
    posterior = posterior_after(stored.definition, {"a": 5, "b": 200})
    write_posteriors(deployment.store, {stored.generation: posterior})
    allocations = AllocationPublisher(
        Dependencies(deployment.settings, deployment.store, read_installation(deployment.store))
    )
    allocations.offer(stored, posterior)
    wait_until(lambda: allocations.tick(times.now()) or records(deployment, "allocations"))


def serves_the_winner(http):
    return Counter(one["arm"] for one in decide(http, "ads", count=300))["b"] > 280


def is_stale(http):
    return metric(http, "snapshot_age_seconds")[0] > 0.6


def test_redis_stalled_killed_and_wiped(servers, redis, tmp_path):
    # Longer than the client waits, so an answer that waited for Redis would fail here.
    patient_url = f"{redis.url}?socket_timeout=120"
    with Deployment(servers.kafka_bootstrap, patient_url, tmp_path) as deployment:
        install(deployment)
        with httpx.Client(base_url=deployment.serve(), timeout=30) as http:
            wait_until(lambda: decide(http, "ads", unit="u", arms=["a"])[0].get("repeat"))
            [unchecked] = metric(http, "sticky_unchecked_total")
            redis.process.signal(signal.SIGSTOP)
            try:
                assert all("repeat" not in decide(http, "ads", unit="u")[0] for _ in range(30))
                wait_until(lambda: is_stale(http))
            finally:
                redis.process.signal(signal.SIGCONT)
            assert metric(http, "sticky_unchecked_total") == [unchecked + 30]
            assert (
                wait_until(lambda: (one := decide(http, "ads", unit="u")[0]).get("repeat") and one)["arm"]
                == "a"
            )

            redis.kill()
            wait_until(lambda: is_stale(http))
            assert serves_the_winner(http) and decide(http, "ads", unit="v")
            assert http.get("/readyz").status_code == 200
            assert refusal(http.patch(path_of("ads", "a"), json={}))[0] == 503
            redis.start()
            wait_until(lambda: not is_stale(http))

            with deployment.store.client() as client:
                client.flushall()
            wait_until(lambda: is_stale(http))
            assert serves_the_winner(http)
        assert "Traceback" not in deployment.logs()


def test_impressions_are_taken_with_only_declared_context_while_redis_is_down(servers, redis, tmp_path):
    with Deployment(servers.kafka_bootstrap, redis.url, tmp_path) as deployment:
        deployment.init()
        deployment.apply([{"name": "ads", "arms": ["a"], "segment_by": ["device"]}])
        shown = {"impression_id": 1, "arm": "a", "context": {"device": "tv", "email": "x@example.com"}}
        with httpx.Client(base_url=deployment.serve(), timeout=20) as http:
            redis.kill()
            events = [shown | {"experiment": name} for name in ("ads", "unseen")]
            assert http.post("/v1/impressions", json=events).status_code == 202
        written = {one["experiment"]: one.get("context") for one in records(deployment, "impressions")}
        assert written == {"ads": {"device": "tv"}, "unseen": None}


def test_a_service_starts_from_the_allocations_topic_and_then_follows_redis(servers, redis, tmp_path):
    with Deployment(servers.kafka_bootstrap, redis.url, tmp_path) as deployment:
        install(deployment)
        deployment.apply([{"name": "ads", "arms": ["c"]}])
        hashed = read_unit_hasher(deployment.store).text("u")
        redis.stop()
        with httpx.Client(base_url=deployment.serve(), timeout=30) as http:
            assert serves_the_winner(http)
            assert wait_until(lambda: decide(http, "ads", unit="u")[0].get("unit_hash")) == hashed
            assert http.post("/v1/conversions", json={"unit": "u"}).status_code == 202
            redis.start()
            wait_until(lambda: decide(http, "ads")[0]["arm"] == "c")


def test_with_nothing_to_start_from_it_is_alive_but_not_ready(tmp_path):
    nowhere, port = f"{HOST}:{free_port()}", free_port()
    deployment = Deployment(nowhere, f"redis://:hunter2@{nowhere}", tmp_path)
    with (
        deployment.start("serve", "--port", port) as service,
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=30) as http,
    ):
        service.wait_ready(lambda: answers(f"http://{HOST}:{port}/healthz"))
        wait_until(lambda: nowhere in http.get("/readyz").text)
        unready = http.post("/v1/decide", json={"experiment": "ads"})
        assert refusal(unready)[0] == refusal(http.get("/readyz"))[0] == 503
        assert "hashes units" in http.post("/v1/conversions", json={"unit": "u"}).text
        assert "hunter2" not in unready.text + service.logs()


def test_kafka_down_and_then_redis_too(redis, tmp_path):
    with (
        KafkaCluster(tmp_path / "kafka") as kafka,
        Deployment(kafka.bootstrap, redis.url, tmp_path) as deployment,
    ):
        install(deployment)
        plain = deployment.serve()
        deployment.configure(link_keys="0123456789abcdef")
        with (
            httpx.Client(base_url=plain, timeout=30) as http,
            # Shorter than the service waits for Kafka, so a link that waited for it would fail here.
            httpx.Client(base_url=deployment.serve(), timeout=0.9 * TIMEOUT_SECONDS) as linked,
        ):
            [shown] = decide(linked, create(linked, arms=[{"name": "a", "url": "https://shop.example/"}]))
            kafka.kill()
            redis.kill()
            assert linked.get(shown["impression_url"]).status_code == 200
            assert linked.get(shown["click_url"]).headers["location"] == "https://shop.example/"
            clicked_by = times.now()
            wait_until(lambda: metric(linked, "link_events_queued") == [1, 2])
            for _ in range(limits.QUEUED_DECISIONS // 10_000 + 1):
                assert http.post("/v1/decide", json={"experiment": "ads", "count": 10_000}).status_code == 200
            wait_until(lambda: metric(http, "decisions_unpublished_total") == [10_000])
            wait_until(lambda: metric(http, "decisions_queued") == [limits.QUEUED_DECISIONS])
            assert serves_the_winner(http)
            assert refusal(http.post("/v1/clicks", json={"impression_id": 1}))[0] == 503

            kafka.start()
            redis.start()
            wait_until(lambda: metric(http, "decisions_queued") == [0], 60)
            assert metric(http, "decisions_unpublished_total") == [10_300]
            wait_until(lambda: http.post("/v1/clicks", json={"impression_id": 2}).status_code == 202)
            wait_until(lambda: not is_stale(http))
            wait_until(lambda: metric(linked, "link_events_queued") == [0, 0])
            assert metric(linked, "link_events_lost_total") == [0, 0]
        clicks = {one["impression_id"]: one for one in records(deployment, "clicks")}
        assert clicks[shown["impression_id"]]["timestamp"] <= clicked_by
        assert len(records(deployment, "impressions")) == 2


def test_clicks_that_wait_too_long_for_kafka_are_counted_as_lost(deployment):
    # The wait is an eighth of `remember`.
    deployment.configure(link_keys="0123456789abcdef", remember="8s", grace="1s")
    deployment.init()
    deployment.apply([{"name": "ads", "arms": [{"name": "a", "url": "https://shop.example/"}]}])
    with httpx.Client(
        base_url=deployment.serve("--kafka-bootstrap", f"{HOST}:{free_port()}"), timeout=30
    ) as http:
        assert http.get(decide(http, "ads")[0]["click_url"]).status_code == 302
        wait_until(lambda: metric(http, "link_events_lost_total", kind="click") == [2])
