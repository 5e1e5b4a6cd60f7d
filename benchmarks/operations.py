"""What operators wait for: a restore, a hand-over, a long backlog's memory, and the command line."""

import subprocess
import time
from collections.abc import Callable
from itertools import islice

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import event_streams, harness
from benchmarks.consume import consume_rate, tallied
from benchmarks.event_streams import HEADLINE, Shape
from benchmarks.harness import Row
from benchmarks.live import load
from stream_bandit import times
from stream_bandit.kafka.clients import make_producer
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.local.ports import free_port
from stream_bandit.local.process import STREAM_BANDIT, Process
from stream_bandit.operations.topics import TopicPlan, create_topics
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

_MIB = 1 << 20


def _gauge(port: int, name: str) -> float:
    families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}/metrics").text)
    return next(family.samples[0].value for family in families if family.name == f"stream_bandit_{name}")


def _wait_until_counted(deployment: Deployment, name: str) -> None:
    """One impression for each shuffle partition, nearly surely."""
    before = tallied(deployment)
    probes = [
        {"impression_id": f"{name}-{number}", "experiment": "banner-0", "arm": "arm-0"}
        for number in range(200)
    ]
    deployment.send("impressions", probes)
    wait_until(lambda: tallied(deployment) == before + len(probes), 120, 0.05)


def restore(count: int) -> list[Row]:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, HEADLINE)
        sent = event_streams.fill(deployment, HEADLINE, count)
        consume_rate(deployment, sent)
        port, started = free_port(), time.monotonic()
        consumer = deployment.start("consume", "--metrics-port", port)
        _wait_until_counted(deployment, "restored")
        seconds = time.monotonic() - started
        assert consumer.logs().count('"joining"') == HEADLINE.partitions, "it lost its place in the group"
        wait_until(lambda: _gauge(port, "open_rows") >= sent.events)
        each = _gauge(port, "open_bytes") / sent.impressions
        resident = psutil.Process(consumer.pid).memory_info().rss / _MIB
    opened = f"{sent.impressions:,} open impressions"
    return [
        Row(
            f"From `consume` to counting again, with {opened}", seconds, "s", target=10, lower_is_better=True
        ),
        Row(f"Memory of the join, with {opened}", each, "bytes each", target=64, lower_is_better=True),
        Row(f"Memory of the whole consumer, with {opened}", resident, "MiB"),
    ]


def hand_over() -> Row:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, HEADLINE)
        leaving, _ = deployment.start("consume"), deployment.start("consume")
        event_streams.fill(deployment, HEADLINE, 200_000)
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


def _peak_memory(consumer: Process, is_done: Callable[[], bool]) -> float:
    peak, process = 0, psutil.Process(consumer.pid)
    while not is_done():
        consumer.check_running()
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    return peak / _MIB


def _live_memory(shape: Shape, rate: int, window: int) -> float:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, shape)
        consumer = deployment.start("consume")
        with load(deployment, shape, rate):
            return _peak_memory(consumer, lambda: tallied(deployment) >= 4 * rate * window // times.SECOND)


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
        peak = _peak_memory(deployment.start("consume"), lambda: tallied(deployment) >= total)
        assert deployment.status()["events"]["unmatched_clicks"] == 0
        return peak


def backlog_memory(rate: int, seconds: int) -> Row:
    """`seconds` is both the window and `grace`."""
    shape = Shape(definition={"window": f"{seconds}s"}, settings={"grace": f"{seconds}s"})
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
    scale = 50 if quick else 1
    return [
        *restore(10_210_000 // scale),
        hand_over(),
        backlog_memory(50_000, 2 if quick else 20),
        help_time(),
    ]


if __name__ == "__main__":
    harness.main(run)
