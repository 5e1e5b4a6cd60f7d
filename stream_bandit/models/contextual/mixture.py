"""One arm's reward as a mixture of linear Gaussians, fitted by mean-field variational inference.

After Urteaga and Wiggins, "Variational inference for the multi-armed contextual bandit". For terms x and component k,

    y ~ Σ π[k] Normal(x · (guess + b[k]), σ²[k]),    π ~ Dirichlet,    b[k], σ²[k] ~ Normal-inverse-Gamma

The expected reward is x · (guess + Σ π[k] b[k]), so a draw is one vector of weights, as in the linear model.
"""

import numpy as np
from scipy.special import digamma, softmax

from stream_bandit.arrays import Floats
from stream_bandit.counts.terms import INTERCEPT
from stream_bandit.models.contextual.linear import root_of

_COMPONENTS = 3
_MOST_ROUNDS = 20
_SETTLED_CHANGE = 2e-3
# The prior: a Dirichlet that lets a component go unused, and an inverse-Gamma and a Normal that say little.
_SHARE_PRIOR = 0.5
_NOISE_SHAPE = 1.0
_NOISE_SHARE = 0.01
_PRECISION = 0.1
_LEVEL_PRECISION = 1e-3


class MixturePosterior:
    """By component: π ~ Dirichlet(shares), σ² ~ inverse Gamma(noise_shapes, noise_scales), and
    b ~ Normal(offsets, σ² covariances)."""

    def __init__(self, rows: Floats, rewards: Floats, guess: Floats) -> None:
        """`rows` is impressions x terms. `guess` is the linear model's weights. Its residuals make the first split."""
        self._guess = guess
        residuals = rewards - rows @ guess
        self._noise_prior = _NOISE_SHARE * residuals.var() + 1e-12
        self._precision = np.where(np.arange(len(guess)) == INTERCEPT, _LEVEL_PRECISION, _PRECISION)
        centres = np.quantile(residuals, np.linspace(0.02, 0.98, _COMPONENTS))
        responsibilities = np.eye(_COMPONENTS)[:, abs(residuals - centres[:, None]).argmin(axis=0)]
        for _ in range(_MOST_ROUNDS):
            self._update(rows, residuals, responsibilities)
            before, responsibilities = responsibilities, self._responsibilities(rows, residuals)
            if abs(responsibilities - before).mean() < _SETTLED_CHANGE:
                break
        self._update(rows, residuals, responsibilities)

    @property
    def mean(self) -> Floats:
        mean: Floats = self._guess + self.shares @ self.offsets / self.shares.sum()
        return mean

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        """Terms x rows."""
        noise = np.sqrt(
            self.noise_scales[:, None] / rng.gamma(self.noise_shapes[:, None], size=(_COMPONENTS, rows))
        )
        scatter = root_of(self.covariances) @ rng.standard_normal((*self.offsets.shape, rows))
        offsets = self.offsets[..., None] + scatter * noise[:, None]
        draws: Floats = self._guess[:, None] + (offsets * rng.dirichlet(self.shares, rows).T[:, None]).sum(
            axis=0
        )
        return draws

    def _update(self, rows: Floats, residuals: Floats, responsibilities: Floats) -> None:
        """The M step: each component is a conjugate regression on the rows, weighed by its responsibilities."""
        sizes = responsibilities.sum(axis=1)
        cross = (responsibilities * residuals) @ rows
        self.covariances = np.linalg.inv(
            (rows.T * responsibilities[:, None]) @ rows + np.diag(self._precision)
        )
        self.offsets = (self.covariances @ cross[..., None])[..., 0]
        self.shares = _SHARE_PRIOR + sizes
        self.noise_shapes = _NOISE_SHAPE + sizes / 2
        unexplained = responsibilities @ residuals**2 - (self.offsets * cross).sum(axis=1)
        self.noise_scales = self._noise_prior + np.maximum(unexplained, 0) / 2

    def _responsibilities(self, rows: Floats, residuals: Floats) -> Floats:
        """The E step: components x impressions, in proportion to exp E[log π + log Normal(y | x · w, σ²)]."""
        # E[(y - x · w)² / σ²] = errors + leverage
        errors = (residuals - self.offsets @ rows.T) ** 2 * (self.noise_shapes / self.noise_scales)[:, None]
        leverage = (rows @ self.covariances * rows).sum(axis=2)
        # E[log π] - ½ E[log σ²], up to a constant
        log_weights = digamma(self.shares) + (digamma(self.noise_shapes) - np.log(self.noise_scales)) / 2
        responsibilities: Floats = softmax(log_weights[:, None] - (errors + leverage) / 2, axis=0)
        return responsibilities
