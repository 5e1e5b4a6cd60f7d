"""Time buckets, which widen with age. An impression and its rewards fall in the bucket of the impression."""

from collections.abc import Callable, Iterable

import numpy as np

from stream_bandit.arrays import Ints
from stream_bandit.times import DAY, HOUR, MINUTE, SECOND

FINEST = 5 * SECOND
# A bucket of each width replaces the finer ones inside it once its end is this old.
_AGE_BY_WIDTH = {DAY: 3 * DAY, HOUR: 4 * HOUR, 10 * MINUTE: 20 * MINUTE, MINUTE: 2 * MINUTE}
DAYS_KEPT = 400
# The start of the one bucket that holds all before the newest DAYS_KEPT days that have any counts.
EARLIER = 0

_WIDTHS = np.array([*_AGE_BY_WIDTH, FINEST])
# For sums too large to keep so many buckets of. Each of these holds a whole number of the one before.
_WIDE = np.append(np.array([1, 5, 10, 30, 60, 180, 360, 720]) * MINUTE, DAY << np.arange(12))


def widths(times: Ints, now: int) -> Ints:
    """The width of the bucket that holds each time, in counts that were folded at `now`."""
    bounds = np.array([(now - age) // width * width for width, age in _AGE_BY_WIDTH.items()])
    return _WIDTHS[bounds.searchsorted(times, side="right")]


def wide_widths(times: Ints, now: Ints | int) -> Ints:
    """Like `widths`, but up to half of a bucket's age. Each such bucket is made of whole ones of the other kind."""
    found = np.full(len(times), _WIDE[0])
    for width in _WIDE[1:].tolist():
        if not (is_due := (times // width + 3) * width <= now).any():
            break
        found[is_due] = width
    return found


def fold(
    starts: Ints, now: int, edges: Iterable[int] = (), widths: Callable[[Ints, int], Ints] = widths
) -> Ints:
    """The start of the bucket that each of `starts` belongs to at `now`. No bucket grows across an edge."""
    folded = starts - starts % widths(starts, now)
    if len(starts) and starts.max() - starts.min() >= DAYS_KEPT * DAY:
        days = np.unique(starts // DAY)
        if len(days) > DAYS_KEPT:
            folded[starts < days[-DAYS_KEPT] * DAY] = EARLIER
    for edge in edges:
        edge -= edge % FINEST
        folded[(folded < edge) & (edge <= starts)] = edge
    return folded
