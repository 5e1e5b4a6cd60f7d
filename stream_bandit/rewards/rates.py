"""The two conjugate families for the rate p of events per impression. After y events in exposure n:

    family          posterior of p                   natural scale     dispersion
    Beta-binomial   Beta(alpha + y, beta + n - y)    log(p / (1 - p))  1 - p
    Gamma-Poisson   Gamma(alpha + y, beta + n)       log p             1

Where code speaks of failures, it means what beta gains.
"""

from abc import ABC, abstractmethod

import numpy as np
import scipy  # Loads `special` on first use, which commands that never fit are spared.

from stream_bandit.arrays import Floats


class Rate(ABC):
    """On the family's natural scale (log-odds or log) the rate is near normal, about log(alpha / beta)."""

    # The most events that one impression can have.
    ceiling: float

    @abstractmethod
    def beta_of(self, events: Floats, exposure: Floats) -> Floats:
        """What observations add to beta; they add `events` to alpha."""

    @abstractmethod
    def exposure_of(self, alpha: Floats, beta: Floats) -> Floats:
        """The inverse of `beta_of`."""

    def mean(self, alpha: Floats, beta: Floats) -> Floats:
        return alpha / self.exposure_of(alpha, beta)

    @abstractmethod
    def quantile(self, alpha: Floats, beta: Floats, share: float) -> Floats: ...

    @abstractmethod
    def draw(self, alpha: Floats, beta: Floats, rows: int, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def log_normaliser(self, alpha: Floats, beta: Floats) -> Floats:
        """The log of the density's normalising constant. The log marginal likelihood of some counts is the
        posterior's less the prior's, up to a constant."""

    @abstractmethod
    def dispersion(self, mean: Floats) -> Floats:
        """The variance of a number of events over its mean."""

    def natural_variance(self, alpha: Floats, beta: Floats) -> Floats:
        """By the Laplace approximation: 1 / alpha + 1 / beta for a Beta, and 1 / alpha for a Gamma."""
        return 1 / (alpha * self.dispersion(self.mean(alpha, beta)))

    def matching(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The alpha and beta with this mean, and this variance on the natural scale."""
        alpha = 1 / (variance * self.dispersion(mean))
        return alpha, alpha * self.dispersion(mean) / mean

    @abstractmethod
    def from_natural(self, natural: Floats) -> Floats: ...


class BetaBinomial(Rate):
    """At most one event per impression."""

    ceiling = 1.0

    def beta_of(self, events: Floats, exposure: Floats) -> Floats:
        return exposure - events

    def exposure_of(self, alpha: Floats, beta: Floats) -> Floats:
        return alpha + beta

    def quantile(self, alpha: Floats, beta: Floats, share: float) -> Floats:
        return np.asarray(scipy.special.betaincinv(alpha, beta, share))

    def draw(self, alpha: Floats, beta: Floats, rows: int, rng: np.random.Generator) -> Floats:
        return rng.beta(alpha, beta, (rows, len(alpha)))

    def log_normaliser(self, alpha: Floats, beta: Floats) -> Floats:
        gammaln = scipy.special.gammaln
        return np.asarray(gammaln(alpha) + gammaln(beta) - gammaln(alpha + beta))

    def dispersion(self, mean: Floats) -> Floats:
        return np.maximum(1 - mean, 1e-12)

    def from_natural(self, natural: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-natural)))


class GammaPoisson(Rate):
    """Any number of events per impression."""

    ceiling = np.inf

    def beta_of(self, events: Floats, exposure: Floats) -> Floats:
        return exposure

    def exposure_of(self, alpha: Floats, beta: Floats) -> Floats:
        return beta

    def quantile(self, alpha: Floats, beta: Floats, share: float) -> Floats:
        return np.asarray(scipy.special.gammaincinv(alpha, share) / beta)

    def draw(self, alpha: Floats, beta: Floats, rows: int, rng: np.random.Generator) -> Floats:
        return rng.standard_gamma(alpha, (rows, len(alpha))) / beta

    def log_normaliser(self, alpha: Floats, beta: Floats) -> Floats:
        return np.asarray(scipy.special.gammaln(alpha) - alpha * np.log(beta))

    def dispersion(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def from_natural(self, natural: Floats) -> Floats:
        return np.exp(natural)
