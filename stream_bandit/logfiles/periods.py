"""Reduces a log of any length and order to sums by period, segment and arm."""

from typing import NamedTuple

import polars as pl

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.cleaning import CONTEXT
from stream_bandit.logfiles.log import Log, pick_experiment

MOST_PERIODS = 256
_MOST_SUMS = 500_000
_SUMS = ("rows", "clicks", "weight", "weight_squared", "weighted_clicks", "weighted_clicks_squared")


class Periods(NamedTuple):
    """`sums` has `start`, `arm`, the context columns, the sums of `counts.columns`' kind over 1/p, and
    `most_weight`. `start` is a time, or a row number if `timed` is false."""

    sums: pl.DataFrame
    context: list[str]
    timed: bool
    width: int


def periods_of(log: Log, experiment: str | None) -> Periods:
    """Periods are the shortest power of two that gives few enough, so the rows' order cannot matter."""
    sums, width, timed = pl.DataFrame(), 1, False
    experiments: set[str] = set()
    for block in log.blocks(required=("propensity",)):
        timed = "time" in block
        if "experiment" in block:
            experiments.update(block["experiment"].unique())
            if len(experiments) > 1:
                block = block.filter(pl.col("experiment") == (experiment or ""))
                sums = sums.filter(pl.col("experiment") == (experiment or "")) if len(sums) else sums
        keys = [name for name in block.columns if name in ("arm", "experiment") or name.startswith(CONTEXT)]
        start = block["time" if timed else "row"]
        width = _widened(pl.concat([start, sums["start"]]) if len(sums) else start, width)
        added = _summed(_sums_of_rows(block, keys, start.name), keys, width)
        sums = _summed(pl.concat([sums, added]).lazy(), keys, width) if len(sums) else added
        _check_size(sums)
        while len(sums) > _MOST_SUMS and sums["start"].n_unique() > 2:
            width *= 2
            sums = _summed(sums.lazy(), keys, width)
    pick_experiment(experiment, experiments)
    return Periods(sums, _context_of(sums), timed, width)


def _context_of(sums: pl.DataFrame) -> list[str]:
    return [name for name in sums.columns if name.startswith(CONTEXT)]


def _widened(starts: pl.Series, width: int) -> int:
    while len(starts := (starts // width * width).unique()) > MOST_PERIODS:
        width *= 2
    return width


def _sums_of_rows(block: pl.DataFrame, keys: list[str], start: str) -> pl.LazyFrame:
    click, weight = pl.col("click").cast(pl.Float64), 1 / pl.col("propensity")
    return block.lazy().select(
        *keys,
        start=pl.col(start),
        rows=pl.lit(1.0),
        clicks=click,
        weight=weight,
        weight_squared=weight**2,
        weighted_clicks=click * weight,
        weighted_clicks_squared=click * weight**2,
        most_weight=weight,
    )


def _summed(rows: pl.LazyFrame, keys: list[str], width: int) -> pl.DataFrame:
    grouped = rows.group_by(*keys, pl.col("start") // width * width)
    return grouped.agg(pl.col(_SUMS).sum(), pl.col("most_weight").max()).collect()


def _check_size(sums: pl.DataFrame) -> None:
    if sums["arm"].n_unique() > limits.ARMS:
        raise InvalidInput(f"--arm-column: the log has more than {limits.ARMS:,} arms")
    if (context := _context_of(sums)) and sums.select(context).n_unique() > limits.SEGMENTS:
        raise InvalidInput(f"--context-columns: they make more than {limits.SEGMENTS:,} segments; use fewer")
