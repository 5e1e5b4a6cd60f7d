"""Live traffic: how soon a click changes decisions, and what running costs at three rates."""

import multiprocessing
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import httpx
import numpy as np

from benchmarks import event_streams, harness
from benchmarks.event_streams import OTHER_SHAPES, TIDY, Shape
from benchmarks.harness import Row
from stream_bandit.kafka.clients import make_producer
from tests.support import traffic
from tests.support.deployment import Deployment

_PROBES = 3
_PROBE_IMPRESSIONS = 1_000


def _produce(deployment: Deployment, shape: Shape, rate: int) -> None:
    producer, topic = make_producer(deployment.settings), deployment.settings.topic
    events, started, sent = event_streams.events(shape, rate), time.monotonic(), 0
    while time.monotonic() < started + 600:
        due = int((time.monotonic() - started) * rate) - sent
        for kind, name, message in islice(events, due):
            producer.produce(topic.clicks if kind == "click" else topic.impressions, message, name)
        sent += due
        producer.poll(0)
        time.sleep(0.005)


@contextmanager
def load(deployment: Deployment, shape: Shape, rate: int) -> Iterator[None]:
    producer = multiprocessing.get_context("fork").Process(target=_produce, args=(deployment, shape, rate))
    producer.start()
    try:
        yield
    finally:
        producer.kill()


def _probe(deployment: Deployment, url: str, name: str, seconds: float) -> list[float]:
    """Arm b has one more impression, so each click in turn changes a greedy experiment's answer. This times that."""
    producer, waits, deadline = make_producer(deployment.settings), [], time.monotonic() + seconds
    with httpx.Client(base_url=url) as client:

        def leader() -> str:
            return client.post("/v1/decide", json={"experiment": name}).json()["decisions"][0]["arm"]

        while time.monotonic() < deadline:
            arm = "ba"[len(waits) % 2]
            time.sleep(random.uniform(0, 0.1))
            assert leader() != arm, "the answer changed without a click"
            click = f'{{"impression_id": "{name}-{arm}-{len(waits) // 2}"}}'
            producer.produce(deployment.settings.topic.clicks, click)
            producer.flush()
            acknowledged = time.monotonic()
            while leader() != arm:
                assert time.monotonic() < acknowledged + 60, "a click was never used"
                time.sleep(0.01)
            waits.append(time.monotonic() - acknowledged)
    return waits


def freshness(shape: Shape, seconds: float) -> tuple[float, float, int]:
    """Median and 99th percentile in milliseconds at 20,000 events/s, and the number of clicks timed."""
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, shape)
        names = [f"probe-{number}" for number in range(_PROBES)]
        greedy = {"arms": ["a", "b"], "policy": "epsilon-greedy", "epsilon": 0, "floor": 0}
        traffic.apply(deployment, [{"name": name, **greedy} for name in names])
        shown = (
            (name, arm, number)
            for name in names
            for arm in "ab"
            for number in range(_PROBE_IMPRESSIONS + (arm == "b"))
        )
        deployment.send(
            "impressions", ({"impression_id": f"{n}-{a}-{i}", "experiment": n, "arm": a} for n, a, i in shown)
        )
        deployment.start("consume")
        url = deployment.serve()
        deployment.drain()
        with load(deployment, shape, 20_000), ThreadPoolExecutor(_PROBES) as pool:
            time.sleep(5)
            waits = np.concatenate(list(pool.map(lambda name: _probe(deployment, url, name, seconds), names)))
    return *np.percentile(waits * 1000, [50, 99]), len(waits)


def running_costs(shape: Shape, name: str, rates: dict[int, float | None], seconds: float) -> Iterator[Row]:
    """`rates` has each one's target."""
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, shape)
        consumer = deployment.start("consume")
        for rate, target in rates.items():
            with load(deployment, shape, rate):
                time.sleep(12)
                with harness.server_cpu() as servers:
                    before = harness.cpu_seconds(consumer.pid)
                    time.sleep(seconds)
                    share = 100 * (harness.cpu_seconds(consumer.pid) - before) / seconds
            work = f"A consumer at {rate:,} {name} events/s, for {seconds} s"
            yield Row(work, share, "% of a core", target=target, lower_is_better=True, **servers)


def run(quick: bool = False) -> list[Row]:
    rows = [
        *running_costs(TIDY, "tidy", {0: 3, 10: None, 20_000: None}, 2 if quick else 10),
        *running_costs(event_streams.HEADLINE, "network", {15_000: None}, 2 if quick else 60),
    ]
    shapes = {"10 arms": TIDY} | {
        name: shape for name, shape in OTHER_SHAPES.items() if name.startswith("1,000")
    }
    for name, shape in shapes.items():
        median, worst, count = freshness(shape, 3 if quick else 40 if shape is TIDY else 20)
        work = f"Click acknowledged to used, {name}, 20,000 events/s ({count} clicks, median {median:.0f} ms)"
        rows.append(Row(work, worst, "ms, p99", target=500 if shape is TIDY else 2000, lower_is_better=True))
    return rows


if __name__ == "__main__":
    harness.main(run)
