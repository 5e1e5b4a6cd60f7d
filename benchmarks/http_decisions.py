"""Decisions over HTTP on one core, with publishing on. wrk makes the load, from another core."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from statistics import median
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from benchmarks import decision_load as load
from benchmarks.harness import Row, cpu_seconds, deployment, main, server_cpu
from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.process import Process
from tests.service.calls import metric
from tests.support.deployment import Deployment

_CONNECTIONS = 32
_SCRIPT = """
local requests, turn = {}, 0
function init()
  for body in io.lines(os.getenv("BODIES")) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
local pause = tonumber(os.getenv("PAUSE_MS"))
if pause > 0 then
  function delay() return math.floor(math.random() * (2 * pause + 1)) end
end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


class Measured(NamedTuple):
    per_second: float
    p99_ms: float


def run(quick: bool = False) -> list[Row]:
    if not shutil.which("wrk"):
        raise SystemExit("this benchmark needs wrk on PATH")
    seconds, rounds = (1, 1) if quick else (3, 3)
    with deployment() as fresh:
        load.install(fresh)
        url = fresh.serve()
        pid = fresh.processes[-1].pid
        _pin(pid)
        hit = partial(_hit, fresh, seconds=seconds)
        idle = _idle_share(pid, seconds)
        plain = [{"experiment": "plain"}]
        with (
            _peer(fresh, "constant") as constant,
            _peer(fresh, "sampling") as sampling,
            load.learning(fresh, "plain"),
        ):
            turns = []
            for _ in range(rounds):
                with server_cpu() as spent:
                    ours = hit(url, plain).per_second
                turns.append((ours, hit(constant, plain).per_second, hit(sampling, plain).per_second))
            ours, bare, naive = map(median, zip(*turns, strict=True))
            halves = [hit(url, plain, rate=ours / 2) for _ in range(rounds)]
            floor = median(hit(constant, plain, rate=ours / 2).p99_ms for _ in range(rounds))
            batches = 100 * hit(url, [{"experiment": "plain", "count": 100}]).per_second
        reached = median(half.per_second for half in halves) / ours
        headline = "single decisions"
        rows = [
            Row("HTTP decisions, 10 arms", ours, "requests/s", "bare ASGI constant", bare, 0.6, **spent),
            Row("HTTP decisions, 10 arms", ours, "requests/s", "FastAPI, Redis per request", naive, 7),
            Row(
                f"HTTP p99 at {reached:.0%} load",
                median(half.p99_ms for half in halves),
                "ms",
                target=2,
                lower_is_better=True,
            ),
            Row("HTTP p99 of the bare ASGI constant at that rate", floor, "ms"),
            Row("HTTP batches of 100", batches, "decisions/s", headline, ours, 10),
            Row("Idle service", 100 * idle, "% of a core", target=3, lower_is_better=True),
        ]
        for work, name, requests in _other_requests():
            with load.learning(fresh, name):
                rate = hit(url, [{"experiment": name, **request} for request in requests]).per_second
            rows.append(Row(f"HTTP, {work}", rate, "requests/s", headline, ours, 1 / 3))
        with load.learning(fresh, *load.FLEET):
            rate = hit(url, [{"experiment": name} for name in load.FLEET]).per_second
        rows.append(Row("HTTP, 1,000 experiments", rate, "requests/s", headline, ours, 1 / 3))
        with httpx.Client(base_url=url) as http:
            assert metric(http, "decisions_unpublished_total") == [0], "decisions were dropped, not published"
        return rows


def _other_requests() -> list[tuple[str, str, list[dict]]]:
    def lists(of: int, length: int) -> list[dict]:
        return [{"arms": arms} for arms in load.eligible_lists(of, length)]

    def visitors(name: str) -> list[dict]:
        sites = np.random.default_rng(1).integers(load.SEGMENTS[name], size=20_000).tolist()
        return [
            {"context": {"site": site, "page": f"/{n}"}, "unit": f"user-{n}"} for n, site in enumerate(sites)
        ]

    return [
        ("a different 5 of 10 arms each time", "plain", lists(10, 5)),
        ("3 slots", "plain", [{"slots": 3}]),
        ("1,000 arms", "wide", [{}]),
        ("a different 20 of 1,000 arms each time", "wide", lists(1000, 20)),
        ("the same with `arms: auto`", "auto", lists(1000, 20)),
        ("5 segments, a holdout and units", "segmented", visitors("segmented")),
        ("1,000 segments", "many-segments", visitors("many-segments")),
        ("20 features", "contextual", [{"context": context} for context in load.contexts()]),
        ("sticky units", "sticky", [{"unit": f"user-{n}"} for n in range(20_000)]),
    ]


def _hit(
    fresh: Deployment, url: str, requests: list[dict], seconds: int, rate: float | None = None
) -> Measured:
    """Flat out, or at about `rate` by way of a random pause after each answer."""
    bodies, script = fresh.directory / "bodies", fresh.directory / "load.lua"
    bodies.write_text("".join(f"{json.dumps(request)}\n" for request in requests))
    script.write_text(_SCRIPT)
    # wrk's timers run about half a millisecond late.
    pause = max(1000 * _CONNECTIONS / rate - 0.5, 0.5) if rate else 0
    command = ["wrk", "-t1", f"-c{_CONNECTIONS}", f"-d{seconds}s", "-s", str(script), f"{url}/v1/decide"]
    environment = os.environ | {"BODIES": str(bodies), "PAUSE_MS": str(pause)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as wrk:
        _pin(wrk.pid, core=-1)
        per_second, p99, errors = map(float, wrk.communicate()[0].splitlines()[-1].split())
    assert errors == 0, f"{errors:.0f} requests failed"
    return Measured(per_second, p99)


@contextmanager
def _peer(fresh: Deployment, name: str) -> Iterator[str]:
    with fresh.store.client() as client:
        client.set(f"{fresh.namespace}:peer:plain", np.repeat([21.0, 981.0], 10).tobytes())
    port = free_port()
    url, command = f"http://{HOST}:{port}", [sys.executable, "-m", "benchmarks.http_peers", name, str(port)]

    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.post(f"{url}/v1/decide", json={"experiment": "plain"}).is_success
        return False

    with Process(name, command, fresh.directory / f"{name}.log", fresh.env) as process:
        process.wait_ready(answers)
        _pin(process.pid)
        yield url


def _pin(pid: int, core: int = 0) -> None:
    """Every thread, so that the Kafka client's work counts against the same core."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in psutil.Process(pid).threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {cores[core]})


def _idle_share(pid: int, seconds: int) -> float:
    # Lets the work of starting end first.
    time.sleep(1)
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds


if __name__ == "__main__":
    main(run)
