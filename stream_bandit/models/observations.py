"""Counts in the form that learning reads: weighed by age and exclusion, with cells taken apart."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Bools, Floats, Ints, run_starts, sum_by
from stream_bandit.counts.buckets import FINEST
from stream_bandit.counts.columns import CLICKS, CONVERTED, DELAYS, IMPRESSIONS, TIME_OF_DAY
from stream_bandit.counts.retirement import undiscounted
from stream_bandit.counts.table import Counts, pack_keys, unpack_keys
from stream_bandit.experiments.definition import Experiment
from stream_bandit.times import DAY

_DELAY_BINS = {name: index for index, name in enumerate(DELAYS)}
_KEYS_A_CELL = int(pack_keys(0, np.array(1), np.array(0)))
_NEGLIGIBLE_WEIGHT = 1e-9


class Buckets(NamedTuple):
    """The time buckets that have impressions, in order. `time` is the mean time of a bucket's impressions."""

    start: Ints
    time: Floats


class Observations(NamedTuple):
    """One entry for each cell and bucket with impressions."""

    buckets: Buckets
    cell: Ints
    bucket: Ints
    impressions: Floats

    def of(self, counts: Counts, column: str) -> Floats:
        """Another of the counts' columns, by entry."""
        found, width = counts.column(column), len(self.buckets.start)
        places = (self.cell * width + self.bucket).searchsorted(
            found.cell * width + self.buckets.start.searchsorted(found.start)
        )
        return sum_by(np.minimum(places, len(self.cell) - 1), np.maximum(found.value, 0), len(self.cell))


class Exposure(NamedTuple):
    """The number of standard, fully observed impressions that each entry is worth. `arm` indexes `arms`, and `start`
    is its bucket's."""

    arms: list[str]
    arm: Ints
    start: Ints
    impressions: Floats


def has_impressions(counts: Counts) -> bool:
    return bool(counts.column(IMPRESSIONS).value.any())


def teaching(experiment: Experiment, counts: Counts) -> Counts:
    """The counts to learn from: without discounted cells, and with conversions as the clicks if they pay."""
    counts = undiscounted(counts)
    if experiment.is_paid_by_conversions:
        counts, swapped = counts.copy(), {CLICKS: CONVERTED, CONVERTED: CLICKS}
        counts.columns = [swapped.get(name, name) for name in counts.columns]
    return counts


def weighed(experiment: Experiment, counts: Counts, now: int) -> Counts:
    """Without the excluded periods, and faded by `half_life` if there is one."""
    if not (experiment.excluded or experiment.half_life) or not has_impressions(counts):
        return counts
    buckets = observe(counts).buckets
    weights, faded = bucket_weights(experiment, buckets, now), counts.copy()
    if faded.pairs:
        pairs = faded.pairs.outside((period.start, period.end) for period in experiment.excluded)
        fading = _fading(experiment, buckets, (pairs.start + pairs.end) / 2, now)
        faded.pairs = pairs._replace(sums=pairs.sums * fading[:, None])
    weights = weights.take(buckets.start.searchsorted(unpack_keys(counts.keys)[2]), mode="clip")
    kept = weights > 0
    faded.keys, faded.values = counts.keys[kept], (counts.values * weights)[kept]
    return faded


def bucket_weights(experiment: Experiment, buckets: Buckets, now: int) -> Floats:
    """By bucket: 2^(-age / half_life), or 0 if it is excluded."""
    weights = _fading(experiment, buckets, buckets.time, now) * ~is_excluded(experiment, buckets)
    return np.asarray(weights * (weights > _NEGLIGIBLE_WEIGHT))


def _fading(experiment: Experiment, buckets: Buckets, times: Floats, now: int) -> Floats:
    if not experiment.half_life or (excluded := is_excluded(experiment, buckets)).all():
        return np.ones(len(times))
    # Age counts from the newest impressions, so that a pause or an old backfill erases nothing.
    newest = min(buckets.time[~excluded].max(), now)
    return np.asarray(np.exp2(np.minimum(times - newest, 0) / experiment.half_life))


def delay_histogram(counts: Counts, arm_of_cell: Ints, arms: int) -> Floats:
    """Arms x delay bins of first clicks."""
    # Keys are ordered by column and then by cell, so each cell's sum in a column is one run of them.
    runs = run_starts(counts.keys // _KEYS_A_CELL).nonzero()[0]
    column, cell, _ = unpack_keys(counts.keys[runs])
    bins = np.array([_DELAY_BINS.get(name, len(DELAYS)) for name in counts.columns])
    sums = np.maximum(np.add.reduceat(counts.values, runs), 0)
    return table_of(arm_of_cell[cell], bins[column], sums, (arms, len(DELAYS) + 1))[:, :-1]


def numbered[Label: Hashable](labels: Iterable[Label]) -> tuple[list[Label], Ints]:
    """The distinct labels, sorted so that the order of arrival leaves no trace, and each label's index."""
    labels = list(labels)
    distinct = sorted(set(labels))  # type: ignore[type-var]
    indexes = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(indexes.__getitem__, labels), np.int64, len(labels))


def table_of(row: Ints, column: Ints, values: Floats, shape: tuple[int, int]) -> Floats:
    return sum_by(row * shape[1] + column, values, shape[0] * shape[1]).reshape(shape)


def observe(counts: Counts) -> Observations:
    cell, start, impressions = counts.column(IMPRESSIONS)
    # Join takes an impression back when an earlier copy of it turns up, which can leave a sum of 0.
    if not (present := impressions > 0).all():
        cell, start, impressions = cell[present], start[present], impressions[present]
    starts = np.sort(start)
    starts = starts[run_starts(starts)]
    bucket = starts.searchsorted(start)
    times = counts.column(TIME_OF_DAY)
    time_of_day = sum_by(starts.searchsorted(times.start), times.value, len(starts))[: len(starts)]
    time = starts - starts % DAY + time_of_day / sum_by(bucket, impressions, len(starts))
    # Partitions fold at slightly different moments, so one bucket's mean may pass the next one's.
    buckets = Buckets(starts, np.maximum.accumulate(np.maximum(time, starts)))
    return Observations(buckets, cell, bucket, impressions)


def is_excluded(experiment: Experiment, buckets: Buckets) -> Bools:
    """A bucket that was too wide to split at a period's edge goes if its start or its mean time is inside."""
    excluded = np.zeros(len(buckets.start), np.bool_)
    for period in experiment.excluded:
        start, end = period.start - period.start % FINEST, period.end - period.end % FINEST
        for moment in buckets:
            excluded |= (start <= moment) & (moment < end)
    return excluded
