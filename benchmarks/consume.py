"""`consume`, all stages together, on a backlog: beside a loop that only reads, and on other shapes of input."""

import time

from confluent_kafka import TopicPartition

from benchmarks import event_streams, harness
from benchmarks.event_streams import HEADLINE, OTHER_SHAPES, Sent, Shape
from benchmarks.harness import Row
from stream_bandit.consumer.loop import tune_memory
from stream_bandit.kafka.clients import make_consumer
from stream_bandit.kafka.cluster import Cluster, partitions_of
from stream_bandit.store.joins import read_states
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

UNIT = "events per CPU-second"


def consume_rate(deployment: Deployment, sent: Sent) -> tuple[float, dict[str, float]]:
    """From the moment that it has partitions until all is counted; and the servers' CPU seconds meanwhile."""
    with harness.server_cpu() as servers:
        consumer = deployment.start("consume")
        wait_until(lambda: "routing" in consumer.logs() or consumer.check_running(), 60, 0.005)
        started = harness.cpu_seconds(consumer.pid)
        wait_until(lambda: consumer.check_running() or tallied(deployment) >= sent.events, 900, 0.1)
        spent = harness.cpu_seconds(consumer.pid) - started
    tallies = deployment.status()["events"]
    assert (tallies["impressions"], tallies["clicks"]) == (sent.impressions, sent.clicks), tallies
    consumer.stop()
    return sent.events / spent, servers


def tallied(deployment: Deployment) -> int:
    return sum(sum(state.tallies) for state in read_states(deployment.store).values())


def read_rate(deployment: Deployment, sent: Sent, at_once: int) -> float:
    """The same client and settings, doing nothing with the messages."""
    partitions = partitions_of(Cluster(deployment.settings).topics(deployment.settings.source_topics))
    tune_memory()
    reader = make_consumer(deployment.settings, "benchmark")
    reader.assign([TopicPartition(*at, 0) for at in partitions])
    started, count = time.process_time(), 0
    while count < sent.events:
        count += len(reader.consume(at_once, 0.1))
    spent = time.process_time() - started
    reader.close()
    return sent.events / spent


def rate_from_topics_of(source: Deployment, sent: Sent) -> tuple[float, dict[str, float]]:
    """`consume_rate` in a fresh namespace, so that one filling of the topics serves several runs."""
    with harness.deployment() as deployment:
        topic = source.settings.topic
        deployment.configure(impressions={"topics": [topic.impressions]}, clicks={"topics": [topic.clicks]})
        event_streams.prepare(deployment, HEADLINE)
        return consume_rate(deployment, sent)


def shape_rate(shape: Shape, count: int) -> float:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, shape)
        return consume_rate(deployment, event_streams.fill(deployment, shape, count))[0]


def run(quick: bool = False) -> list[Row]:
    scale = 25 if quick else 1
    with harness.deployment() as source:
        event_streams.prepare(source, HEADLINE)
        sent = event_streams.fill(source, HEADLINE, 5_000_000 // scale)
        # Three runs each, in turn, and the best of each. The loop tries another batch size each time.
        turns = [
            (read_rate(source, sent, size), rate_from_topics_of(source, sent))
            for size in (500, 2_000, 10_000)
        ]
    reading = max(rate for rate, _ in turns)
    ours, servers = max((run for _, run in turns), key=lambda run: run[0])
    rows = [Row("Join and count", ours, UNIT, "A loop that only reads", reading, 0.45, **servers)]
    for name, shape in OTHER_SHAPES.items():
        # A thousand of anything takes seconds to set up, which a short run would mistake for a cost per event.
        count, target = (3_000_000, 1 / 2) if name.startswith("1,000") else (1_000_000, 1 / 3)
        rate = shape_rate(shape, count // scale)
        rows.append(Row(f"Join and count: {name}", rate, UNIT, "The headline input", ours, target))
    return rows


if __name__ == "__main__":
    harness.main(run)
