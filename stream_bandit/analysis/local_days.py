"""Moves counts from UTC's time buckets to the days of another time zone, and finds those too coarse for that."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from stream_bandit.arrays import Ints, sum_by, sum_by_key
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.table import Cell, Counts, pack_keys, unpack_keys
from stream_bandit.errors import InvalidInput
from stream_bandit.times import DAY, SECOND, from_datetime


class LocalDays(NamedTuple):
    """A day is given as the UTC midnight of the same date."""

    # One cell for each arm, and one bucket for each day.
    counts: Counts
    # Each arm and day whose last counts could not be told from the next day's first.
    blurred: set[tuple[str, int]]


def parse_zone(text: str) -> tzinfo:
    if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(1[0-4]|0?\d)(?::?([0-5]\d))?", text, re.IGNORECASE):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(ahead if offset[1] == "+" else -ahead)
    try:
        return UTC if text.upper() == "UTC" else ZoneInfo(text)
    except KeyError, ValueError, OSError:
        raise InvalidInput(
            f"--time-zone: expected a name such as America/New_York, or an offset such as UTC-5; got {text[:60]!r}"
        ) from None


def local_days(counts: Counts, retired: Counts, zone: tzinfo) -> LocalDays:
    """A bucket that spans a local midnight goes whole to the day of its impressions' mean time.

    `retired` has sums by UTC day, without their times."""
    # 1. One bucket for each arm and stretch of time. It is a whole day where it must meet `retired`'s.
    arms = {
        arm: index for index, arm in enumerate(sorted({one.arm for one in (*counts.cells, *retired.cells)}))
    }
    now = max(counts.folded_at, int(unpack_keys(counts.keys)[2].max(initial=0)))
    whole_days = _keys_by_arm(retired, arms)
    table = Counts([Cell(arm) for arm in arms])
    for part in (counts, retired):
        _, arm, start = unpack_keys(_keys_by_arm(part, arms))
        keys = pack_keys(unpack_keys(part.keys)[0], arm, start - start % _widths(arm, start, now, whole_days))
        table.add(Counts(table.cells, part.columns, *sum_by_key(keys, part.values)))
    column, arm, start = unpack_keys(table.keys)
    distinct, bucket = np.unique(pack_keys(0, arm, start), return_inverse=True)
    _, own_arm, first = unpack_keys(distinct)
    last = first + _widths(own_arm, first, now, whole_days) - 1

    # 2. When each one's impressions came. Their times add up to `elapsed`, which bounds the first and the last.
    shown, times = (
        sum_by(bucket, table.values * (column == [*table.columns, name].index(name)), len(distinct))
        for name in (columns.IMPRESSIONS, columns.TIME_OF_DAY)
    )
    is_timed = (shown > 0) & ~np.isin(distinct, whole_days)
    elapsed, span = times - shown * (first % DAY), last - first
    mean = first + np.where(is_timed, elapsed / np.maximum(shown, 1), span / 2).clip(0, span)
    earliest = first + (is_timed * (elapsed - (shown - 1) * span)).clip(0, span)
    latest = first + np.where(is_timed, elapsed, span).clip(0, span)

    # 3. Their days.
    near = np.unique(np.unique(first // DAY)[:, None] + np.arange(-1, 3)) * DAY
    midnights = np.array([_midnight(day, zone) for day in near.tolist()], np.int64)
    day, first_day, last_day = (
        np.where(first == buckets.EARLIER, buckets.EARLIER, near[midnights.searchsorted(time, "right") - 1])
        for time in (mean, earliest, latest)
    )
    table.keys, table.values = sum_by_key(pack_keys(column, arm, day[bucket]), table.values)
    unsure = (first_day != last_day) & (shown > 0)
    blurred = zip(own_arm[unsure].tolist(), first_day[unsure].tolist(), strict=True)
    return LocalDays(table, {(table.cells[index].arm, midnight) for index, midnight in blurred})


def _keys_by_arm(counts: Counts, arms: dict[str, int]) -> Ints:
    _, cell, start = unpack_keys(counts.keys)
    return pack_keys(0, np.array([arms[one.arm] for one in counts.cells], np.int64)[cell], start)


def _widths(arm: Ints, start: Ints, now: int, whole_days: Ints) -> Ints:
    is_whole = np.isin(pack_keys(0, arm, start // DAY * DAY), whole_days)
    return np.where(is_whole, DAY, buckets.widths(start, now))


def _midnight(day: int, zone: tzinfo) -> int:
    """When that date begins in the zone."""
    return from_datetime(datetime.fromtimestamp(day // SECOND, UTC).replace(tzinfo=zone))
