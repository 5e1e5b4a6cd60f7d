"""Rows of totals as an experiment's counts, and what a later export adds to the earlier ones.

A row states a level: so many impressions and clicks of one arm in one period. An experiment counts the highest level
that any export has stated, so neither the order of exports nor a repeat can matter.
"""

import io
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from stream_bandit import limits
from stream_bandit.counts import columns
from stream_bandit.counts.details import DETAILS
from stream_bandit.counts.retirement import STAND_INS
from stream_bandit.counts.table import OTHER, Cell, Counts
from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.definition import Experiment
from stream_bandit.logfiles.columns import CONTEXT
from stream_bandit.rewards import REWARDS
from stream_bandit.times import DAY, HOUR, format_duration, format_time

# The period of totals that have no time.
ALL_TIME = 2**50
# A period lasts `length` from `start`, and its counts fall at `time`. `breakdown` names the fields that part it.
_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("arm", "segment", "breakdown"), pl.String()),
        **dict.fromkeys(("position", "start", "length", "time", "impressions", "clicks"), pl.Int64()),
        # Without one, the first is 0 and the second NaN.
        **dict.fromkeys(("propensity", "value"), pl.Float64()),
    }
)
_KEY = ["arm", "segment", "position", "start"]
NO_LEVELS = pl.DataFrame(schema=_SCHEMA)
# A record must fit in a Kafka message, as base64.
_MOST_ROWS, _MOST_BYTES = 50_000, 500_000


