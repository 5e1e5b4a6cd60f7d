"""Levels that arms share by where they are shown: the position in a slate, or the placement."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.models.priors import RatePrior

# Of a log level, before any evidence.
_LEVEL_VARIANCE = 1.0
# Keeps the curvature positive when counts are so large that rounding swamps the prior.
_ROUNDING = 1 + 1e-9


class Levels(NamedTuple):
    """`arm_variance` is what doubt about the levels adds to each arm's log rate, relative to the others."""

    levels: Floats
    arm_variance: Floats


def fit_levels(events: Floats, exposure: Floats, prior: RatePrior) -> Levels:
    """Fits events ~ Poisson(exposure x rate[arm] x level[place]) to tables of arms x places.

    This is Newton's method with the rates profiled out. Alternating between rates and levels would take
    hundreds of rounds once each arm keeps to one place, which is just what a bandit brings about.
    """
    strengths = prior.alpha + events.sum(1)
    prior_exposure = prior.alpha * exposure.sum() / (events.sum() + 0.5)
    logs = np.zeros(events.shape[1])
    for _ in range(20):
        adjusted = exposure * np.exp(logs)
        portions = adjusted / (prior_exposure + adjusted.sum(1, keepdims=True))
        expected = strengths @ portions
        curvature = np.diag(expected * _ROUNDING + 1 / _LEVEL_VARIANCE) - (portions.T * strengths) @ portions
        step = np.linalg.solve(curvature, events.sum(0) - expected - logs / _LEVEL_VARIANCE)
        longest = np.abs(step).max()
        logs += step / max(longest, 1)
        if longest < 0.01:
            break
    contrasts = portions - np.average(portions, 0, strengths)
    return Levels(np.exp(logs), (contrasts * np.linalg.solve(curvature, contrasts.T).T).sum(1))
