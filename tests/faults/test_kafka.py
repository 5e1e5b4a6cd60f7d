"""Brokers die, topics change and offsets vanish."""

import msgspec
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from stream_bandit.kafka.clients import make_admin, make_consumer, make_producer
from stream_bandit.kafka.cluster import Cluster, Partition, partitions_of
from stream_bandit.local.kafka import KafkaCluster
from tests.faults.harness import (
    Load,
    delete_all_records,
    last_words,
    prepared,
    start_sabotaged,
    wait_until_routed,
)
from tests.support import traffic
from tests.support.waiting import wait_until


def test_the_only_broker_is_killed_and_restarted(servers, tmp_path, seed):
    with (
        KafkaCluster(tmp_path / "kafka") as kafka,
        prepared(kafka.bootstrap, servers.redis_url, tmp_path) as system,
    ):
        consumer = system.start("consume")
        with Load(system, seed) as load:
            load.wait_for_counting()
            kafka.kill()
            kafka.start()
        traffic.assert_exact(system, load.events)
        assert consumer.running


def relying_on(broker, settings):
    """A client that knows the leaders, and sends its admin calls to this broker."""
    cluster = Cluster(settings)
    cluster.ends([Partition(settings.topic.shuffle, 0)])
    wait_until(lambda: cluster.admin.list_topics(timeout=10).controller_id == broker, 30, 0)
    return cluster


def test_a_leader_is_killed_in_a_cluster_of_three(servers, tmp_path, seed):
    with (
        KafkaCluster(tmp_path / "kafka", 3) as kafka,
        prepared(kafka.bootstrap, servers.redis_url, tmp_path) as system,
    ):
        consumer, shuffle = system.start("consume"), system.settings.topic.shuffle
        with Load(system, seed) as load:
            load.wait_for_counting()
            leader = make_admin(system.settings).list_topics(shuffle, 10).topics[shuffle].partitions[0].leader
            clients = [relying_on(leader, system.settings) for _ in range(4)]
            sent = len(load.events)
            kafka.brokers[leader].kill()
            # Silence must not pass for an offset, or an unread partition would look read to its end.
            assert min(clients[0].ask_ends([Partition(shuffle, 0)]).answered().values(), default=0) >= 0
            wait_until(lambda: len(load.events) > sent + 3000, 90)
            for client in clients:
                assert client.ends(partitions_of(client.topics([shuffle])))[Partition(shuffle, 0)] > 0
        traffic.assert_exact(system, load.events)
        assert consumer.running


def test_partitions_are_added_to_every_topic(system, seed):
    system.start("consume")
    topic, admin = system.settings.topic, make_admin(system.settings)
    with Load(system, seed) as load:
        load.wait_for_counting()
        grown = [NewPartitions(name, 7) for name in (topic.impressions, topic.clicks, topic.shuffle)]
        for added in admin.create_partitions(grown).values():
            added.result()
        wait_until(lambda: sum(source["progress"] > 0 for source in system.status()["sources"]) == 18)
        load.wait_for_counting()
    traffic.assert_exact(system, load.events)


@pytest.mark.parametrize("reset_to", ["beginning", "end", "end, with the consumer's own note"])
def test_group_offsets_are_reset(system, reset_to):
    events = traffic.untidy_events(6000)
    consumer = system.start("consume")
    traffic.send(system, events[:2000])
    system.drain()
    consumer.stop()
    traffic.send(system, events[2000:4000])

    cluster = Cluster(system.settings)
    for group, topics in (
        ("route", system.settings.source_topics),
        ("join", [system.settings.topic.shuffle]),
    ):
        tool = make_consumer(system.settings, group)
        ends = cluster.ends(partitions_of(cluster.topics(topics)))
        old = tool.committed([TopicPartition(*at) for at in ends], 10)
        notes = [(one.metadata or "") * ("note" in reset_to) for one in old]
        offsets = [end * ("end" in reset_to) for end in ends.values()]
        tool.commit(
            offsets=[TopicPartition(*at, *new) for at, *new in zip(ends, offsets, notes, strict=True)],
            asynchronous=False,
        )
        tool.close()
    traffic.send(system, events[4000:])
    system.start("consume")
    traffic.assert_exact(system, events)


def test_aborted_transactions_are_not_counted_and_an_open_one_shows_as_lag(system):
    system.start("consume")
    producer = make_producer(system.settings, {"transactional.id": system.namespace})
    producer.init_transactions(60)

    def begin(events):
        producer.begin_transaction()
        for name, messages in traffic.by_topic(events).items():
            for event in messages:
                value = event if isinstance(event, bytes) else msgspec.json.encode(event)
                producer.produce(getattr(system.settings.topic, name), value)
        producer.flush(60)
        return events

    committed = []
    for number in range(3):
        committed += begin(traffic.untidy_events(1000, f"kept{number}"))
        producer.commit_transaction(60)
        system.drain()
        begin(traffic.untidy_events(1000, f"aborted{number}"))
        assert system.status()["lag"] >= 1000
        producer.abort_transaction(60)
    traffic.assert_exact(system, committed)


@pytest.mark.parametrize("while_running", [True, False])
def test_a_topic_is_created_again_and_refilled_past_the_stored_offset(system, while_running):
    old, new = traffic.untidy_events(500, "old"), traffic.untidy_events(5000, "new")
    consumer = system.start("consume")
    traffic.send(system, old)
    system.drain()
    if not while_running:
        consumer.stop()

    name, admin = system.settings.topic.impressions, make_admin(system.settings)
    admin.delete_topics([name])[name].result()
    wait_until(lambda: not admin.create_topics([NewTopic(name, 4)])[name].exception())
    system.configure()
    traffic.send(system, new)
    assert f"topic {name} was deleted" in last_words(consumer if while_running else system.start("consume"))
    assert any("created again" in problem for problem in system.status()["problems"])

    assert "the new one is read whole" in system.cli("resume").stdout
    system.start("consume")
    traffic.assert_exact(system, old + new)


def test_offsets_lost_to_retention_stop_the_consumer_until_the_loss_is_accepted(system):
    counted, kept = traffic.untidy_events(1000, "counted"), traffic.untidy_events(1000, "kept")
    consumer = system.start("consume")
    traffic.send(system, counted)
    system.drain()
    consumer.stop()
    system.send("clicks", [{"impression_id": "lost"}] * 7, key=b"one partition")
    delete_all_records(system, system.settings.topic.clicks)
    traffic.send(system, kept)

    said = last_words(system.start("consume"))
    assert "has lost offsets" in said
    assert "stream-bandit resume" in said
    assert "nothing was changed" in system.cli("resume", "--dry-run").stdout
    assert any("has lost offsets" in problem for problem in system.status()["problems"])
    system.cli("resume")
    system.start("consume")
    traffic.assert_exact(system, counted + kept)
    assert system.cli("resume").stdout == "nothing is lost\n"


def test_rows_lost_from_the_shuffle_topic_are_routed_again(system):
    events = traffic.untidy_events(5000)
    traffic.send(system, events)
    # By then the source offsets are committed, and only the shuffle topic has the rows.
    router = start_sabotaged(system, "no-join")
    wait_until_routed(system)
    router.stop()
    delete_all_records(system, system.settings.topic.shuffle)

    assert "shuffle" in last_words(system.start("consume"))
    assert "routed again" in system.cli("resume").stdout
    system.start("consume")
    traffic.assert_exact(system, events)
