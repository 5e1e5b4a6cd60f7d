"""A hierarchical Gamma-Poisson model, by which segments borrow strength from each other:

    events[segment, arm] ~ Poisson(exposure x level[segment] x rate[arm] x affinity[segment, arm])
    affinity ~ Gamma(k, k), with mean 1 and variance 1 / k

The shape k is fitted by empirical Bayes. If segments do not change which arm is best, it comes out large and each
segment gets the whole experiment's evidence. A row is one arm in one segment.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from stream_bandit.arrays import Floats, Ints, sum_by
from stream_bandit.models.priors import RatePrior

# The values of k that are tried, and their prior. Even odds go to "segments make no difference", the last.
_SHAPES = np.array([0.5, 1.5, 4, 10, 25, 70, 250, 1e6])
_LOG_PRIOR = np.log([0.05, 0.3, 1, 1, 1, 1, 1, 5.35])
# A level's prior is worth this many events.
_LEVEL_PRIOR_EVENTS = 1.0


class SegmentEffects(NamedTuple):
    """A row's log rate has variance `borrowed`² x its arm's `arm_variance` + `own_variance`."""

    levels: Floats  # segments; they average 1 over traffic
    affinities: Floats  # rows: posterior means
    borrowed: Floats  # rows: the share of its evidence that comes from the prior, k / (k + events)
    own_variance: Floats  # rows
    arm_variance: Floats  # arms
    affinity_variance: float  # 1 / k


def fit_segments(
    segment: Ints, arm: Ints, events: Floats, exposure: Floats, shape: tuple[int, int], prior: RatePrior
) -> SegmentEffects:
    """Fits levels, rates and k in turn. The arrays are by row, and `shape` has the numbers of segments and arms."""
    segments, arms = shape
    mean = (events.sum() + 0.5) / (exposure.sum() + 1)
    levels, rates = np.ones(segments), np.full(arms, mean)
    k = float(_SHAPES[3])
    for turn in range(8):
        # Negative binomial weights, k / (k + expected): however busy, a row is worth at most about k events.
        weights = k / (k + exposure * levels[segment] * rates[arm])
        weighed_events, weighed_exposure = weights * events, weights * exposure
        levels = sum_by(segment, weighed_events, segments) + _LEVEL_PRIOR_EVENTS
        levels /= sum_by(segment, weighed_exposure * rates[arm], segments) + _LEVEL_PRIOR_EVENTS
        arm_events = sum_by(arm, weighed_events, arms) + prior.alpha
        rates = arm_events / (sum_by(arm, weighed_exposure * levels[segment], arms) + prior.alpha / mean)
        expected = exposure * levels[segment] * rates[arm]
        if turn in (2, 5):
            k = _fit_shape(segment, arm, events, expected, prior)
    # An affinity's posterior is Gamma(k + events, k + expected).
    return SegmentEffects(
        levels=levels * exposure.sum() / (levels[segment] @ exposure),
        affinities=(k + events) / (k + expected),
        borrowed=k / (k + events),
        own_variance=1 / (k + events),
        arm_variance=1 / arm_events,
        affinity_variance=float(1 / k),
    )


def _fit_shape(segment: Ints, arm: Ints, events: Floats, expected: Floats, prior: RatePrior) -> float:
    """The k at which 1 / k is its posterior mean. A row with y events and μ expected has the negative binomial

    log likelihood = log Γ(k + y) - log Γ(k) - y log k - (k + y) log(1 + μ / k) + a constant
    """
    log_odds = _LOG_PRIOR.copy()
    nonzero = events[events > 0]
    for index, k in enumerate(_SHAPES):
        overdispersion = 1 + expected / k
        log_odds[index] += (special.gammaln(k + nonzero) - special.gammaln(k)).sum()
        log_odds[index] -= nonzero.sum() * np.log(k) + (k + events) @ np.log(overdispersion)
        # The Cox-Reid adjustment, -½ log information, for each level and rate that was fitted to the same data.
        for group, prior_events in (segment, _LEVEL_PRIOR_EVENTS), (arm, prior.alpha):
            log_odds[index] -= (
                0.5 * np.log(np.bincount(group, expected / overdispersion) + prior_events).sum()
            )
    odds = np.exp(log_odds - log_odds.max())
    return float(odds.sum() / (odds @ (1 / _SHAPES)))
