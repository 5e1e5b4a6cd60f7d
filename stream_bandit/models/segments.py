"""Segments that borrow strength: rate[segment, arm] = level[segment] x rate[arm] x affinity[segment, arm].

Affinities are Gamma about 1, with a fitted variance. If segments do not change which arm is best, the variance
comes out near 0 and each segment gets the whole experiment's evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from stream_bandit.arrays import Floats, Ints, sum_by
from stream_bandit.models.priors import RatePrior

# The variance of affinities is 1 / strength. Even odds go to "segments make no difference", the last.
_STRENGTHS = np.array([0.5, 1.5, 4, 10, 25, 70, 250, 1e6])
_LOG_PRIOR = np.log([0.05, 0.3, 1, 1, 1, 1, 1, 5.35])
# A level's prior is worth this many events.
_LEVEL_STRENGTH = 1.0


class SegmentEffects(NamedTuple):
    """`levels` is by segment and averages 1 over traffic; `arm_variance` is by arm; the rest are by pair.

    A pair's log rate has variance `borrowed`² x its arm's variance + `own_variance`."""

    levels: Floats
    affinities: Floats
    borrowed: Floats
    own_variance: Floats
    arm_variance: Floats
    affinity_variance: float


def fit_segments(
    segment: Ints, arm: Ints, events: Floats, exposure: Floats, shape: tuple[int, int], prior: RatePrior
) -> SegmentEffects:
    """The arrays have an entry for each pair of segment and arm; `shape` is how many there are of each."""
    segments, arms = shape
    mean = (events.sum() + 0.5) / (exposure.sum() + 1)
    levels, rates = np.ones(segments), np.full(arms, mean)
    strength = float(_STRENGTHS[3])
    for turn in range(8):
        borrowed = strength / (strength + exposure * levels[segment] * rates[arm])
        said, shown = borrowed * events, borrowed * exposure
        levels = sum_by(segment, said, segments) + _LEVEL_STRENGTH
        levels /= sum_by(segment, shown * rates[arm], segments) + _LEVEL_STRENGTH
        strengths = sum_by(arm, said, arms) + prior.alpha
        rates = strengths / (sum_by(arm, shown * levels[segment], arms) + prior.alpha / mean)
        expected = exposure * levels[segment] * rates[arm]
        if turn in (2, 5):
            strength = _fit_strength(segment, arm, events, expected, prior)
    return SegmentEffects(
        levels * exposure.sum() / (levels[segment] @ exposure),
        (strength + events) / (strength + expected),
        strength / (strength + events),
        1 / (strength + events),
        1 / strengths,
        float(1 / strength),
    )


def _fit_strength(segment: Ints, arm: Ints, events: Floats, expected: Floats, prior: RatePrior) -> float:
    """By the negative binomial likelihood, allowing for the levels and rates that were fitted to the same data."""
    fit = _LOG_PRIOR.copy()
    some = events[events > 0]
    for index, strength in enumerate(_STRENGTHS):
        ratio = 1 + expected / strength
        fit[index] += (special.gammaln(strength + some) - special.gammaln(strength)).sum()
        fit[index] -= some.sum() * np.log(strength) + (strength + events) @ np.log(ratio)
        for group, known in (segment, _LEVEL_STRENGTH), (arm, prior.alpha):
            fit[index] -= 0.5 * np.log(np.bincount(group, expected / ratio) + known).sum()
    odds = np.exp(fit - fit.max())
    return float(odds.sum() / (odds @ (1 / _STRENGTHS)))
