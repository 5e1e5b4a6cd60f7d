"""What benchmarks share: rows, their table, servers, and CPU time."""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tests.support.deployment import Deployment
from tests.support.servers import Servers, forget_own_settings, local_servers, running_servers

_HEADINGS = (
    "Work",
    "Ours",
    "Unit",
    "Peer",
    "Peer's",
    "Ratio",
    "Required",
    "Aim",
    "Broker CPU s",
    "Redis CPU s",
)

_open = ExitStack()
_servers_directory: Path | None = None


@dataclass(frozen=True)
class Row:
    """One figure, and the peer's from the same run.

    `target` is the least `ratio` wanted, or without a peer the least `ours`. With `lower_is_better` the
    ratio is the peer's figure over ours, and a target without a peer is the most that `ours` may be.
    `aim` is a harder target, which is hoped for and not required.
    `broker_cpu` and `redis_cpu` are the CPU seconds that the servers spent on our run."""

    work: str
    ours: float
    unit: str
    peer: str | None = None
    peer_figure: float | None = None
    target: float | None = None
    lower_is_better: bool = False
    broker_cpu: float | None = None
    redis_cpu: float | None = None
    aim: float | None = None

    @property
    def ratio(self) -> float | None:
        """Above 1 when ours is better."""
        if self.peer_figure is None:
            return None
        better, worse = (
            (self.peer_figure, self.ours) if self.lower_is_better else (self.ours, self.peer_figure)
        )
        return better / worse if worse else float("inf")

    def meets(self, target: float) -> bool:
        if self.ratio is not None:
            return self.ratio >= target
        return self.ours <= target if self.lower_is_better else self.ours >= target


def print_table(rows: Iterable[Row]) -> None:
    """Markdown, so that it can go into the docs as it is."""
    cells = [_cells(row) for row in rows]
    used = [index for index in range(len(_HEADINGS)) if any(line[index] for line in cells)]
    table = Table(*(_HEADINGS[index] for index in used), box=box.MARKDOWN)
    for line in cells:
        table.add_row(*(Text(line[index]) for index in used))
    Console(width=400).print(table)
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )


def _cells(row: Row) -> list[str]:
    ratio = "" if row.ratio is None else f"{_figure(row.ratio)}x"
    figures = [_figure(row.ours), row.unit, row.peer or "", _figure(row.peer_figure), ratio]
    verdicts = [_verdict(row, row.target), _verdict(row, row.aim)]
    return [row.work, *figures, *verdicts, _figure(row.broker_cpu), _figure(row.redis_cpu)]


def _verdict(row: Row, target: float | None) -> str:
    if target is None:
        return ""
    bound = "<=" if row.lower_is_better and row.ratio is None else ">="
    return f"{bound} {_figure(target)}{'' if row.ratio is None else 'x'}: {'met' if row.meets(target) else 'MISSED'}"


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@cache
def servers() -> Servers:
    """Kafka and Redis for the whole run: those of `--servers DIR`, or else started on first use."""
    return running_servers(_servers_directory) if _servers_directory else _open.enter_context(local_servers())


@contextmanager
def deployment() -> Iterator[Deployment]:
    """A fresh namespace on `servers()`."""
    with tempfile.TemporaryDirectory() as directory, Deployment(*servers(), directory) as fresh:
        yield fresh


def cpu_seconds(pid: int | None = None) -> float:
    """User and system time so far, of all threads of a process (by default this one), without its children."""
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


@contextmanager
def server_cpu() -> Iterator[dict[str, float]]:
    """Yields a dict that, once the block ends, holds `broker_cpu` and `redis_cpu` for a Row."""
    ports = {
        "broker_cpu": urlsplit(f"//{servers().kafka_bootstrap}").port,
        "redis_cpu": urlsplit(servers().redis_url).port,
    }
    pids = {name: _listener(port) for name, port in ports.items()}
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    spent: dict[str, float] = {}
    yield spent
    spent.update({name: cpu_seconds(pid) - before[name] for name, pid in pids.items()})


@cache
def _listener(port: int) -> int:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            if any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in sockets):
                return process.pid
    raise RuntimeError(f"no process of this user listens on port {port}")


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="small inputs: a check, not a measurement")
    parser.add_argument(
        "--servers", type=Path, metavar="DIR", help="use the running servers named in DIR/env"
    )
    return parser


def main(run: Callable[[bool], list[Row]], arguments: argparse.Namespace | None = None) -> None:
    """Each module ends with `if __name__ == "__main__": main(run)`."""
    global _servers_directory
    arguments = arguments or argument_parser().parse_args()
    _servers_directory = arguments.servers
    forget_own_settings()
    with _open:
        print_table(run(arguments.quick))
