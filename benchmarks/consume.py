"""`consume`, all stages together, on a backlog: beside a loop that only reads, and on other shapes of input."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import psutil
from confluent_kafka import TopicPartition

from benchmarks import event_streams, harness
from benchmarks.event_streams import FORMATS, HEADLINE, MANY_CELLS, OTHER_SHAPES, TIDY, Sent, Shape
from benchmarks.harness import Row
from stream_bandit.consumer.loop import tune_garbage_collector
from stream_bandit.kafka.clients import make_consumer
from stream_bandit.kafka.cluster import Cluster, partitions_of
from stream_bandit.local.process import Process
from stream_bandit.store.joins import read_states
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

UNIT = "events per CPU-second"
_MIB = 1 << 20


def consume_rate(deployment: Deployment, sent: Sent) -> tuple[float, dict[str, float]]:
    """From the moment that it has partitions until all is counted; and the servers' CPU seconds meanwhile."""
    with harness.server_cpu() as servers:
        consumer = deployment.start("consume")
        wait_until(lambda: "routing" in consumer.logs() or consumer.check_running(), 60, 0.005)
        started = harness.cpu_seconds(consumer.pid)
        wait_until(lambda: consumer.check_running() or tallied(deployment) >= sent.events, 900, 0.1)
        spent = harness.cpu_seconds(consumer.pid) - started
    check_counts(deployment, sent)
    consumer.stop()
    return sent.events / spent, servers


def check_counts(deployment: Deployment, sent: Sent) -> None:
    tallies = deployment.status()["events"]
    assert (tallies["impressions"], tallies["clicks"]) == (sent.impressions, sent.clicks), tallies


def tallied(deployment: Deployment) -> int:
    return sum(sum(state.tallies) for state in read_states(deployment.store).values())


def peak_memory(consumer: Process, is_done: Callable[[], bool]) -> float:
    """Resident, in MiB."""
    peak, process = 0, psutil.Process(consumer.pid)
    while not is_done():
        consumer.check_running()
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    return peak / _MIB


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

    @contextmanager
    def unread(self) -> Iterator[Deployment]:
        """A fresh namespace that reads these topics, so that one filling of them serves several runs."""
        settings = self.deployment.settings
        mappings = {
            kind: getattr(settings, kind)[0].model_dump(mode="json") | {"topics": [topic]}
            for kind, topic in event_streams.topics_of(settings).items()
        }
        with harness.deployment() as deployment:
            event_streams.prepare(deployment, replace(self.shape, settings=mappings))
            yield deployment

    def consume(self) -> tuple[float, dict[str, float]]:
        with self.unread() as deployment:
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
    return replace(middle := rows[len(rows) // 2], work=middle.work + spread * (len(rows) > 1))


def beside_reading(name: str, events: Backlog) -> Row:
    """The loop has its pick of batch sizes."""
    read = partial(read_rate, events.deployment, events.sent)
    at_once = max((500, 2_000, 10_000), key=read)

    def pair() -> Row:
        reading, (ours, servers) = read(at_once), events.consume()
        work = f"Join and count: {name}"
        return Row(work, ours, UNIT, "A loop that only reads", reading, 0.45, aim=0.6, **servers)

    return median_row(pair() for _ in range(5))


def beside_tidy(name: str, other: Backlog, tidy: Backlog, target: float | None, pairs: int) -> Row:
    def pair() -> Row:
        (usual, _), (ours, servers) = tidy.consume(), other.consume()
        return Row(f"Join and count: {name}", ours, UNIT, "The tidy input", usual, target, **servers)

    return median_row(pair() for _ in range(pairs))


def variations(shapes: dict[str, Shape], tidy: Backlog, target: float, pairs: int) -> Iterator[Row]:
    for name, shape in shapes.items():
        with backlog(shape, tidy.sent.events) as other:
            yield beside_tidy(name, other, tidy, target, pairs)


def memory_of_many_cells(count: int) -> Row:
    with backlog(MANY_CELLS, count) as (deployment, _, sent):
        consumer = deployment.start("consume")
        counting = peak_memory(consumer, lambda: tallied(deployment) >= sent.events)
        # The fit of those counts comes after them.
        until = time.monotonic() + 10
        fitting = peak_memory(consumer, lambda: time.monotonic() > until)
    work = f"Peak memory on {count:,} events of 1,000 arms x 1,000 segments x 10 positions x 200 lists"
    return Row(work, max(counting, fitting), "MiB", target=1024, lower_is_better=True)


def run(quick: bool = False) -> list[Row]:
    scale, pairs = (25, 1) if quick else (1, 3)
    # A thousand of anything takes a second to set up, which a short run would mistake for a cost per event.
    thousands = {name: shape for name, shape in OTHER_SHAPES.items() if name.startswith("1,000")}
    others = {name: shape for name, shape in OTHER_SHAPES.items() if name not in thousands}
    with backlog(TIDY, 5_000_000 // scale) as tidy:
        with backlog(HEADLINE, tidy.sent.events) as headline:
            rows = [
                beside_reading("the headline input", headline),
                beside_reading("the tidy input", tidy),
                beside_tidy("the headline input", headline, tidy, None, pairs),
            ]
        rows += variations(thousands, tidy, 1 / 2, pairs)
    with backlog(TIDY, 1_000_000 // scale) as tidy:
        rows += variations(others, tidy, 1 / 3, pairs)
    with backlog(TIDY, 2_000_000 // scale) as tidy:
        rows += variations(FORMATS, tidy, 0.6, pairs)
    return [*rows, memory_of_many_cells(400_000 // scale)]


if __name__ == "__main__":
    harness.main(run)
