"""Bounds what one unit can teach an experiment. docs/conversions.md has the rules and what they cannot catch."""

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Bools, Floats, Ints, ranks, run_starts
from stream_bandit.join.rows import Keys
from stream_bandit.times import DAY, HOUR

# An honest unit's clicks are this unlikely to crowd on one arm as they did.
_UNLIKELY = 1e-3
_SKETCH_BITS = 20
# The sketch starts afresh before other units add more than about this to a count.
_MOST_NOISE = 8
_ODD_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


class BusyUnits:
    """A count-min sketch of impressions by unit, experiment and hour. It decides before any click is known, so
    what it leaves is a fair sample."""

    def __init__(self) -> None:
        self._counts = np.zeros((len(_ODD_MULTIPLIERS), 1 << _SKETCH_BITS), np.int32)
        self._added = 0

    def are_excess(self, unit: Keys, experiment: Ints, time: Ints) -> Bools:
        """Counts these impressions, and marks those past their unit's limit."""
        if self._added > _MOST_NOISE << _SKETCH_BITS:
            self._counts[:], self._added = 0, 0
        self._added += len(unit)
        name = unit + (experiment << 32 | time // HOUR).view(np.uint64) * _ODD_MULTIPLIERS[1]
        places = (name * _ODD_MULTIPLIERS[:, None] >> 64 - _SKETCH_BITS).view(np.int64)
        for counts, place in zip(self._counts, places, strict=True):
            np.add.at(counts, place, np.int32(1))
        total = np.take_along_axis(self._counts, places, 1).min(0)
        is_excess: Bools = total > limits.UNIT_IMPRESSIONS_AN_HOUR
        # A unit may pass the limit in the midst of these, so each counts back from the total.
        latest_first = is_excess.nonzero()[0][::-1]
        latest_first = latest_first[name[latest_first].argsort(kind="stable")]
        is_excess[latest_first] = (
            total[latest_first] - ranks(name[latest_first]) > limits.UNIT_IMPRESSIONS_AN_HOUR
        )
        return is_excess


def excess_clicks(
    unit: Keys, experiment: Ints, arm: Ints, time: Ints, propensity: Floats, name: Keys
) -> Bools:
    """Marks the clicks to discount. `name` orders those of one time, and a missing propensity is NaN."""
    day = time // DAY
    order = np.lexsort((name, time, day, experiment, unit))
    group = (run_starts(unit[order]) | run_starts(experiment[order]) | run_starts(day[order])).cumsum() - 1
    is_excess = np.empty(len(order), np.bool_)
    is_excess[order] = (ranks(group) >= limits.UNIT_CLICKS_A_DAY) | _is_crowded(
        group, arm[order], propensity[order]
    )[group]
    return is_excess


def _is_crowded(group: Ints, arm: Ints, propensity: Floats) -> Bools:
    """By group. Of n honest clicks, k fall on one arm with a chance of about (n choose k) x the product of their
    propensities. The least of those is left out, since some arm had to be the first."""
    sizes = np.bincount(group)
    order = np.lexsort((arm, group))
    firsts = (run_starts(group[order]) | run_starts(arm[order])).nonzero()[0]
    surprise = -np.log(np.nan_to_num(propensity[order], nan=1.0))
    surprise = np.add.reduceat(surprise, firsts) - np.maximum.reduceat(surprise, firsts)
    owner = group[order[firsts]]
    n, k = sizes[owner], np.diff(firsts, append=len(order))
    log_factorial = np.append(0, np.log(np.arange(1, sizes.max() + 1)).cumsum())
    surprise -= log_factorial[n] - log_factorial[k] - log_factorial[n - k]
    return np.bincount(owner[surprise > -np.log(_UNLIKELY)], minlength=len(sizes)) > 0
