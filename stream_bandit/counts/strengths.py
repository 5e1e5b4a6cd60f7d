"""The Bradley-Terry model, which turns contests between pairs of arms into one strength s for each arm:

    p = P(a win between a and b is a's) = logistic(s[a] - s[b] + offset[a, b])
    log likelihood = Σ over pairs (won log p + lost log(1 - p))

Its curvature is the Laplacian of the graph of pairs, with weights (won + lost) p (1 - p).
"""

from typing import NamedTuple

import numpy as np
import scipy  # Loads its parts on first use, which commands that never fit are spared.

from stream_bandit.arrays import Floats, Ints, sum_by

_MOST_STEPS = 12
_SETTLED = 0.01
# Up to this many arms a step is solved directly, and beyond it by conjugate gradients.
_DENSE = 200


class Contests(NamedTuple):
    """One entry for each pair that has met. `first` and `second` are indexes of arms."""

    first: Ints
    second: Ints
    won: Floats
    lost: Floats
    offset: Floats

    def chances(self, strength: Floats) -> Floats:
        """By pair, p: the chance that a win is the first arm's."""
        return np.asarray(scipy.special.expit(strength[self.first] - strength[self.second] + self.offset))

    def surplus(self, strength: Floats) -> Floats:
        """Each arm's wins beyond those expected: the slope of the log likelihood."""
        beyond = self.won - (self.won + self.lost) * self.chances(strength)
        return sum_by(self.first, beyond, len(strength)) - sum_by(self.second, beyond, len(strength))

    def information(self, strength: Floats) -> Floats:
        """By pair, the Fisher information about the difference of strengths: (won + lost) p (1 - p)."""
        chances = self.chances(strength)
        return (self.won + self.lost) * chances * (1 - chances)

    def by_arm(self, values: Floats, arms: int) -> Floats:
        """Each arm's sum of `values` over the pairs that it is in."""
        return sum_by(self.first, values, arms) + sum_by(self.second, values, arms)

    def log_likelihood(self, strength: Floats) -> float:
        lead = strength[self.first] - strength[self.second] + self.offset
        return float(self.won @ lead - (self.won + self.lost) @ np.logaddexp(0, lead))

    def curvature(self, weights: Floats, prior: Floats) -> Floats:
        """Arms x arms: the graph's Laplacian with these weights by pair, plus the prior's precision."""
        arms = len(prior)
        links = sum_by(self.first * arms + self.second, weights, arms * arms).reshape(arms, arms)
        return np.diag(self.by_arm(weights, arms) + prior) - links - links.T


def fit_strengths(
    contests: Contests, centre: Floats, precision: Floats, start: Floats | None = None
) -> Floats:
    """The most probable strengths under the prior Normal(centre, 1 / precision), by Newton's method."""
    strength = (centre if start is None else start).copy()
    for _ in range(_MOST_STEPS):
        slope = contests.surplus(strength) - precision * (strength - centre)
        step = _newton_step(contests, contests.information(strength), precision, slope)
        # Far from the answer the curvature is no guide, and a whole step would overshoot.
        strength += step.clip(-1, 1)
        if np.abs(step).max(initial=0) < _SETTLED:
            break
    return strength


def laplace_variances(contests: Contests, strength: Floats, precision: Floats) -> tuple[Floats, float]:
    """Each strength's variance relative to the others, and log |H|, where H is the curvature at `strength`.

    Only the whole of H⁻¹ shows the uncertainty between two groups of arms that seldom meet. Among very many arms, H
    is taken as diagonal all the same."""
    weights, arms = contests.information(strength), len(strength)
    information = contests.by_arm(weights, arms)
    if arms > _DENSE:
        return 1 / (information + precision), float(np.log(information + precision).sum())
    curvature = contests.curvature(weights, precision)
    covariance, share = np.linalg.inv(curvature), information / (information.sum() + 1e-300)
    # Var(s[a] - share · s)
    relative = covariance.diagonal() - 2 * covariance @ share + share @ covariance @ share
    return np.maximum(relative, 0.25 / (information + precision)), float(np.linalg.slogdet(curvature)[1])


def _newton_step(contests: Contests, weights: Floats, prior: Floats, slope: Floats) -> Floats:
    """Solves curvature @ step = slope."""
    arms = len(prior)
    if arms <= _DENSE:
        return np.linalg.solve(contests.curvature(weights, prior), slope).astype(np.float64, copy=False)
    diagonal = contests.by_arm(weights, arms) + prior
    links = scipy.sparse.coo_array((weights, (contests.first, contests.second)), (arms, arms))
    operator = scipy.sparse.linalg.LinearOperator(
        (arms, arms), lambda x: diagonal * x - links @ x - x @ links, dtype=np.float64
    )
    scaling = scipy.sparse.diags_array(1 / diagonal)
    return np.asarray(scipy.sparse.linalg.cg(operator, slope, rtol=1e-3, maxiter=40, M=scaling)[0])
