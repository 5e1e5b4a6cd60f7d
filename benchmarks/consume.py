"""`consume`, all stages together, on a backlog: beside a loop that only reads, and on other shapes of input."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from confluent_kafka import TopicPartition

from benchmarks import event_streams, harness
from benchmarks.event_streams import FORMATS, HEADLINE, OTHER_SHAPES, Sent, Shape
from benchmarks.harness import Row
from stream_bandit.consumer.loop import tune_garbage_collector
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
    tune_garbage_collector()
    reader = make_consumer(deployment.settings, "benchmark")
    reader.assign([TopicPartition(*at, 0) for at in partitions])
    started, count = time.process_time(), 0
    while count < sent.events:
        count += len(reader.consume(at_once, 0.1))
    spent = time.process_time() - started
    reader.close()
    return sent.events / spent


class Backlog(NamedTuple):
    deployment: Deployment
    shape: Shape
    sent: Sent

    def consume(self) -> tuple[float, dict[str, float]]:
        """`consume_rate` in a fresh namespace, so that one filling of the topics serves several runs."""
        settings = self.deployment.settings
        mappings = {
            kind: getattr(settings, kind)[0].model_dump(mode="json") | {"topics": [topic]}
            for kind, topic in event_streams.topics_of(settings).items()
        }
        with harness.deployment() as deployment:
            event_streams.prepare(deployment, replace(self.shape, settings=mappings))
            return consume_rate(deployment, self.sent)


@contextmanager
def backlog(shape: Shape, count: int) -> Iterator[Backlog]:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, shape)
        yield Backlog(deployment, shape, event_streams.fill(deployment, shape, count))


def median_row(rows: Iterable[Row]) -> Row:
    """The machine's speed wanders, so each row is of two runs in a row, and the one of middle ratio stands."""
    rows = sorted(rows, key=lambda row: row.ratio)
    spread = f" ({len(rows)} pairs, {rows[0].ratio:.2f}x to {rows[-1].ratio:.2f}x)"
    return replace(middle := rows[len(rows) // 2], work=middle.work + spread)


def beside_reading(headline: Backlog) -> Row:
    """The loop has its pick of batch sizes."""
    read = partial(read_rate, headline.deployment, headline.sent)
    at_once = max((500, 2_000, 10_000), key=read)

    def pair() -> Row:
        reading, (ours, servers) = read(at_once), headline.consume()
        return Row("Join and count", ours, UNIT, "A loop that only reads", reading, 0.45, aim=0.6, **servers)

    return median_row(pair() for _ in range(5))


def beside_headline(name: str, headline: Backlog, target: float, pairs: int) -> Row:
    with backlog((OTHER_SHAPES | FORMATS)[name], headline.sent.events) as other:

        def pair() -> Row:
            (usual, _), (ours, servers) = headline.consume(), other.consume()
            return Row(f"Join and count: {name}", ours, UNIT, "The headline input", usual, target, **servers)

        return median_row(pair() for _ in range(pairs))


def run(quick: bool = False) -> list[Row]:
    scale, pairs = (25, 1) if quick else (1, 3)
    # A thousand of anything takes a second to set up, which a short run would mistake for a cost per event.
    thousands = [name for name in OTHER_SHAPES if name.startswith("1,000")]
    with backlog(HEADLINE, 5_000_000 // scale) as headline:
        rows = [
            beside_reading(headline),
            *(beside_headline(name, headline, 1 / 2, pairs) for name in thousands),
        ]
    with backlog(HEADLINE, 1_000_000 // scale) as headline:
        rows += [
            beside_headline(name, headline, 1 / 3, pairs) for name in OTHER_SHAPES if name not in thousands
        ]
    with backlog(HEADLINE, 2_000_000 // scale) as headline:
        rows += [beside_headline(name, headline, 0.6, pairs) for name in FORMATS]
    return rows


if __name__ == "__main__":
    harness.main(run)
