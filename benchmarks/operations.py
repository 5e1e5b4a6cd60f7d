"""What operators wait for: a hand-over, a long backlog's memory, and the command line."""

import subprocess
import time
from itertools import islice

from benchmarks import event_streams, harness
from benchmarks.consume import peak_memory, tallied
from benchmarks.event_streams import TIDY, Shape
from benchmarks.harness import Row
from benchmarks.live import load
from stream_bandit import times
from stream_bandit.kafka.clients import make_producer
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.local.process import STREAM_BANDIT
from stream_bandit.operations.topics import TopicPlan, create_topics
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until


def _wait_until_counted(deployment: Deployment, name: str) -> None:
    """One impression for each shuffle partition, nearly surely."""
    before = tallied(deployment)
    probes = [
        {"impression_id": f"{name}-{number}", "experiment": "banner-0", "arm": "arm-0"}
        for number in range(200)
    ]
    deployment.send("impressions", probes)
    wait_until(lambda: tallied(deployment) == before + len(probes), 120, 0.05)


def hand_over() -> Row:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, TIDY)
        leaving, _ = deployment.start("consume"), deployment.start("consume")
        event_streams.fill(deployment, TIDY, 200_000)
        wait_until(
            lambda: [len(one["shuffle_partitions"]) for one in deployment.status()["consumers"]] == [6, 6]
        )
        deployment.drain()
        started = time.monotonic()
        leaving.stop()
        _wait_until_counted(deployment, "handed-over")
        return Row(
            "From SIGTERM to the other consumer counting all",
            time.monotonic() - started,
            "s",
            target=5,
            lower_is_better=True,
        )


def _live_memory(shape: Shape, rate: int, window: int) -> float:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, shape)
        consumer = deployment.start("consume")
        with load(deployment, shape, rate):
            return peak_memory(consumer, lambda: tallied(deployment) >= 4 * rate * window // times.SECOND)


def _backlog_memory(shape: Shape, rate: int, window: int) -> float:
    """Record times stand in for the wait. The clicks are few, so their topic is soon far ahead."""
    with harness.deployment() as deployment:
        settings = deployment.settings
        create_topics(
            settings, Cluster(settings), [TopicPlan(name, 12, {}) for name in settings.source_topics]
        )
        event_streams.prepare(deployment, shape)
        producer = make_producer(settings, {"linger.ms": 50, "queue.buffering.max.messages": 0})
        total, began = 10 * rate * window // times.SECOND, times.now() - 10 * window
        for number, (kind, name, message) in enumerate(islice(event_streams.events(shape), total)):
            topic = settings.topic.clicks if kind == "click" else settings.topic.impressions
            producer.produce(topic, message, name, timestamp=began + number * times.SECOND // rate)
            if number % 100_000 == 0:
                producer.flush()
        producer.flush()
        peak = peak_memory(deployment.start("consume"), lambda: tallied(deployment) >= total)
        assert deployment.status()["events"]["unmatched_clicks"] == 0
        return peak


def backlog_memory(rate: int, seconds: int) -> Row:
    """`seconds` is both the window and `grace`, and ids are remembered no longer than those."""
    shape = Shape(definition={"window": f"{seconds}s"}, settings={"grace": f"{seconds}s", "remember": "1s"})
    peaks = [measure(shape, rate, seconds * times.SECOND) for measure in (_backlog_memory, _live_memory)]
    work = f"Peak memory on a backlog of 10 windows of {rate * seconds:,} events"
    return Row(work, peaks[0], "MiB", "The same traffic, live", peaks[1], 0.5, lower_is_better=True)


def help_time() -> Row:
    seconds = []
    for _ in range(7):
        started = time.monotonic()
        subprocess.run([*STREAM_BANDIT, "--help"], check=True, capture_output=True)
        seconds.append(time.monotonic() - started)
    return Row(
        "`stream-bandit --help`, median of 7", sorted(seconds)[3], "s", target=0.3, lower_is_better=True
    )


def run(quick: bool = False) -> list[Row]:
    return [
        hand_over(),
        backlog_memory(50_000, 2 if quick else 20),
        help_time(),
    ]


if __name__ == "__main__":
    harness.main(run)
