"""Load for the HTTP benchmark. It is made on the last core, and servers are pinned to the first."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from stream_bandit.local.programs import conda_program

CONNECTIONS = 32
_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    requests[#requests + 1] = line:sub(1, 1) == "/" and wrk.format("GET", line)
      or wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary)
  local errors = summary.errors
  print(summary.requests / summary.duration * 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


class Latency(NamedTuple):
    median_ms: float
    p99_ms: float


def flat_out(url: str, bodies: list, seconds: int, connections: int = CONNECTIONS) -> float:
    """Requests per second, when wrk posts the bodies in turn. One that is text is a path to GET."""
    with tempfile.TemporaryDirectory() as directory:
        lines, script = Path(directory, "bodies"), Path(directory, "load.lua")
        lines.write_text(
            "".join(f"{body if isinstance(body, str) else json.dumps(body)}\n" for body in bodies)
        )
        script.write_text(_SCRIPT)
        per_second, errors = _figures(
            _wrk(), "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url, lines
        )
    assert errors == 0, f"{errors:.0f} requests failed"
    return per_second


def at_random(url: str, body: dict, rate: float, seconds: float) -> Latency:
    return Latency(
        *_figures(sys.executable, "-m", "benchmarks.http_arrivals", url, json.dumps(body), rate, seconds)
    )


def pin(pid: int, core: int = 0) -> None:
    """Every thread, so that the Kafka client's work counts against the same core."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in psutil.Process(pid).threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {cores[core]})


def _figures(*command: object) -> list[float]:
    """The numbers in the command's last line."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        pin(process.pid, core=-1)
        printed = process.communicate()[0]
    assert process.returncode == 0, f"{command[0]} failed: {printed}"
    return list(map(float, printed.splitlines()[-1].split()))


@cache
def _wrk() -> str | Path:
    return shutil.which("wrk") or conda_program("wrk", "wrk")
