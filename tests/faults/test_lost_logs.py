"""The log under the stored offsets changes: it loses its tail, gets its first id, or is a mirror's."""

import os
import signal
from contextlib import ExitStack
from copy import deepcopy

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic

from stream_bandit import times
from stream_bandit.kafka.clients import make_admin, make_producer
from stream_bandit.kafka.cluster import BLANK_TOPIC_ID, Cluster, partitions_of
from stream_bandit.kafka.reader import scan
from stream_bandit.local.kafka import KafkaCluster
from stream_bandit.store.installation import read_installation
from stream_bandit.store.joins import write_installation
from tests.faults.harness import last_words, prepared, start_sabotaged, wait_until_routed
from tests.support import traffic
from tests.support.reference import expected_counts
from tests.support.waiting import wait_until


def count(system, events):
    traffic.send(system, events)
    system.drain()
    return events


def test_a_broker_loses_the_tail_of_its_logs_and_producers_refill_them(servers, tmp_path):
    """Four namespaces share the one crash. Their consumers are running, stopped, frozen, and without a shuffle tail."""
    with KafkaCluster(tmp_path / "kafka") as kafka, ExitStack() as stack:
        systems = [
            stack.enter_context(prepared(kafka.bootstrap, servers.redis_url, tmp_path)) for _ in range(4)
        ]
        running, stopped, frozen, unshuffled = systems
        consumers = {system: system.start("consume") for system in systems}
        events = {system: count(system, traffic.untidy_events(500, "kept")) for system in systems}
        topics = [system.settings.topic.impressions for system in systems] + [
            unshuffled.settings.topic.shuffle
        ]
        sizes = {
            log: log.stat().st_size
            for name in topics
            for log in tmp_path.glob(f"kafka/*/data/{name}-*/*.log")
        }
        for system in systems:
            events[system] += count(
                system, traffic.untidy_events(500, "counted, and then lost", click_rate=0)
            )
        for system in (stopped, unshuffled):
            consumers[system].stop()
        consumers[frozen].signal(signal.SIGSTOP)
        kafka.kill()
        for log, size in sizes.items():
            os.truncate(log, size)
        kafka.start()

        assert "was cut back" in last_words(consumers[running])
        for system in systems:
            system.configure()
            traffic.send(system, refill := traffic.untidy_events(4000, "refill"))
            events[system] += refill
        consumers[frozen].signal(signal.SIGCONT)
        assert "was cut back" in last_words(consumers[frozen])
        for system, restarted in [(system, system.start("consume")) for system in systems]:
            assert "was cut back" in last_words(restarted)
            assert any("was cut back" in problem for problem in system.status()["problems"])
            assert "was cut back" in system.cli("resume").stdout
            system.start("consume")
        for system in (running, stopped, frozen):
            traffic.assert_exact(system, events[system])
            assert not any("cut back" in problem for problem in system.status()["problems"])
        assert_exact_but_for_open_clicks(unshuffled, events[unshuffled])


def assert_exact_but_for_open_clicks(system, events):
    """A join that has lost its rows gives up the clicks that were waiting."""
    tallies = system.drain()["events"]
    tallies["waiting_clicks"] += tallies["unmatched_clicks"]
    expected = expected_counts(events, traffic.WINDOWS, system.settings.grace).tallies
    assert tallies | {"unmatched_clicks": 0} == expected


@pytest.mark.parametrize("resumed", [False, True])
def test_topics_get_their_first_ids(system, resumed):
    real = read_installation(system.store)
    blank = deepcopy(real)
    blank.shuffle_topic_id = BLANK_TOPIC_ID
    for name, stream in blank.streams.items():
        stream.name, stream.topic_id = f"{name}/{BLANK_TOPIC_ID}", BLANK_TOPIC_ID
    events = traffic.untidy_events(4000)
    assert write_installation(system.store, blank, real, {})
    consumer = system.start("consume")
    count(system, events[:2000])
    consumer.stop()
    assert read_installation(system.store).shuffle_topic_id == real.shuffle_topic_id

    # As it stood before any consumer met the upgraded broker.
    assert write_installation(system.store, blank, read_installation(system.store), {})
    if resumed:
        assert system.cli("resume").stdout == "nothing is lost\n"
    consumer = system.start("consume")
    traffic.send(system, events[2000:])
    traffic.assert_exact(system, events)
    consumer.stop()

    with system.store.client() as client:
        client.delete(*client.scan_iter(system.store.key("*")))
    system.cli("rebuild")
    system.start("consume")
    traffic.assert_exact(system, events)


