"""Users' own topics, arrival times, and names that producers make up."""

import time
from collections import Counter

import msgspec
import yaml

from stream_bandit import times
from stream_bandit.counts import columns
from stream_bandit.kafka.clients import make_producer
from stream_bandit.kafka.cluster import Cluster, Partition
from stream_bandit.kafka.reader import PartitionReader
from stream_bandit.operations.topics import TopicPlan, create_topics
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.presence import read_consumers
from tests.support import traffic
from tests.support.documents import code_block
from tests.support.reference import expected_counts
from tests.support.waiting import wait_until


def nonzero(status):
    return {name: count for name, count in status["events"].items() if count}


def test_the_documented_mapping_reads_an_existing_topic(deployment):
    topic = f"{deployment.namespace}.ad-events"
    deployment.configure(
        **yaml.safe_load(code_block("docs/topics.md", "ad-events").replace("ad-events", topic))
    )
    traffic.prepare(deployment, partitions=2)
    deployment.start("consume")
    ad = {"campaign": "banner", "creative": "a"}
    events = [
        {"type": "click", "req": "r1", "slot": 2},
        {"type": "imp", "req": "r1", "slot": 1, "ad": ad},
        {"type": "imp", "req": "r1", "slot": "2", "ad": ad},
        {"type": "imp", "req": "r2", "slot": 1, "ad": ad | {"campaign": "someone else's"}},
        {"type": "bid", "req": "r1"},
        {"type": "imp", "req": "r3"},
    ]
    deployment.send(topic, events)
    deployment.send("impressions", [{"impression_id": 7, "experiment": "banner", "arm": "a"}])
    deployment.send("clicks", [{"impression_id": "7"}])
    assert nonzero(deployment.drain()) == {"impressions": 3, "clicks": 2, "ignored": 2, "dead_letters": 1}


def test_a_backlog_of_hours_with_stray_times_gives_the_same_counts_as_live(deployment):
    deployment.configure(remember="1h")
    settings, began = deployment.settings, times.now() - 7 * times.HOUR
    create_topics(settings, Cluster(settings), [TopicPlan(name, 2, {}) for name in settings.source_topics])
    traffic.prepare(deployment, partitions=3)
    events = []
    for number in range(60_000):
        arrival = began + number * 200
        shown = {
            "impression_id": number,
            "experiment": "banner",
            "arm": "a",
            "timestamp": arrival,
            "arrival": arrival,
        }
        events.append(shown)
        if number % 50 == 0:
            # In turn: on time, a resent impression, and a click and an impression after the id is forgotten.
            late = [{"impression_id": number, "timestamp": arrival + 5}, shown][number // 50 % 2]
            events.append(late | {"arrival": arrival + [20, 20, 80, 80][number // 50 % 4] * times.MINUTE})
    events.sort(key=lambda event: event["arrival"])
    producer = make_producer(settings, {"queue.buffering.max.messages": 0})
    for number, event in enumerate(events):
        record_time = (
            event["arrival"] - 365 * times.DAY * (number == 1000) + 50 * times.MINUTE * (number == 2000)
        )
        topic = settings.topic.impressions if "arm" in event else settings.topic.clicks
        producer.produce(topic, msgspec.json.encode(event), partition=number % 2, timestamp=record_time)
    assert producer.flush(60) == 0

    deployment.start("consume")
    wait_until(lambda: deployment.status()["progress"] > times.now() - times.MINUTE)
    expected = expected_counts(events, traffic.WINDOWS, settings.grace, times.now()).tallies
    assert min(expected[name] for name in ("clicks", "duplicates", "unmatched_clicks")) > 200
    assert deployment.status()["events"] == expected


def test_windows_close_and_memory_is_freed_when_all_traffic_stops(deployment):
    deployment.configure(grace="2s", remember="2s")
    deployment.init(partitions=3)
    traffic.apply(deployment, [{"name": "e", "arms": ["a"], "window": "1s"}])
    consumer = deployment.start("consume")
    shown = [{"impression_id": number, "experiment": "e", "arm": "a"} for number in range(50)]
    deployment.send("impressions", shown)
    deployment.send("clicks", [{"impression_id": "orphan"}])
    wait_until(lambda: nonzero(deployment.status()) == {"impressions": 50, "unmatched_clicks": 1})
    wait_until(lambda: [one.open_rows for one in read_consumers(deployment.store)] == [0])
    with deployment.store.client() as client:
        assert not client.keys(deployment.store.key("roster", "*"))

    consumer.stop()
    deployment.start("consume")
    deployment.send("impressions", shown)
    assert nonzero(deployment.drain()) == {"impressions": 100, "unmatched_clicks": 1}


def test_a_click_reaches_an_arm_that_was_removed(running):
    running.send("impressions", [{"impression_id": 1, "experiment": "banner", "arm": "a"}])
    running.drain()
    traffic.apply(running, [{"name": "banner", "arms": ["b", "d"]}])
    running.send("clicks", [{"impression_id": 1}])
    running.drain()
    arms = {arm["arm"]: arm for arm in running.report("banner")["arms"]}
    assert (arms["a"]["clicks"], arms["a"]["share"], arms["b"]["clicks"]) == (1, 0, 0)
    assert arms["d"]["share"] > 0.1


def test_a_reader_knows_that_more_is_waiting_however_often_it_has_reached_the_end(deployment):
    deployment.init(partitions=1)
    reader, at = PartitionReader(deployment.settings), Partition(deployment.settings.topic.clicks, 0)
    reader.open({at: 0})
    wait_until(lambda: reader.read(1, 0.1).ends)
    for number in range(4):
        deployment.send("clicks", [{"impression_id": number}])
        time.sleep(0.3)
    fetched = reader.read(4, 10)
    assert fetched.is_full
    assert len(fetched.messages) < 4
    reader.close()


def test_a_context_falls_in_the_segment_that_decisions_use(running):
    traffic.apply(running, [{"name": "e", "arms": ["a"], "segment_by": ["x", "y"]}])
    stored = read_experiment(running.store, "e")
    contexts = [None, {}, *({"x": x, "y": "a,b"} for x in (1, "1", True, 1.0, "true", [1], None, ""))]
    for number, context in enumerate(contexts * 2):
        running.send(
            "impressions", [{"impression_id": number, "experiment": "e", "arm": "a", "context": context}]
        )
        running.drain()
    counts = traffic.counts_of(running, "e")
    counted = dict(
        zip([cell.segment for cell in counts.cells], counts.total(columns.IMPRESSIONS), strict=True)
    )
    assert counted == Counter(map(stored.definition.segment_of, contexts * 2))
