"""The service over HTTP on one core, with publishing on. It needs Linux, to pin processes to cores."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from statistics import median

import httpx
import numpy as np

from benchmarks import decision_load as load
from benchmarks.commands import add_a_month, experiments_of
from benchmarks.harness import Row, cpu_seconds, deployment, main, server_cpu
from benchmarks.http_load import CONNECTIONS, at_random, flat_out, pin
from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.process import Process
from tests.service.calls import metric
from tests.support.deployment import Deployment

_PLAIN = {"experiment": "plain"}
_HEADLINE = load.HEADLINE
# What three viewers would have open, and how often each page asks again.
_DASHBOARD_PAGES = ["experiments", "experiment?name=banner-0", "pipeline"]
_DASHBOARD_SECONDS = 2


def run(quick: bool = False) -> list[Row]:
    if not hasattr(os, "sched_setaffinity"):
        raise SystemExit("this benchmark pins processes to cores, which needs Linux")
    rounds = 1 if quick else 3
    with deployment() as fresh:
        load.install(fresh)
        add_a_month(fresh, experiments_of(1))
        url = fresh.serve()
        pid = fresh.processes[-1].pid
        pin(pid)
        rows = [_idle(pid, 2 * rounds), *_headline(fresh, url, rounds), *_other_requests(fresh, url, rounds)]
        with httpx.Client(base_url=url) as http:
            assert metric(http, "decisions_unpublished_total") == [0], "decisions were dropped, not published"
            return [*rows, *_managing(http, 5 * rounds), *_links(fresh, url, rounds)]


def _idle(pid: int, seconds: int) -> Row:
    # Lets the work of starting end first.
    time.sleep(1)
    before = cpu_seconds(pid)
    time.sleep(seconds)
    share = 100 * (cpu_seconds(pid) - before) / seconds
    return Row("Idle service", share, "% of a core", target=3, lower_is_better=True)


def _headline(fresh: Deployment, service: str, rounds: int) -> Iterator[Row]:
    url, bodies = f"{service}/v1/decide", next(_kinds())[3]
    with (
        _peer(fresh, "constant") as constant,
        _peer(fresh, "sampling") as sampling,
        load.learning(fresh, "wide"),
    ):
        turns = []
        for _ in range(rounds):
            with server_cpu() as spent:
                ours = flat_out(url, bodies, 2)
            turns.append((ours, flat_out(constant, bodies, 2), flat_out(sampling, [_PLAIN], 1)))
        ours, bare, naive = map(median, zip(*turns, strict=True))
        work = partial(Row, f"HTTP decisions, {_HEADLINE}", ours, "requests/s")
        yield work("bare ASGI constant", bare, 0.6, aim=0.8, **spent)
        yield work("FastAPI, Redis per request, 10 arms", naive)

        yield from _latencies(service, ours / 2, constant, bare / 2, 2 * rounds - 1)


def _latencies(service: str, half: float, constant: str, its_half: float, rounds: int) -> Iterator[Row]:
    url, body, turns = f"{service}/v1/decide", {"experiment": "wide", "arms": load.arms(20)}, []
    for _ in range(rounds):
        loads = (url, half), (url, half / 5), (constant, its_half)
        turn = [at_random(target, body, rate, 1.5) for target, rate in loads]
        with _dashboards_open(service):
            turn += [at_random(url, body, rate, _DASHBOARD_SECONDS) for rate in (half, half / 5)]
        turns.append([turn[0].median_ms, *(latency.p99_ms for latency in turn)])
    middle, p99, light, bare, watched, light_watched = map(median, zip(*turns, strict=True))
    row = partial(Row, unit="ms", lower_is_better=True)
    yield row(f"HTTP median at half load ({half:,.0f} requests/s)", middle)
    yield row("HTTP p99 at half load", p99, target=2)
    yield row(f"HTTP p99 of the bare ASGI constant at half its load ({its_half:,.0f} requests/s)", bare)
    yield row("HTTP p99 at a tenth of full load", light)
    yield row("HTTP p99 at a tenth of full load, with three dashboard pages open", light_watched)
    yield row("HTTP p99 at half load, with three dashboard pages open", watched)


def _other_requests(fresh: Deployment, url: str, rounds: int) -> Iterator[Row]:
    """Each round times the headline and then every other kind, so that all meet the same swings of the machine."""
    kinds = list(_kinds())
    rates = defaultdict(list)
    for _ in range(rounds):
        for work, route, names, bodies in kinds:
            with load.learning(fresh, *names):
                # Events wait for Kafka, so it takes more at once to keep the core busy.
                connections = CONNECTIONS if route == "decide" else 4 * CONNECTIONS
                rates[work].append(flat_out(f"{url}/v1/{route}", bodies, 1, connections))
    headline = median(rates.pop(_HEADLINE))
    for work, route, _, [body, *_] in kinds[1:]:
        each = len(body) if isinstance(body, list) else body.get("count", 1)
        unit = "requests/s" if each == 1 else "decisions/s" if route == "decide" else "events/s"
        yield Row(f"HTTP, {work}", each * median(rates[work]), unit, "The headline", headline, 1 / 3)


def _links(fresh: Deployment, plain: str, rounds: int) -> list[Row]:
    """A second service on the same core has link keys, and takes turns with the first."""
    arms = [{"name": arm, "url": f"https://shop.example/{arm}"} for arm in load.arms(1000)]
    fresh.apply([{"name": "linked", "arms": arms}])
    fresh.configure(link_keys="a-key-for-the-benchmark", link_base_url="/")
    url, bodies, rates = fresh.serve(), next(_kinds())[3], defaultdict(list)
    pin(fresh.processes[-1].pid)
    with httpx.Client(base_url=url) as http, load.learning(fresh, "wide"):
        shown = http.post("/v1/decide", json=bodies[0] | {"experiment": "linked", "count": 1000}).json()
        loads = {
            _HEADLINE: (f"{plain}/v1/decide", bodies),
            "the headline with links": (f"{url}/v1/decide", bodies),
            "pixels": (url, [one["impression_url"] for one in shown["decisions"]]),
            "clicks on links": (url, [one["click_url"] for one in shown["decisions"]]),
        }
        for _ in range(rounds):
            for work, (target, requests) in loads.items():
                rates[work].append(flat_out(target, requests, 1))
        assert all(metric(http, "link_requests_total", outcome="recorded")), "links were not recorded"
        lost = metric(http, "link_events_lost_total") + metric(http, "decisions_unpublished_total")
        assert not any(lost), "events or decisions were dropped, not published"
    headline = median(rates.pop(_HEADLINE))
    return [
        Row(f"HTTP, {work}", median(each), "requests/s", "The headline", headline, 1 / 3)
        for work, each in rates.items()
    ]


def _kinds() -> Iterator[tuple[str, str, list[str], list]]:
    """What it is, its route, the experiments that learn meanwhile, and its bodies."""
    sticky = load.Kind("sticky units", "sticky", [{"unit": unit} for _, unit in load.visitors("segmented")])
    for work, name, requests, _ in [*load.kinds(), sticky]:
        yield work, "decide", [name], [{"experiment": name, **request} for request in requests]
    yield "1,000 experiments", "decide", load.FLEET, [{"experiment": name} for name in load.FLEET]

    clicks = [{"impression_id": f"{number:032x}"} for number in range(1000)]
    impressions = [click | _PLAIN | {"arm": "arm-1", "propensity": 0.25, "position": 0} for click in clicks]
    for route, events in ("impressions", impressions), ("clicks", clicks):
        yield f"{route}, one at a time", route, ["plain"], events
        yield f"{route}, 100 at a time", route, ["plain"], [events[:100]]


def _managing(http: httpx.Client, calls: int) -> Iterator[Row]:
    one, wide = "/v1/experiments/plain", "/v1/experiments/wide"
    for work, call in [
        ("GET one experiment", lambda _: http.get(one)),
        ("GET the list of 1,000 experiments", lambda _: http.get("/v1/experiments")),
        ("PUT an experiment", lambda turn: http.put(one, json={"arms": load.arms(10 + turn % 2)})),
        (
            "PATCH one of 10 arms",
            lambda turn: http.patch(f"{one}/arms/arm-1", json={"paused": turn % 2 == 0}),
        ),
        (
            "PATCH one of 1,000 arms",
            lambda turn: http.patch(f"{wide}/arms/arm-1", json={"paused": turn % 2 == 0}),
        ),
        ("GET /metrics", lambda _: http.get("/metrics")),
    ]:
        seconds = median(call(turn).raise_for_status().elapsed.total_seconds() for turn in range(calls))
        yield Row(f"HTTP, {work}", 1000 * seconds, "ms", lower_is_better=True)


@contextmanager
def _dashboards_open(url: str) -> Iterator[None]:
    with httpx.Client(base_url=f"{url}/dashboard") as http:

        def poll(turn: int) -> None:
            http.get(_DASHBOARD_PAGES[turn % len(_DASHBOARD_PAGES)]).raise_for_status()

        with load.meanwhile(poll, _DASHBOARD_SECONDS / len(_DASHBOARD_PAGES)):
            yield


@contextmanager
def _peer(fresh: Deployment, name: str) -> Iterator[str]:
    with fresh.store.client() as client:
        client.set(f"{fresh.namespace}:peer:plain", np.repeat([21.0, 981.0], 10).tobytes())
    port = free_port()
    url = f"http://{HOST}:{port}/v1/decide"
    command = [sys.executable, "-m", "benchmarks.http_peers", name, str(port)]

    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.post(url, json=_PLAIN).is_success
        return False

    with Process(name, command, fresh.directory / f"{name}.log", fresh.env) as process:
        process.wait_ready(answers)
        pin(process.pid)
        yield url


if __name__ == "__main__":
    main(run)
