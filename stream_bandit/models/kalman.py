"""A Kalman filter for arms that share a level, run for many hypotheses at once.

    y[t, a] = level[t] + own[t, a] + Normal(0, 1 / precision[t, a])
    own[t, a] = own[t - 1, a] + Normal(0, q[t, a])
    level = Z δ,    δ[t] ~ Normal(0, r[t])

for period t and arm a. Z is the lower triangle of ones, which adds up the level's steps δ, and both walks start
from 0. Given δ the arms are independent, so each has a scalar filter. The columns of Z pass through the same filters
as y does (the augmented Kalman filter), which leaves a Bayesian regression of y on Z. Integrating δ out is then
exact, and takes time linear in the number of arms.

Below, V is the covariance of y given δ, and S = diag(√r).
"""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints


class FilterOutput(NamedTuple):
    """By hypothesis for q. An axis of periods + 1 runs over the columns of [Z y]."""

    states: Floats  # hypotheses x arms x (periods + 1): each column's filtered state in the last period
    variances: Floats  # hypotheses x arms: of `own` in the last period, given δ
    products: Floats  # hypotheses x (periods + 1) x (periods + 1): [Z y]' V⁻¹ [Z y]
    log_determinants: Floats  # hypotheses: log |V|, up to a constant

    def take(self, hypotheses: Ints) -> FilterOutput:
        return FilterOutput._make(part[hypotheses] for part in self)


def filter_arms(observed: Floats, precisions: Floats, steps: Floats) -> FilterOutput:
    """`observed` (y) and `precisions` are periods x arms, and `steps` (q) is periods x hypotheses x arms."""
    periods, hypotheses, arms = steps.shape
    inputs = np.empty((periods, arms, periods + 1))
    inputs[:, :, :-1] = np.tri(periods)[:, None]
    inputs[:, :, -1] = observed
    states, variances = np.zeros((hypotheses, arms, periods + 1)), np.zeros((hypotheses, arms))
    innovations, inflations = np.empty((periods, *states.shape)), np.empty(steps.shape)
    for step, precision, given, innovation, inflation in zip(
        steps, precisions, inputs, innovations, inflations, strict=True
    ):
        variances += step  # Predict: P += q
        np.add(variances * precision, 1, out=inflation)  # f = 1 + P precision
        variances /= inflation  # Update: P /= f
        np.subtract(given, states, out=innovation)  # e = input - state, with variance f / precision
        states += innovation * (variances * precision)[:, :, None]  # state += P precision e
    innovations *= np.sqrt(precisions[:, None] / inflations)[..., None]
    products = (innovations.swapaxes(2, 3) @ innovations).sum(0)
    return FilterOutput(states, variances, products, np.log(inflations).sum((0, 2)))


def log_evidence(filtered: FilterOutput, level_steps: Floats) -> Floats:
    """Hypotheses for q x hypotheses for r of the log marginal likelihood, up to a constant:

        -½ (log |V| + log |A| + y'V⁻¹y - b'A⁻¹b),    A = I + S Z'V⁻¹Z S,    b = S Z'V⁻¹y

    `level_steps` (r) is hypotheses x periods."""
    scales = np.concatenate([np.sqrt(level_steps), np.ones((len(level_steps), 1))], 1)
    bordered = filtered.products[:, None] * (scales[:, :, None] * scales[:, None]) + np.eye(scales.shape[1])
    # Of [[A, b], [b', 1 + y'V⁻¹y]], the last pivot squared is 1 + y'V⁻¹y - b'A⁻¹b, and the others give |A|.
    pivots = np.linalg.cholesky(bordered).diagonal(axis1=2, axis2=3)
    determinants = filtered.log_determinants[:, None] + 2 * np.log(pivots[..., :-1]).sum(2)
    return np.asarray(-0.5 * (determinants + pivots[..., -1] ** 2))


def solve(filtered: FilterOutput, level_steps: Floats) -> tuple[Floats, Floats, Floats]:
    """The posterior mean of `own` in the last period and its variance relative to the other arms (both by arm), and
    the mean of `level` (by period). Arguments and results have a row for each pair of hypotheses."""
    # δ ~ Normal(C Z'V⁻¹y, C), with C = S A⁻¹ S.
    scales = np.sqrt(level_steps)
    outer = scales[:, :, None] * scales[:, None]
    covariance = np.linalg.inv(filtered.products[:, :-1, :-1] * outer + np.eye(scales.shape[1])) * outer
    steps = covariance @ filtered.products[:, :-1, -1:]
    # The filter is linear, so own = state(y) - state(Z) δ.
    loadings = filtered.states[:, :, :-1]
    own = filtered.states[:, :, -1] - (loadings @ steps)[:, :, 0]
    # Variance that all arms share cannot change which is best, so loadings are centred on the best-measured arms'.
    weights = filtered.variances**-2
    contrasts = loadings - (weights / weights.sum(1, keepdims=True))[:, None] @ loadings
    return own, filtered.variances + (contrasts @ covariance * contrasts).sum(2), steps[:, :, 0].cumsum(1)
