"""What a second process adds to `consume` and to `serve`.

On few cores the broker and the load take their share of the same ones, so throughput is given both by the clock and by
CPU-second. The second shows what more cores would give: it stays level if a process adds no work for the others."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from random import Random
from typing import NamedTuple

import httpx
import psutil

from benchmarks import decision_load, harness
from benchmarks.consume import Backlog, backlog, check_counts, median_row, tallied
from benchmarks.event_streams import HEADLINE, network_requests
from benchmarks.harness import Row
from benchmarks.http_load import flat_out
from stream_bandit.local.process import Process
from tests.service.calls import metric
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until


class Throughput(NamedTuple):
    per_second: float
    per_cpu_second: float
    servers: dict[str, float]


def _cpu_seconds(processes: list[Process]) -> float:
    """With their children, which is what workers are."""
    parents = [psutil.Process(process.pid) for process in processes]
    return sum(harness.cpu_seconds(each.pid) for parent in parents for each in [parent, *parent.children()])


def consuming(events: Backlog, processes: int) -> Throughput:
    """From the moment that each has partitions until all is counted."""
    with events.unread() as deployment:
        consumers = [deployment.start("consume") for _ in range(processes)]

        def is_done() -> bool:
            for consumer in consumers:
                consumer.check_running()
            return tallied(deployment) >= events.sent.events

        wait_until(
            lambda: all("routing" in one.logs() or one.check_running() for one in consumers), 60, 0.005
        )
        with harness.server_cpu() as servers:
            left = events.sent.events - tallied(deployment)
            started, cpu_before = time.monotonic(), _cpu_seconds(consumers)
            wait_until(is_done, 900, 0.1)
            seconds, cpu = time.monotonic() - started, _cpu_seconds(consumers) - cpu_before
        check_counts(deployment, events.sent)
    return Throughput(left / seconds, left / cpu, servers)


def serving(deployment: Deployment, bodies: list[dict], seconds: int, workers: int) -> Throughput:
    url = deployment.serve("--workers", workers)
    service = deployment.processes[-1]
    # One worker is enough to be ready, and it would take all the connections.
    wait_until(lambda: service.logs().count("listening") == workers, 60)
    load = partial(flat_out, f"{url}/v1/decide", bodies)
    load(seconds=1)  # To warm up.
    with harness.server_cpu() as servers:
        cpu_before = _cpu_seconds([service])
        per_second = load(seconds)
        cpu = _cpu_seconds([service]) - cpu_before
    with httpx.Client(base_url=url) as http:
        assert not any(metric(http, "decisions_unpublished_total")), "decisions were dropped, not published"
    service.stop()
    return Throughput(per_second, per_second * seconds / cpu, servers)


def two_beside_one(work: str, unit: str, measure: Callable[[int], Throughput], pairs: int) -> Iterator[Row]:
    runs = [(measure(1), measure(2)) for _ in range(pairs)]
    yield median_row(
        Row(work, two.per_second, f"{unit}/s", "One", one.per_second, **two.servers) for one, two in runs
    )
    yield median_row(
        Row(work, two.per_cpu_second, f"{unit} per CPU-second", "One", one.per_cpu_second)
        for one, two in runs
    )


def run(quick: bool = False) -> list[Row]:
    count, seconds, pairs = (300_000, 1, 1) if quick else (2_000_000, 4, 3)
    with backlog(HEADLINE, count) as events:
        rows = [
            *two_beside_one("Two consumers, the headline input", "events", partial(consuming, events), pairs)
        ]
    requests = islice(network_requests(HEADLINE, Random(0)), 10_000)
    bodies = [{"experiment": "network", **request} for request in requests]
    with harness.deployment() as deployment:
        deployment.init()
        deployment.apply([{"name": "network", **decision_load.EXPERIMENTS["network"], **HEADLINE.definition}])
        with decision_load.learning(deployment, "network"):
            measure = partial(serving, deployment, bodies, seconds)
            rows += two_beside_one("Two workers, the headline input's requests", "requests", measure, pairs)
    return rows


if __name__ == "__main__":
    harness.main(run)