def mirror(system, topics, without_last=0, padding=3):
    """Replaces each topic by a copy with another id, whose offsets are higher by `padding`."""
    settings, admin = system.settings, make_admin(system.settings)
    cluster = Cluster(settings)
    originals = cluster.topics(topics)
    ends = cluster.ends(partitions_of(originals))
    stops = {at: end - without_last for at, end in ends.items()}
    messages = list(scan(settings, cluster.beginnings(ends), stops))
    for name in topics:
        admin.delete_topics([name])[name].result()
        wait_until(lambda name=name: not admin.create_topics([NewTopic(name, 4)])[name].exception())
    # The controller answers before the broker has replaced the logs, and writes to the old ones would vanish.
    wait_until(lambda: len(cluster.topics(topics).items() - originals.items()) == len(topics))
    wait_until(lambda: not any(cluster.ends(ends).values()))
    producer = make_producer(settings)
    for at in list(ends) * padding:
        producer.produce(at.topic, b"long gone", partition=at.number, timestamp=1)
    for one in messages:
        producer.produce(one.topic(), one.value(), partition=one.partition(), timestamp=one.timestamp()[1])
    assert not producer.flush(60)
    trimmed = [TopicPartition(*at, padding) for at in ends]
    for deletion in admin.delete_records(trimmed).values():
        deletion.result()
    system.configure()


def test_moving_to_a_mirror_counts_nothing_twice_and_keeps_open_impressions(system):
    events, topic = traffic.untidy_events(8000), system.settings.topic
    consumer = system.start("consume")
    count(system, events[:3000])
    consumer.stop()
    # Some are only in the shuffle topic, and some only in the sources.
    traffic.send(system, events[3000:5000])
    router = start_sabotaged(system, "no-join")
    wait_until_routed(system)
    router.stop()
    traffic.send(system, events[5000:6000])
    mirror(system, [topic.impressions, topic.clicks, topic.shuffle])
    traffic.send(system, events[6000:])

    assert "stream-bandit resume" in last_words(system.start("consume"))
    assert system.cli("resume").stdout.count("is a copy") == 3
    system.start("consume")
    traffic.assert_exact(system, events)


def test_a_mirror_that_fell_behind_is_not_guessed_at(system):
    consumer, topic = system.start("consume"), system.settings.topic
    old = count(system, traffic.untidy_events(4000, "old"))
    consumer.stop()
    mirror(system, [topic.impressions, topic.clicks, topic.shuffle], without_last=1)
    traffic.send(system, new := traffic.untidy_events(1000, "new"))

    refused = system.cli("resume", check=False)
    assert (refused.returncode, "--old-messages skip" in refused.stderr) == (2, True)
    system.cli("resume", "--old-messages", "skip")
    system.start("consume")
    assert_exact_but_for_open_clicks(system, old + new)


@pytest.mark.parametrize("without_last", [0, 1])
def test_the_last_message_read_is_not_mistaken_for_its_duplicate(system, without_last):
    topic, now = system.settings.topic, times.now()
    events = [{"impression_id": n, "experiment": "banner", "arm": "a", "timestamp": now} for n in range(20)]
    events.append(events[15])
    # One key and one batch: they share a partition and a stamp.
    system.send("impressions", events, key=b"one")
    consumer = system.start("consume")
    system.drain()
    consumer.stop()
    mirror(system, [topic.impressions, topic.clicks, topic.shuffle], without_last)

    system.cli("resume", "--old-messages", "skip")
    system.start("consume")
    assert_exact_but_for_open_clicks(system, events)
