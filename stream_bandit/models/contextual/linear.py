"""Bayesian linear regression for all arms at once, with a Normal-inverse-Gamma posterior.

An arm's weights are the sum of effects that it shares, through its traits, and effects of its own. Given the shared
effects the arms are independent, so the cost grows with the number of arms and not with its cube.
"""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts.terms import INTERCEPT
from stream_bandit.models.contextual.moments import Moments


class Sharing(NamedTuple):
    """Shared effect j adds `traits[arm, j]` times itself to each arm's weight on `term[j]`."""

    traits: Floats
    term: Ints


class LinearPrior(NamedTuple):
    """The intercept is centred on `level`. Precisions are in units of the noise's, whose variance is inverse-Gamma."""

    level: float
    shared_precision: Floats
    own_precision: Floats
    noise_shape: float
    noise_scale: float


class LinearPosterior:
    def __init__(self, moments: Moments, sharing: Sharing, prior: LinearPrior) -> None:
        gram, own, (traits, term) = moments.gram, prior.own_precision, sharing
        impressions = gram[:, INTERCEPT, INTERCEPT].sum()
        cross = moments.cross - prior.level * gram[:, INTERCEPT]
        squares = moments.squares.sum() - prior.level * (
            2 * moments.cross[:, INTERCEPT].sum() - prior.level * impressions
        )

        # Each arm's own effects are integrated out, which leaves a regression on the shared ones.
        self._given_shared = _inverse(gram + np.diag(own))
        self._pull = self._given_shared * own
        alone = (self._given_shared @ cross[..., None])[..., 0]
        reduced = np.diag(own) - own[:, None] * self._pull
        precision = np.diag(prior.shared_precision)
        for one_arm, its_traits in zip(reduced, traits, strict=True):
            precision += np.outer(its_traits, its_traits) * one_arm[term][:, term]
        self._shared_covariance = _inverse(precision)
        self.shared_mean = self._shared_covariance @ (traits * (own * alone)[:, term]).sum(axis=0)

        self._spread = (np.arange(len(own))[:, None] == term) * traits[:, None, :]
        shared = self._spread @ self.shared_mean
        centred = alone + (self._pull @ shared[..., None])[..., 0]
        self.own_mean = centred - shared
        self.mean = centred + prior.level * (np.arange(len(own)) == INTERCEPT)
        self.noise_shape = prior.noise_shape + impressions / 2
        self.noise_scale = prior.noise_scale + max(squares - (centred * cross).sum(), 0) / 2

    @property
    def noise_variance(self) -> float:
        return float(self.noise_scale / self.noise_shape)

    def variances(self) -> tuple[Floats, Floats]:
        """Of each shared effect, and of each arm's own effects, in units of the noise's variance."""
        through_shared = (np.eye(self._pull.shape[1]) - self._pull) @ self._spread
        own = self._given_shared.diagonal(axis1=1, axis2=2)
        return self._shared_covariance.diagonal(), own + (
            through_shared @ self._shared_covariance * through_shared
        ).sum(2)

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        """Arms x terms x rows."""
        shared = root_of(self._shared_covariance) @ rng.standard_normal((len(self.shared_mean), rows))
        own = root_of(self._given_shared) @ rng.standard_normal((*self.mean.shape, rows))
        noise = np.sqrt(self.noise_scale / rng.gamma(self.noise_shape, size=rows))
        draws: Floats = self.mean[..., None] + (self._pull @ (self._spread @ shared) + own) * noise
        return draws


def _inverse(matrix: Floats) -> Floats:
    return np.linalg.inv(matrix).astype(np.float64, copy=False)


def root_of(covariance: Floats) -> Floats:
    """A square root that, unlike Cholesky's, survives rounding in a nearly singular matrix."""
    values, vectors = np.linalg.eigh(covariance)
    root: Floats = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    return root
