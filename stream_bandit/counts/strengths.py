"""The Bradley-Terry model, which turns contests between pairs of arms into one strength for each arm.

wins[a over b] : wins[b over a]  =  exp(strength[a] - strength[b] + offset[a, b]) : 1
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
        """That a win in each pair is the first arm's."""
        return np.asarray(scipy.special.expit(strength[self.first] - strength[self.second] + self.offset))

    def surplus(self, strength: Floats) -> Floats:
        """Each arm's wins beyond those expected: the slope of the log likelihood."""
        beyond = self.won - (self.won + self.lost) * self.chances(strength)
        return sum_by(self.first, beyond, len(strength)) - sum_by(self.second, beyond, len(strength))

    def information(self, strength: Floats) -> Floats:
        """By pair: the curvature of the log likelihood."""
        chances = self.chances(strength)
        return (self.won + self.lost) * chances * (1 - chances)

    def by_arm(self, values: Floats, arms: int) -> Floats:
        """Each pair's value goes to both of its arms."""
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
    """The most probable strengths under a normal prior, by Newton's method."""
    strength = (centre if start is None else start).copy()
    for _ in range(_MOST_STEPS):
        slope = contests.surplus(strength) - precision * (strength - centre)
        step = _solve(contests, contests.information(strength), precision, slope)
        # Far from the answer the curvature is no guide, and a whole step would overshoot.
        strength += step.clip(-1, 1)
        if np.abs(step).max(initial=0) < _SETTLED:
            break
    return strength


def doubts(contests: Contests, strength: Floats, precision: Floats) -> tuple[Floats, float]:
    """Each strength's variance relative to the others, and the log determinant of the curvature.

    Two groups of arms that seldom meet leave a doubt that only the whole matrix shows. Among very many arms, each
    is taken by itself."""
    weights, arms = contests.information(strength), len(strength)
    known = contests.by_arm(weights, arms)
    if arms > _DENSE:
        return 1 / (known + precision), float(np.log(known + precision).sum())
    curvature = contests.curvature(weights, precision)
    covariance, share = np.linalg.inv(curvature), known / (known.sum() + 1e-300)
    relative = covariance.diagonal() - 2 * covariance @ share + share @ covariance @ share
    return np.maximum(relative, 0.25 / (known + precision)), float(np.linalg.slogdet(curvature)[1])


def _solve(contests: Contests, weights: Floats, prior: Floats, slope: Floats) -> Floats:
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
