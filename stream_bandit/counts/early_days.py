"""A large experiment keeps fewer days apart in its counts, so that ads which run for years cost no more than new
ones. What is learned from the earlier days stays, and their daily totals are kept beside the retired arms'."""

from collections.abc import Sequence

import numpy as np

from stream_bandit.arrays import sum_by_key
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.retirement import RETIRED, of_arms, totals_by_arm
from stream_bandit.counts.table import Counts, pack_keys, unpack_keys
from stream_bandit.times import DAY

# Of cells x columns x days.
_MOST_SUMS = 1_000_000
FEWEST_DAYS = 28


def merge_early_days(counts: Counts, until: int, edges: Sequence[int]) -> tuple[Counts, Counts | None]:
    """The merged counts, and what must be added to their daily totals to put each sum back on its own day.

    Nothing from `until` on is merged, and nothing across one of `edges`. `counts` are folded."""
    kept = max(_MOST_SUMS // max(len(counts.cells) * len(counts.columns), 1), FEWEST_DAYS)
    if kept >= buckets.DAYS_KEPT:
        return counts, None
    starts = np.unique(counts.column(columns.IMPRESSIONS).start)
    if len(days := np.unique(starts // DAY)) <= kept:
        return counts, None
    until = min(int(days[-kept]), until // DAY) * DAY
    firsts = np.sort([buckets.EARLIER, *(edge - edge % buckets.FINEST for edge in edges if edge > 0)])
    if np.isin(starts[starts < until], firsts).all():
        return counts, None

    column, cell, start = unpack_keys(counts.keys)
    is_early = start < until
    keys = pack_keys(column, cell, np.where(is_early, firsts[firsts.searchsorted(start, "right") - 1], start))
    merged, moved = counts.copy(), keys != counts.keys
    merged.keys, merged.values = sum_by_key(keys, counts.values)
    values = counts.values[moved]
    differences = sum_by_key(np.append(counts.keys[moved], keys[moved]), np.append(values, -values))
    correction = Counts(counts.cells, counts.columns, *differences)
    return merged, totals_by_arm(of_arms(correction, without=[RETIRED]), DAY)
