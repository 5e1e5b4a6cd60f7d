"""Kafka's copy of the history, from which `rebuild` recovers it."""

import pytest

from stream_bandit.experiments.changes import parse_experiment, with_arm
from stream_bandit.experiments.history import Conflict
from stream_bandit.kafka.allocations import read_allocations
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.kafka.history import read_histories
from stream_bandit.operations.apply_file import apply_file
from stream_bandit.operations.rebuild import rebuild
from stream_bandit.store.history import read_history
from tests.support.waiting import wait_until

ADS = {"name": "ads/1", "arms": ["a"]}


def bid(deployment, value):
    return deployment.editor.update("ads/1", lambda one: with_arm(one, "a", {"value": value})).after


def test_history_survives_a_rebuild_and_still_guards_and_reverts(deployment):
    deployment.init(partitions=1)
    settings, store = deployment.settings, deployment.store
    [created] = deployment.apply([ADS])
    bid(deployment, 1)
    consumer = deployment.start("consume")
    wait_until(lambda: read_histories(settings))
    last, history = bid(deployment, 2), read_history(store, "ads/1")
    wait_until(lambda: [stored for stored, _ in read_allocations(settings)] == [last])
    consumer.stop()
    with store.client() as client:
        client.delete(*client.scan_iter(store.key("*"), count=10_000))

    assert not [note for note in rebuild(settings) if "history" in note]
    assert read_history(store, "ads/1") == history
    with pytest.raises(Conflict):
        apply_file(store, [parse_experiment(ADS)], 0)
    assert (
        deployment.editor.revert("ads/1", created.after.version).after.definition == created.after.definition
    )


def test_a_namespace_without_the_topic_works_and_says_what_to_run(deployment):
    deployment.configure(kafka={"topic.metadata.propagation.max.ms": 0})
    deployment.init(partitions=1)
    cluster, topic = Cluster(deployment.settings), deployment.settings.topic.history
    cluster.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: not cluster.topics([topic]))
    deployment.apply([ADS])
    deployment.start("consume")
    deployment.send("impressions", [{"impression_id": "1", "experiment": "ads/1", "arm": "a"}])
    assert deployment.drain()["events"]["impressions"] == 1
    wait_until(lambda: any("history is not being copied" in one for one in deployment.status()["problems"]))
    assert f"created topic {topic}" in deployment.init(partitions=1)
    wait_until(lambda: read_histories(deployment.settings), 60)
    wait_until(lambda: not deployment.status()["problems"])
