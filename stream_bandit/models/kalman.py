"""A linear Gaussian model of arms over periods, solved for many hypotheses at once.

    observed[period, arm] = level[period] + own[period, arm] + noise

Both the level and each arm's own part are random walks. Given the level the arms are independent, so each has
a scalar Kalman filter. The level's steps are regressors that pass through the same filters and are then
integrated out, which is exact and takes time linear in the number of arms.
"""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats


class Filtered(NamedTuple):
    """By hypothesis about the arms. The last index runs over the level's steps, and then the observations."""

    states: Floats  # hypotheses x arms x (periods + 1)
    variances: Floats  # hypotheses x arms
    products: Floats  # hypotheses x (periods + 1) x (periods + 1), of whitened innovations
    log_determinants: Floats


def filter_arms(observed: Floats, precisions: Floats, steps: Floats) -> Filtered:
    """`steps` is periods x hypotheses x arms: the variance that an arm's own part gains before each period."""
    periods, hypotheses, arms = steps.shape
    inputs = np.empty((periods, arms, periods + 1))
    inputs[:, :, :-1] = np.tri(periods)[:, None]
    inputs[:, :, -1] = observed
    states, variances = np.zeros((hypotheses, arms, periods + 1)), np.zeros((hypotheses, arms))
    innovations, inflations = np.empty((periods, *states.shape)), np.empty(steps.shape)
    for step, precision, given, innovation, inflation in zip(
        steps, precisions, inputs, innovations, inflations, strict=True
    ):
        variances += step
        np.add(variances * precision, 1, out=inflation)
        variances /= inflation
        np.subtract(given, states, out=innovation)
        states += innovation * (variances * precision)[:, :, None]
    innovations *= np.sqrt(precisions[:, None] / inflations)[..., None]
    products = (innovations.swapaxes(2, 3) @ innovations).sum(0)
    return Filtered(states, variances, products, np.log(inflations).sum((0, 2)))


def log_evidence(filtered: Filtered, level_steps: Floats) -> Floats:
    """Arm hypotheses x level hypotheses. `level_steps` has the variance of each step under each of those."""
    scales = np.concatenate([np.sqrt(level_steps), np.ones((len(level_steps), 1))], 1)
    scaled = filtered.products[:, None] * (scales[:, :, None] * scales[:, None]) + np.eye(scales.shape[1])
    # One factorisation gives both terms: its last pivot is 1 + the residual sum of squares.
    pivots = np.linalg.cholesky(scaled).diagonal(axis1=2, axis2=3)
    determinants = filtered.log_determinants[:, None] + 2 * np.log(pivots[..., :-1]).sum(2)
    return np.asarray(-0.5 * (determinants + pivots[..., -1] ** 2))


def solve(filtered: Filtered, level_steps: Floats) -> tuple[Floats, Floats, Floats]:
    """Each arm's own part now, its variance relative to the other arms, and the level in each period.

    The arguments have a row for each hypothesis, and so have the results."""
    scales = np.sqrt(level_steps)
    outer = scales[:, :, None] * scales[:, None]
    covariance = np.linalg.inv(filtered.products[:, :-1, :-1] * outer + np.eye(scales.shape[1])) * outer
    steps = covariance @ filtered.products[:, :-1, -1:]
    loadings = filtered.states[:, :, :-1]
    own = filtered.states[:, :, -1] - (loadings @ steps)[:, :, 0]
    # Doubt that all arms share cannot change which is best, so it is left out.
    weights = filtered.variances**-2
    contrasts = loadings - (weights / weights.sum(1, keepdims=True))[:, None] @ loadings
    return own, filtered.variances + (contrasts @ covariance * contrasts).sum(2), steps[:, :, 0].cumsum(1)
