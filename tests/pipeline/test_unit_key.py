"""The unit key and the conversions topic: in a namespace that began without them, and after losses."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import pytest

from stream_bandit import BanditError, Publisher
from stream_bandit.consumer.unit_key import share_unit_key
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.kafka.unit_key import read_published_key
from stream_bandit.operations.preview import preview
from stream_bandit.operations.rebuild import rebuild
from stream_bandit.operations.topics import TopicPlan, create_topics
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import read_installation
from stream_bandit.store.joins import write_installation
from stream_bandit.store.units import find_unit_key, read_unit_hasher
from tests.service.calls import decide, records, refusal
from tests.support.waiting import wait_until

SHOWN = {"impression_id": 1, "experiment": "ads", "arm": "a"}


def delete_keys(deployment, pattern):
    with deployment.store.client() as client:
        client.delete(*client.scan_iter(deployment.store.key(pattern), count=10_000))


def as_an_earlier_release_left_it(deployment):
    deployment.init(partitions=2)
    topic, stored = deployment.settings.topic, read_installation(deployment.store)
    streams = {name: one for name, one in stored.streams.items() if name != topic.conversions}
    assert write_installation(deployment.store, msgspec.structs.replace(stored, streams=streams), stored, {})
    delete_keys(deployment, "unit-key")
    cluster, gone = Cluster(deployment.settings), [topic.conversions, topic.replays]
    for deletion in cluster.admin.delete_topics(gone).values():
        deletion.result()
    wait_until(lambda: not cluster.topics(gone))
    create_topics(deployment.settings, cluster, [TopicPlan(topic.replays, 1, {"cleanup.policy": "compact"})])
    wait_until(lambda: cluster.topics(gone))


def test_an_earlier_namespace_works_as_it_is_and_takes_conversions_after_init(deployment):
    as_an_earlier_release_left_it(deployment)
    settings = deployment.settings
    deployment.apply([{"name": "ads", "arms": ["a"], "conversions": {"window": "1h"}}])
    with Publisher(settings.kafka_bootstrap, deployment.namespace, max_block_ms=1000) as publisher:
        with pytest.raises(BanditError, match=r"no key .* run `stream-bandit init`"):
            publisher.impression(SHOWN, unit="ann")
        consumer = deployment.start("consume")
        with httpx.Client(base_url=deployment.serve()) as http:
            [decision] = decide(http, "ads", unit="ann")
            publisher.impression(decision)
            publisher.flush()
            assert deployment.drain()["events"]["impressions"] == 1
            wait_until(lambda: deployment.status()["progress"])
            assert read_published_key(settings) == find_unit_key(deployment.store)
            assert any("run `stream-bandit init`" in one for one in deployment.status()["problems"])
            refused = http.post("/v1/conversions", json={"unit": "ann"})
            assert refusal(refused) == (409, "conversions")
            assert "run `stream-bandit init`" in refused.text
            with pytest.raises(BanditError, match="run `stream-bandit init`"):
                publisher.conversion(unit_hash=decision["unit_hash"])
                publisher.flush()

            assert deployment.init(partitions=2)[0] == f"created topic {settings.topic.conversions}"
            assert http.post("/v1/conversions", json={"unit": "ann"}).status_code == 202
        publisher.conversion("ann")
    assert records(deployment, "conversions") == [{"unit_hash": decision["unit_hash"]}] * 2
    # Each message ends in one tally.
    status = deployment.drain()
    assert sum(status["events"].values()) == 3
    assert not any("run `stream-bandit init`" in one for one in status["problems"])
    assert consumer.running


def test_processes_that_find_no_key_agree_on_one(deployment):
    deployment.init(partitions=1)
    first = find_unit_key(deployment.store)
    delete_keys(deployment, "unit-key")
    with ThreadPoolExecutor(8) as threads:
        [key] = set(threads.map(lambda _: read_unit_hasher(Store(deployment.settings)).key, range(8)))
    assert len(key) == 32 and key != first
    assert share_unit_key(deployment.settings, deployment.store) == []
    assert read_published_key(deployment.settings) == key


def test_the_key_outlives_a_wiped_redis(deployment):
    deployment.init(partitions=1)
    hasher = read_unit_hasher(deployment.store)
    delete_keys(deployment, "unit-key")
    share_unit_key(deployment.settings, deployment.store)
    assert find_unit_key(deployment.store) == hasher.key

    delete_keys(deployment, "*")
    with pytest.raises(BanditError, match="rebuild"):
        read_unit_hasher(deployment.store)
    assert not any("hashes units" in note for note in rebuild(deployment.settings))
    assert find_unit_key(deployment.store) == hasher.key


def test_preview_shows_conversions_and_impressions_that_could_take_none(deployment):
    deployment.init(partitions=1)
    deployment.configure(conversions={"fields": {"unit": "buyer"}})
    deployment.send("impressions", [SHOWN])
    deployment.send("conversions", [{"buyer": "ann"}, {}])
    found = preview(deployment.settings, 10)
    assert found.topics[-1].counts == {"conversion": 1, "dead letter": 1}
    assert found.problems == [
        f"1 in {deployment.settings.topic.conversions} would not be counted: `buyer` is missing",
        "no impression has a `unit` or `unit_hash`, so no conversion could be credited",
    ]