def levels_of(rows: pl.DataFrame, experiment: Experiment, now: int) -> pl.DataFrame:
    """All of one export's rows for an experiment. Those that differ only in what it does not use are added up."""
    if experiment.is_contextual:
        raise InvalidInput(
            f"{experiment.name!r} learns from each impression's context, which rows of totals do not have"
        )
    fields = [name for name in experiment.segment_by if CONTEXT + name in rows]
    propensity = pl.col("propensity").fill_null(0) if "propensity" in rows else pl.lit(0.0)
    summed = (
        _with_segments(rows, experiment, fields)
        .with_columns(
            arm=pl.col("arm").replace(dict.fromkeys(STAND_INS, OTHER)),
            position=pl.col("position") if "position" in rows else 0,
            start=pl.col("time") if "time" in rows else 0,
            propensity=propensity,
        )
        .group_by(_KEY)
        .agg(
            pl.sum("impressions"),
            clicks=pl.sum("click"),
            # This keeps the sum of 1/p, and is 0 if a row has none.
            propensity=pl.sum("impressions") / (pl.col("impressions") / pl.col("propensity")).sum(),
        )
    )
    length = _length_of(rows, now)
    # Midday keeps a day's totals on their date in nearly every zone. Where it can be, their window has closed.
    middle = pl.min_horizontal(pl.col("start") + min(length, DAY) // 2, now - experiment.window)
    levels = summed.with_columns(
        breakdown=pl.lit(", ".join(fields + ["position"] * ("position" in rows))),
        length=length,
        time=now - experiment.window
        if length == ALL_TIME
        else pl.max_horizontal("start", middle).clip(0, now),
        value=pl.col("arm").replace_strict(experiment.values, default=0.0) if experiment.values else np.nan,
    )
    return levels.select(_SCHEMA.names()).cast(_SCHEMA).sort("start", *_KEY[:3])


def highest(levels: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One row for each key."""
    return pl.concat([NO_LEVELS, *levels]).group_by(_KEY).agg(pl.all().max()).select(_SCHEMA.names())


def beside_known(levels: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """`levels`, with how many `more_impressions` and `more_clicks` each has than is known. They may be fewer."""
    before = known.select(*_KEY, "time", "impressions", "clicks")
    joined = levels.join(before, _KEY, "left", suffix="_known", maintain_order="left")
    return joined.with_columns(
        time=pl.coalesce("time_known", "time"),
        more_impressions=pl.col("impressions") - pl.col("impressions_known").fill_null(0),
        more_clicks=pl.col("clicks") - pl.col("clicks_known").fill_null(0),
    )


def check_comparable(levels: pl.DataFrame, known: pl.DataFrame, experiment: str) -> None:
    """Periods of an arm that overlap must be the same period, parted alike. Otherwise what is new cannot be told."""
    shape = ["arm", "start", "length", "breakdown"]
    periods = pl.concat([known.select(shape), levels.select(shape)]).unique().sort(shape)
    # A day is an hour short where the clocks go forward.
    end = pl.col("start") + pl.col("length") - (pl.col("length") >= DAY) * HOUR
    overlaps = (pl.col("arm") == pl.col("arm").shift()) & (pl.col("start") < end.shift())
    for at in periods.select(overlaps).to_series().arg_true().head(1):
        first, second = (_described(*periods.row(row)[1:]) for row in (at - 1, at))
        raise InvalidInput(
            f"{periods['arm'][at]!r} would have totals {first} and also {second}, which overlap. Export them as "
            f"those that {experiment!r} already has, or leave out the rows that overlap"
        )


def without_event_days(levels: pl.DataFrame, known: pl.DataFrame, counted: Counts) -> pl.DataFrame:
    """Leaves out the periods that touch a UTC day on which the arm has impressions from events.

    `counted` has all of the experiment's impressions by arm and day, and `known` those that are from totals."""
    cell, start, shown = counted.column(columns.IMPRESSIONS)
    arms = pl.Series([one.arm for one in counted.cells], dtype=pl.String).gather(cell)
    everything = pl.DataFrame({"arm": arms, "day": start, "shown": shown})
    of_totals = known.select("arm", day=pl.col("time") // DAY * DAY, shown=-1.0 * pl.col("impressions"))
    days = pl.concat([everything, of_totals]).group_by("arm", "day").agg(pl.sum("shown"))
    # The bucket of all the earliest days has no date.
    days = days.filter(pl.col("shown") > 0.5, pl.col("day") > 0).select("arm", "day").sort("day")
    following = levels.with_columns(first_day=pl.col("start") // DAY * DAY).join_asof(
        days, left_on="first_day", right_on="day", by="arm", strategy="forward", check_sortedness=False
    )
    is_clear = pl.col("day").is_null() | (pl.col("day") >= pl.col("start") + pl.col("length"))
    return following.filter(is_clear).select(_SCHEMA.names())


def counts_of(rises: pl.DataFrame, experiment: Experiment) -> Counts:
    """What rows from `beside_known` add. Their clicks have no delays, so they teach the model none."""
    described = rises.select(
        "arm", "segment", "position", pl.col("propensity") == 0, pl.col("value").is_not_nan()
    )
    indexes: dict[tuple[str, str, int, bool, bool], int] = {}
    cell = np.array([indexes.setdefault(row, len(indexes)) for row in described.iter_rows()], np.int64)
    # Like a sticky unit's impressions, these owe no propensity, so reports do not blame a producer for its lack.
    cells = [
        Cell(arm, segment, position=position, kept=undrawn, valued=valued)
        for arm, segment, position, undrawn, valued in indexes
    ]
    time, propensity, value = (rises[name].to_numpy() for name in ("time", "propensity", "value"))
    details, has_value, ones = np.zeros(len(rises), DETAILS), ~np.isnan(value), np.ones(len(rises))
    details["value"] = np.nan_to_num(value)
    shown = columns.of_impressions(time, propensity) | columns.of_requests(details, has_value, propensity)
    clicked = columns.of_clicked(0 * time, ones, propensity)
    clicked |= columns.of_clicked_requests(details, has_value, ones, propensity)
    clicked |= REWARDS[experiment.reward].statistics(ones)
    impressions, clicks = (rises[f"more_{name}"].clip(0).to_numpy() for name in ("impressions", "clicks"))
    sums = {name: one * impressions for name, one in shown.items()}
    sums |= {name: one * clicks for name, one in clicked.items() if name not in columns.DELAYS}
    return Counts.of(cells, cell, time, sums)


def encoded_parts(levels: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, bytes]]:
    """Slices, each with its encoding."""
    for part in levels.iter_slices(_MOST_ROWS):
        part.select(_SCHEMA.names()).write_parquet(file := io.BytesIO(), statistics=False)
        if file.getbuffer().nbytes <= _MOST_BYTES:
            yield part, file.getvalue()
        else:
            yield from encoded_parts(part[: len(part) // 2])
            yield from encoded_parts(part[len(part) // 2 :])


def decode_levels(blob: bytes) -> pl.DataFrame:
    return pl.read_parquet(blob)


def _with_segments(rows: pl.DataFrame, experiment: Experiment, fields: list[str]) -> pl.DataFrame:
    if not fields:
        return rows.with_columns(segment=pl.lit(experiment.segment_of(None)))
    contexts = rows.select(CONTEXT + name for name in fields).unique()
    if len(contexts) > limits.SEGMENTS:
        raise InvalidInput(f"the totals make more than {limits.SEGMENTS:,} segments of {experiment.name!r}")
    names = [experiment.segment_of(dict(zip(fields, each, strict=True))) for each in contexts.rows()]
    return rows.join(contexts.with_columns(segment=pl.Series(names)), contexts.columns, nulls_equal=True)


def _length_of(rows: pl.DataFrame, now: int) -> int:
    """Of a row's period, which an export does not state."""
    if "time" not in rows:
        return ALL_TIME
    starts = np.unique(rows["time"].to_numpy())
    # A date without a zone may have begun further east already.
    if starts[-1] > now + 14 * HOUR:
        row = rows.filter(pl.col("time") == starts[-1])["row"][0]
        raise InvalidInput(f"row {row}: {format_time(int(starts[-1]))} is in the future; see --time-format")
    if len(starts) == 1:
        return HOUR if starts[0] % DAY else DAY
    gap = int(np.diff(starts).min())
    if gap < DAY - HOUR:
        return min(gap, HOUR)
    # Weeks or months; other gaps are days without traffic.
    days = round(gap / DAY)
    return DAY * (7 if days == 7 else 28 if 28 <= days <= 31 else 1)


def _described(start: int, length: int, breakdown: str) -> str:
    period = (
        "for all time" if length == ALL_TIME else f"for {format_duration(length)} from {format_time(start)}"
    )
    return f"{period} by {breakdown}" if breakdown else period
