"""Exact totals by day, to reconcile with billing. A click or a conversion falls on the day of its impression."""

from collections import defaultdict
from datetime import UTC, tzinfo

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from stream_bandit.analysis.local_days import local_days
from stream_bandit.arrays import sum_by_key
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.retirement import RETIRED, of_arms, totals_by_arm
from stream_bandit.counts.table import Counts
from stream_bandit.errors import InvalidInput
from stream_bandit.times import DAY, format_time

_DAY_BITS = 20
_COLUMNS = (
    *(columns.IMPRESSIONS, columns.CLICKS, columns.CONVERSIONS),
    *(columns.REWARD, columns.EARNED, columns.CONVERSION_VALUE),
)


class Total(Struct):
    experiment: str
    # A date, "earlier" for all before the days that are kept, or None when days are added together.
    day: str | None
    arm: str
    impressions: int
    clicks: int
    reward: float
    # The reward at the values of the time.
    earned: float
    conversions: int
    conversion_value: float


class LocalTotal(Total):
    # False if some of the arm's counts were kept too coarsely to tell on which side of a midnight they fall.
    exact: bool


def totals_of(
    experiment: str, counts: Counts, since: int | None, by_day: bool, retired: Counts | None = None
) -> list[Total]:
    """`since` is a UTC midnight. Raises InvalidInput if it lies before the days that are kept apart.

    `retired` has the daily totals of the arms that `counts` has as one."""
    now, counts = counts.folded_at, totals_by_arm(of_arms(counts, without=[RETIRED]), DAY)
    counts.add(retired or Counts())
    counts.fold(now)
    return _totals(experiment, counts, since, by_day)


def local_totals_of(
    experiment: str, counts: Counts, since: int | None, by_day: bool, retired: Counts, zone: tzinfo
) -> list[LocalTotal]:
    """The same by the zone's days, of which `since` names one."""
    daily, blurred = local_days(of_arms(counts, without=[RETIRED]), retired, zone)
    daily.fold(counts.folded_at)
    # "earlier" ends at a UTC midnight, so its first neighbours may lack some counts.
    start = daily.column(columns.IMPRESSIONS).start
    if (start == buckets.EARLIER).any() and len(kept := start[start > buckets.EARLIER]) and zone != UTC:
        blurred |= {(cell.arm, day) for cell in daily.cells for day in (buckets.EARLIER, int(kept.min()))}
    unsure: set[tuple[str, str | None]] = {(arm, None) for arm, day in blurred if day + DAY == since}
    unsure |= {(arm, _date(day + later)) for arm, day in blurred for later in (0, DAY)}
    return [
        LocalTotal(**asdict(total), exact=(total.arm, total.day) not in unsure)
        for total in _totals(experiment, daily, since, by_day)
    ]


def _totals(experiment: str, counts: Counts, since: int | None, by_day: bool) -> list[Total]:
    """`counts` have one bucket for each day."""
    _check_kept(experiment, counts, since)
    arms = sorted({cell.arm for cell in counts.cells})
    indexes = {arm: index for index, arm in enumerate(arms)}
    arm_of = np.array([indexes[cell.arm] for cell in counts.cells], np.int64)
    sums: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0] * len(_COLUMNS))
    for place, name in enumerate(_COLUMNS):
        cell, start, value = counts.column(name)
        wanted = start >= (since or 0)
        keys, values = sum_by_key(
            ((arm_of[cell] << _DAY_BITS) | start // DAY * by_day)[wanted], value[wanted]
        )
        for key, total in zip(keys.tolist(), values.tolist(), strict=True):
            sums[key & ((1 << _DAY_BITS) - 1), key >> _DAY_BITS][place] = total
    return [
        Total(
            experiment,
            _date(day * DAY) if by_day else None,
            arms[arm],
            round(shown),
            round(clicks),
            reward,
            earned,
            round(conversions),
            value,
        )
        for (day, arm), (shown, clicks, conversions, reward, earned, value) in sorted(sums.items())
        # Where sums were put back on their own days, nothing but rounding is left.
        if shown or clicks
    ]


def _check_kept(experiment: str, counts: Counts, since: int | None) -> None:
    _, start, shown = counts.column(columns.IMPRESSIONS)
    days = np.unique(start[shown != 0] // DAY) * DAY
    if since and len(days) > buckets.DAYS_KEPT and days[0] == buckets.EARLIER and since < days[1]:
        raise InvalidInput(f"--since: {experiment!r} keeps daily counts only from {_date(int(days[1]))}")


def _date(midnight: int) -> str:
    return "earlier" if midnight == buckets.EARLIER else format_time(midnight)[:10]
