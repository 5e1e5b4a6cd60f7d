"""Levels: factors that scale all arms' rates alike. A column is a time bucket, a placement or a position, and

    events[arm, column] ~ Poisson(exposure[arm, column] x rate[arm] x level[column])

Each arm has a rate of its own, so arms that ran at different times or places are not explained away as a change of
level. An outage of the click feed is a run of buckets whose level is 0.
"""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Bools, Floats
from stream_bandit.models.priors import RatePrior
from stream_bandit.times import MINUTE

# Anything shorter is one moment: a burst of events is learned from as it stands.
SHORTEST_PERIOD = MINUTE
# A silence is an outage once this many clicks are missing, which chance does about once in 160,000 times.
_MISSING_CLICKS = 12
# The prior variance of a place's log level.
_LEVEL_VARIANCE = 1.0
# Keeps the curvature positive when counts are so large that rounding swamps the prior.
_ROUNDING = 1 + 1e-9
_TINY = 1e-12


class PlaceLevels(NamedTuple):
    levels: Floats  # places
    arm_variance: Floats  # arms: what the levels' uncertainty adds to the log rate's, relative to other arms


def outages(events: Floats, exposure: Floats, times: Floats) -> Bools:
    """Marks the buckets in long runs with no event on any arm. Tables are arms x buckets."""
    has_events: Bools = events.sum(0) > 0
    if has_events.all():
        return ~has_events
    # A run is a bucket with events and the silent ones after it.
    run = has_events.cumsum()
    missing = np.bincount(run, _expected_events(events, exposure, np.ones(len(times))) * ~has_events)
    firsts = run.searchsorted(np.arange(len(missing) + 1))
    lengths = times[np.maximum(firsts[1:] - 1, 0)] - times[firsts[:-1]]
    return np.asarray(((missing > _MISSING_CLICKS) & (lengths >= SHORTEST_PERIOD))[run] & ~has_events)


def period_levels(events: Floats, exposure: Floats, times: Floats) -> Floats:
    """Each bucket's level, by empirical Bayes with a Gamma prior of mean 1. Tables are arms x buckets."""
    levels, seen = np.ones(len(times)), events.sum(0)
    if times[-1] - times[0] < SHORTEST_PERIOD:
        return levels
    for _ in range(3):
        expected = _expected_events(events, exposure, levels)
        # The prior's variance v by the method of moments: Var(seen) = expected + v expected².
        variance = ((seen - expected) ** 2 - seen).sum() / (expected @ expected + _TINY)
        if variance <= 0:
            break
        # The posterior mean, (seen + 1/v) / (expected + 1/v), rescaled to average 1.
        levels = (seen * variance + 1) / (expected * variance + 1)
        levels *= expected.sum() / (expected @ levels)
    return levels


def _expected_events(events: Floats, exposure: Floats, levels: Floats) -> Floats:
    """By bucket, at level 1: Σ over arms of rate x exposure, with the rates that fit `levels`."""
    return np.asarray(events.sum(1) / (exposure @ levels + _TINY) @ exposure)


def place_levels(events: Floats, exposure: Floats, prior: RatePrior) -> PlaceLevels:
    """The most probable levels of placements or positions. Tables are arms x places.

    Each arm's rate has a Gamma(k, β) prior and is integrated out. Newton's method then maximises, over log levels l,

        Σ events l - Σ over arms (k + its events) log(β + Σ its exposure exp(l)) - Σ l² / (2 _LEVEL_VARIANCE)

    Alternating between rates and levels would take hundreds of rounds once each arm keeps to one place, which is
    just what a bandit brings about."""
    shapes = prior.alpha + events.sum(1)
    prior_exposure = prior.alpha * exposure.sum() / (events.sum() + 0.5)  # β
    log_levels = np.zeros(events.shape[1])
    for _ in range(20):
        adjusted = exposure * np.exp(log_levels)
        shares = adjusted / (prior_exposure + adjusted.sum(1, keepdims=True))  # arms x places
        expected = shapes @ shares
        gradient = events.sum(0) - expected - log_levels / _LEVEL_VARIANCE
        curvature = np.diag(expected * _ROUNDING + 1 / _LEVEL_VARIANCE) - (shares.T * shapes) @ shares
        step = np.linalg.solve(curvature, gradient)
        longest = np.abs(step).max()
        log_levels += step / max(longest, 1)
        if longest < 0.01:
            break
    # The delta method: d log(rate) / dl = -shares, and Cov(l) = curvature⁻¹.
    contrasts = shares - np.average(shares, 0, shapes)
    return PlaceLevels(np.exp(log_levels), (contrasts * np.linalg.solve(curvature, contrasts.T).T).sum(1))
