"""Exact totals by UTC day, to reconcile with billing. A click falls on the day of its impression."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from stream_bandit.arrays import sum_by_key
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.retirement import RETIRED, of_arms, totals_by_arm
from stream_bandit.counts.table import Counts
from stream_bandit.errors import InvalidInput
from stream_bandit.times import DAY, format_time

_DAY_BITS = 20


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


def totals_of(
    experiment: str, counts: Counts, since: int | None, by_day: bool, retired: Counts | None = None
) -> list[Total]:
    """`since` is a UTC midnight. Raises InvalidInput if it lies before the days that are kept apart.

    `retired` has the daily totals of the arms that `counts` has as one."""
    now, counts = counts.folded_at, totals_by_arm(of_arms(counts, without=[RETIRED]), DAY)
    counts.add(retired or Counts())
    counts.fold(now)
    _check_kept(experiment, counts, since)
    arms = sorted({cell.arm for cell in counts.cells})
    indexes = {arm: index for index, arm in enumerate(arms)}
    arm_of = np.array([indexes[cell.arm] for cell in counts.cells], np.int64)
    sums: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0] * 4)
    for place, name in enumerate((columns.IMPRESSIONS, columns.CLICKS, columns.REWARD, columns.EARNED)):
        cell, start, value = counts.column(name)
        wanted = start >= (since or 0)
        keys, values = sum_by_key(
            ((arm_of[cell] << _DAY_BITS) | start // DAY * by_day)[wanted], value[wanted]
        )
        for key, total in zip(keys.tolist(), values.tolist(), strict=True):
            sums[key & ((1 << _DAY_BITS) - 1), key >> _DAY_BITS][place] = total
    return [
        Total(
            experiment, _date(day * DAY) if by_day else None, arms[arm], round(shown), round(clicks), *worth
        )
        for (day, arm), (shown, clicks, *worth) in sorted(sums.items())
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
