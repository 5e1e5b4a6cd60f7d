"""Reduces a log of any length and order to sums by period, segment and arm."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.columns import CONTEXT
from stream_bandit.logfiles.log import Log, pick_experiment

MOST_PERIODS = 256
# Stands between the arms of a list that is written as one text, which is far quicker to group by.
BETWEEN_ARMS = "\x1f"
_MOST_SUMS = 500_000
_SUMS = ("rows", "clicks", "weight", "weight_squared", "weighted_clicks", "weighted_clicks_squared")


class Periods(NamedTuple):
    """`sums` has `start`, `arm`, the context columns, the sums of `counts.columns`' kind over 1/p, and
    `most_weight`. `start` is a time, or a row number if `timed` is false."""

    sums: pl.DataFrame
    # Those that were shown or eligible.
    arms: list[str]
    context: list[str]
    timed: bool
    width: int
    # The same sums by `eligible` list too, if the log has them. There may be one for each row, so they are on disk.
    by_list: pl.LazyFrame | None

    def in_order(self) -> Iterator[pl.DataFrame]:
        for period in self.sums.sort("start").partition_by("start", maintain_order=True):
            if self.by_list is not None:
                start = period["start"][0]
                within = self.by_list.filter(pl.col("start") >= start, pl.col("start") < start + self.width)
                period = _summed(within, ["arm", "eligible", *self.context], self.width)
            yield period


def periods_of(log: Log, experiment: str | None, scratch: Path) -> Periods:
    """Periods are the shortest power of two that gives few enough, so the rows' order cannot matter."""
    sums, width, timed = pl.DataFrame(), 1, False
    experiments: set[str] = set()
    files: list[Path] = []
    for block in log.blocks(required=("propensity",)):
        timed = "time" in block
        if "experiment" in block:
            experiments.update(block["experiment"].unique())
            if len(experiments) > 1:
                block = block.filter(pl.col("experiment") == (experiment or ""))
                sums = sums.filter(pl.col("experiment") == (experiment or "")) if len(sums) else sums
        keys = [name for name in block.columns if name in ("arm", "experiment") or name.startswith(CONTEXT)]
        # The order of rows of totals says nothing about time.
        start = block["time"] if timed else block["row"] * (not log.has_totals)
        width = _widened(pl.concat([start, sums["start"]]) if len(sums) else start, width)
        rows = _sums_of_rows(block, start)
        if "eligible" in block:
            files.append(scratch / f"{len(files)}.parquet")
            listed = rows.with_columns(pl.col("eligible").list.join(BETWEEN_ARMS))
            by_start = _summed(listed, [*keys, "eligible"], width).sort("start")
            by_start.write_parquet(files[-1], compression="lz4", row_group_size=10_000)
        added = _summed(rows, keys, width)
        sums = _summed(pl.concat([sums, added]).lazy(), keys, width) if len(sums) else added
        _check_size(sums)
        while len(sums) > _MOST_SUMS and sums["start"].n_unique() > 2:
            width *= 2
            sums = _summed(sums.lazy(), keys, width)
    picked, arms, by_list = pick_experiment(experiment, experiments), sums["arm"].unique(), None
    if files:
        by_list = pl.scan_parquet(files, glob=False)
        by_list = by_list.filter(pl.col("experiment") == picked) if picked else by_list
        listed = by_list.select(pl.col("eligible").str.split(BETWEEN_ARMS)).explode("eligible")
        arms = listed.unique().collect(engine="streaming").to_series()
        if len(arms) > limits.ARMS:
            raise InvalidInput(f"--eligible-column: the lists have more than {limits.ARMS:,} arms")
    return Periods(sums, sorted(arms), _context_of(sums), timed, width, by_list)


def _context_of(sums: pl.DataFrame) -> list[str]:
    return [name for name in sums.columns if name.startswith(CONTEXT)]


def _widened(starts: pl.Series, width: int) -> int:
    while len(starts := (starts // width * width).unique()) > MOST_PERIODS:
        width *= 2
    return width


def _sums_of_rows(block: pl.DataFrame, start: pl.Series) -> pl.LazyFrame:
    shown = pl.col("impressions").cast(pl.Float64) if "impressions" in block else pl.lit(1.0)
    click, weight = pl.col("click").cast(pl.Float64), 1 / pl.col("propensity")
    return (
        block.with_columns(start=start)
        .lazy()
        .with_columns(
            rows=shown,
            clicks=click,
            weight=shown * weight,
            weight_squared=shown * weight**2,
            weighted_clicks=click * weight,
            weighted_clicks_squared=click * weight**2,
            most_weight=weight,
        )
    )


def _summed(rows: pl.LazyFrame, keys: list[str], width: int) -> pl.DataFrame:
    grouped = rows.group_by(*keys, pl.col("start") // width * width)
    return grouped.agg(pl.col(_SUMS).sum(), pl.col("most_weight").max()).collect()


def _check_size(sums: pl.DataFrame) -> None:
    if sums["arm"].n_unique() > limits.ARMS:
        raise InvalidInput(f"--arm-column: the log has more than {limits.ARMS:,} arms")
    if (context := _context_of(sums)) and sums.select(context).n_unique() > limits.SEGMENTS:
        raise InvalidInput(f"--context-columns: they make more than {limits.SEGMENTS:,} segments; use fewer")
