"""Time and peak memory of `evaluate` on ten million rows and `replay` on two million, start-up included.
Eligible lists and totals have a million rows.

The peer loads the whole file with Polars and takes IPS of the uniform policy: no checks, times or intervals.
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Row, argument_parser, deployment, main
from stream_bandit.local.process import STREAM_BANDIT

ARMS = 10
PEER = "Polars, whole file, IPS only"
_PEER_SCRIPT = f"""
import sys, polars as pl
log = getattr(pl, "read_" + sys.argv[2])(sys.argv[1])
print((log["click"] / log["propensity"]).mean() / {ARMS})
"""
# A child's peak memory starts from its parent's, so commands are measured from a small process.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def make_log(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(ARMS, 5))
    arms = rng.choice(ARMS, rows, p=chances)
    log = {
        "timestamp": pl.Series(1_780_000_000_000 + 50 * np.arange(rows)).cast(pl.Datetime("ms")),
        "arm": pl.Series([f"banner-{arm}" for arm in range(ARMS)]).gather(arms),
        "click": (rng.random(rows) < 0.015 + 0.001 * arms).astype(np.int8),
        "propensity": chances[arms].round(6),
    }
    return pl.DataFrame(log)


def make_lists(rows: int) -> pl.DataFrame:
    """Nearly every row has its own 8 of 200 arms."""
    rng = np.random.default_rng(0)
    lists = (rng.integers(200, size=(rows, 1)) + rng.integers(1, 25, (rows, 8)).cumsum(axis=1)) % 200
    arms = lists[np.arange(rows), rng.integers(8, size=rows)]
    eligible = pl.Series(lists).cast(pl.List(pl.String)).list.join("|")
    return make_log(rows).with_columns(arm=arms, propensity=1 / 8, eligible=eligible)


def make_totals(rows: int) -> pl.DataFrame:
    """Days of 3,000 ads, with 100,000 impressions in a mean row."""
    day, ad = np.divmod(np.arange(rows), 3000)
    impressions = np.random.default_rng(0).integers(2, 200_000, rows)
    date = pl.Series(20_000 + day, dtype=pl.Int32).cast(pl.Date)
    return pl.DataFrame({"date": date, "ad": ad, "impressions": impressions, "clicks": impressions // 50})


def measure(*command: object, env: dict[str, str] | None = None) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    began = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", _MEASURE, *map(str, command)], env=env or os.environ
    )
    return time.perf_counter() - began, int(peak) / 1e6


def rows_of(work: str, ours: tuple[float, float], peer: tuple[float, float] | None = None) -> list[Row]:
    return [
        Row(work, ours[index], unit, peer and PEER, peer and peer[index], lower_is_better=True)
        for index, unit in enumerate(("s", "MB"))
    ]


def run(quick: bool = False, only: str = "") -> list[Row]:
    size = 50_000 if quick else 10_000_000
    log, rows = make_log(size), []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log")

        def write_gzip() -> None:
            with gzip.open(path, "wb", compresslevel=1) as file:
                file.write(log.write_csv().encode())

        def write_zoned() -> None:
            local = pl.col("timestamp").dt.convert_time_zone("Europe/Paris")
            log.with_columns(local).write_csv(path, datetime_format="%Y-%m-%dT%H:%M:%S%:z")

        cases = [
            ("CSV", "csv", "uniform", lambda: log.write_csv(path)),
            ("CSV", "csv", "thompson", lambda: log.write_csv(path)),
            ("CSV with ids", "csv", "uniform", lambda: log.with_row_index("impression_id").write_csv(path)),
            ("CSV with local times", "csv", "uniform", write_zoned),
            ("gzipped CSV", "csv", "uniform", write_gzip),
            ("Parquet", "parquet", "uniform", lambda: log.write_parquet(path)),
            ("JSON Lines", "ndjson", "uniform", lambda: log.write_ndjson(path)),
        ]
        for name, reader, policy, write in cases:
            if only in (work := f"evaluate {policy}, {size:,} rows of {name}"):
                write()
                ours = measure(*STREAM_BANDIT, "evaluate", path, "--policy", policy)
                rows += rows_of(work, ours, measure(sys.executable, "-c", _PEER_SCRIPT, path, reader))
        for policy in ("uniform", "thompson"):
            if only in (work := f"evaluate {policy}, {size // 10:,} rows of CSV with eligible lists"):
                make_lists(size // 10).write_csv(path)
                flags = "--policy", policy, "--eligible-column", "eligible"
                rows += rows_of(work, measure(*STREAM_BANDIT, "evaluate", path, *flags))
        for name, count, make in (("CSV", size // 5, log.head), ("totals", size // 10, make_totals)):
            if only in (work := f"replay, {count:,} rows of {name}"):
                make(count).write_csv(path)
                with deployment() as fresh:
                    fresh.init()
                    fresh.apply([{"name": "log", "arms": "auto"}])
                    command = *STREAM_BANDIT, "replay", path, "--experiment", "log"
                    rows += rows_of(work, measure(*command, env=fresh.env))
    return rows


if __name__ == "__main__":
    parser = argument_parser()
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    arguments = parser.parse_args()
    main(lambda quick: run(quick, arguments.only), arguments)
