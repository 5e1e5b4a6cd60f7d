"""How far callers' predictions are to be trusted, and the exposure that they give each impression.

    rate = correction[arm] x typical prediction x exp(trust x edge)

The typical prediction is the geometric mean over the request's arms, and an arm's edge is the log of its own over
that. Only edges sway a choice, so only they are doubted: a trust of 1 takes them as given, and 0 ignores them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from stream_bandit.arrays import Bools, Floats, Ints, ratio, sum_by

_TRUSTS = np.linspace(0, 1, 9)
# A caller's model is more often good than not.
_TRUST_ODDS = 1 + 8 * _TRUSTS**4
# The standard deviations of the arms' log corrections that are tried, and their prior.
_SPREADS = np.geomspace(0.05, 1.6, 6)[:, None]
_SPREAD_LOG_ODDS = -0.5 * np.log(_SPREADS[:, 0] / 0.2) ** 2


class PredictionSums(NamedTuple):
    """By entry, which is one cell in one bucket."""

    arm: Ints
    impressions: Floats
    with_prediction: Floats  # of those impressions
    sums: Floats  # 3 x entries: Σ typical x exp(trust x edge), at a trust of 0, 1/2 and 1
    decided: Bools  # came with a digest, and so with the request's typical prediction

    def at(self, trust: float) -> Floats:
        """The sum at any trust. Its log is near quadratic, so it is interpolated by Lagrange's formula."""
        lagrange = [(2 * trust - 1) * (trust - 1), 4 * trust * (1 - trust), trust * (2 * trust - 1)]
        return np.asarray(
            np.exp(lagrange @ np.log(np.maximum(self.sums, 1e-300))) * (self.with_prediction > 0)
        )


class PredictionEffects(NamedTuple):
    exposure_factors: Floats  # entries: the mean predicted rate, over `standard`
    trust: float
    standard: float  # the mean predicted rate of all impressions
    edges: Floats  # arms: the usual edge


def fit_predictions(
    predicted: PredictionSums, arrived: Floats, clicks: Floats, clicked_edges: float, arms: int
) -> PredictionEffects:
    """By entry, `arrived` is the share of its clicks that have come. `clicked_edges` sums the edges of all clicked
    impressions. Impressions without a prediction are taken to have had their arm's usual one."""
    arm, impressions, count, sums, decided = predicted
    trust = 1.0
    if not np.allclose(sums[0], sums[2], rtol=1e-3):
        trust = _fit_trust(predicted, arrived, sum_by(arm, clicks * count / impressions, arms), clicked_edges)
    rates = predicted.at(trust)
    standard = rates.sum() / count.sum()
    # By arm, exp(trust x its usual edge).
    usual = ratio(sum_by(arm, rates, arms), sum_by(arm, np.where(decided, sums[0], count * standard), arms))
    usual[usual == 0] = 1
    factors = (rates / standard + np.maximum(impressions - count, 0) * usual[arm]) / impressions
    return PredictionEffects(factors, trust, float(standard), np.log(usual) / trust)


def _fit_trust(predicted: PredictionSums, arrived: Floats, clicks: Floats, clicked_edges: float) -> float:
    """The posterior mean, over a grid of trusts x spreads. `clicks` is by arm.

    Clicks are Poisson, and each arm's correction is Gamma(k, β) with k = 1 / spread², and is integrated out. For
    arms with y clicks and predicted rates that sum to E, the log marginal likelihood is, up to a constant,

        trust x clicked_edges + Σ (log Γ(k + y) - log Γ(k) + k log β - (k + y) log(β + E))
    """
    k, log_odds = 1 / _SPREADS**2, np.empty((len(_TRUSTS), len(_SPREADS)))
    for row, trust in enumerate(_TRUSTS.tolist()):
        expected = sum_by(predicted.arm, predicted.at(trust) * arrived, len(clicks))
        # The mean correction, k / β, is a weighted Σ y / Σ E in which no arm is worth more than about k clicks.
        weights = 1 / (k + expected * (clicks.sum() + 0.5) / (expected.sum() + 1e-300))
        beta = k * ((weights @ expected + 1e-300) / (weights @ clicks + 0.5 * weights.min(1)))[:, None]
        by_arm = gammaln(k + clicks) - gammaln(k) + k * np.log(beta) - (k + clicks) * np.log(beta + expected)
        log_odds[row] = by_arm.sum(1) + trust * clicked_edges
    log_odds += _SPREAD_LOG_ODDS
    odds = np.exp(log_odds - log_odds.max()).sum(1) * _TRUST_ODDS
    return max(float(odds @ _TRUSTS / odds.sum()), 0.01)
