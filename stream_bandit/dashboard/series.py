"""Counts as series over time."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream_bandit.arrays import Bools, Floats, Ints, ratio
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.table import Counts
from stream_bandit.times import DAY, HOUR, MINUTE, SECOND

_POINTS = 90
_STEPS = np.array([5 * SECOND, 15 * SECOND, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY])
# A rate is smoothed over as many impressions as bring about this many clicks.
_SMOOTHING_CLICKS = 150
# A line is broken where so many impressions were to be expected and none came. Fewer may be chance.
_MISSED = 5


class Series(Struct):
    """Lines are by arm, then time. NaN, which JSON gives as null, stands where nothing was shown."""

    times: list[int]
    # One more than the arms: the last is for all others together.
    shares: list[list[float]]
    rates: list[list[float]]
    smoothed_over: int


def series_of(counts: Counts, arms: Sequence[str], span: int | None) -> Series:
    """The `span` that ends with the latest impression, or all time."""
    impressions = counts.column(columns.IMPRESSIONS)
    starts = np.unique(impressions.start[impressions.start != buckets.EARLIER])
    if not len(starts):
        return Series([], [], [], 0)
    first = max(starts[0], starts[-1] - span) if span else starts[0]
    step = _STEPS[min(int(_STEPS.searchsorted((starts[-1] - first) / _POINTS)), len(_STEPS) - 1)]
    starts = np.unique(starts // step * step)
    widths = np.maximum(buckets.widths(starts, counts.folded_at), step)
    shown, reward = (_by_arm(counts, name, arms, starts) for name in (columns.IMPRESSIONS, columns.REWARD))

    enough = round(
        _SMOOTHING_CLICKS * shown.sum() / max(counts.total(columns.CLICKS).sum(), _SMOOTHING_CLICKS)
    )
    rates = np.array([_smoothed(*pair, enough) for pair in zip(shown[:-1], reward[:-1], strict=True)])
    rates = np.where(_is_missed(shown)[:-1], np.nan, rates.reshape(len(arms), len(starts)))
    times = np.minimum(starts + widths // 2, np.maximum(starts, counts.folded_at))
    series = np.vstack([ratio(shown, shown.sum(axis=0)), rates])
    silence, pace = np.diff(starts) - widths[:-1], shown.sum(axis=0) / widths
    gaps = ((silence > 3 * widths[:-1]) | (silence * np.minimum(pace[:-1], pace[1:]) >= _MISSED)).nonzero()[0]
    times = np.insert(times, gaps + 1, (starts + widths)[gaps])
    series = np.insert(series, gaps + 1, np.nan, axis=1)[:, times >= first // step * step].round(6)
    times = times[times >= first // step * step]
    return Series(times.tolist(), series[: len(arms) + 1].tolist(), series[len(arms) + 1 :].tolist(), enough)


def _by_arm(counts: Counts, name: str, arms: Sequence[str], starts: Ints) -> Floats:
    places = {arm: place for place, arm in enumerate(arms)}
    place_of = np.array([places.get(cell.arm, len(arms)) for cell in counts.cells], np.int64)
    cell, start, value = counts.column(name)
    point = starts.searchsorted(start, side="right") - 1
    flat = (place_of[cell] * len(starts) + point)[point >= 0]
    sums = np.bincount(flat, value[point >= 0], (len(arms) + 1) * len(starts))
    return sums.astype(np.float64).reshape(len(arms) + 1, len(starts))


def _is_missed(shown: Floats) -> Bools:
    """By arm and point: the arm has not been shown for longer than its last share explains, as during a pause."""
    total = shown.sum(axis=0)
    last = np.maximum.accumulate(np.where(shown > 0, np.arange(len(total)), 0), axis=1)
    share = np.take_along_axis(ratio(shown, total), last, axis=1)
    return np.asarray(share * (total.cumsum() - total.cumsum()[last]) >= _MISSED)


def _smoothed(shown: Floats, reward: Floats, enough: int) -> Floats:
    """The rate over the latest points that hold `enough` impressions. Far too few give none."""
    seen, earned = np.append(0, shown.cumsum()), np.append(0, reward.cumsum())
    since = np.maximum(seen.searchsorted(seen[1:] - enough, side="right") - 1, 0)
    rates = ratio(earned[1:] - earned[since], seen[1:] - seen[since])
    has_begun = seen[1:] >= max(min(enough / 10, seen[-1] / 2), 1)
    return np.where(has_begun & (seen[:-1] < seen[-1]), rates, np.nan)


def traffic_of(counts: Counts, now: int, span: int, points: int) -> Floats:
    """Impressions a minute, over equal parts of the `span` before now. A bucket's are spread over its width."""
    _, start, value = counts.column(columns.IMPRESSIONS)
    starts, place = np.unique(start, return_inverse=True)
    if not len(starts):
        return np.zeros(points)
    totals = np.bincount(place, value).cumsum()
    ends = np.minimum(starts + buckets.widths(starts, counts.folded_at), np.maximum(starts + 1, now))
    ends[:-1] = np.minimum(ends[:-1], starts[1:])
    knots = np.column_stack([starts, ends]).ravel()
    so_far = np.column_stack([np.append(0, totals[:-1]), totals]).ravel()
    parts: Floats = np.diff(np.interp(np.linspace(now - span, now, points + 1), knots, so_far))
    return parts * (MINUTE * points / span)
