"""How far callers' predictions are to be trusted, and the exposure that they give each impression.

    rate = correction[arm] x typical prediction x exp(trust x edge)

An arm's edge is the log of its prediction over the request's typical one. Only edges sway a choice, so only they
are doubted: a trust of 1 takes them as given, and 0 ignores them.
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


class Predicted(NamedTuple):
    """By cell and bucket. `covered` counts the impressions with a prediction, `sums` has the three `PREDICTIONS`
    columns, and `decided` marks those that came with a digest, and so have their request's typical prediction."""

    arm: Ints
    impressions: Floats
    covered: Floats
    sums: Floats
    decided: Bools

    def at(self, trust: float) -> Floats:
        """The sum of predicted rates. Its log is near quadratic in the trust, and is known at 0, 1/2 and 1."""
        lagrange = [(2 * trust - 1) * (trust - 1), 4 * trust * (1 - trust), trust * (2 * trust - 1)]
        return np.asarray(np.exp(lagrange @ np.log(np.maximum(self.sums, 1e-300))) * (self.covered > 0))


class Adjustment(NamedTuple):
    """`factors` are by cell and bucket, and `edges` by arm."""

    factors: Floats
    trust: float
    standard: float
    edges: Floats


def adjust(predicted: Predicted, seen: Floats, clicks: Floats, clicked_edges: float, arms: int) -> Adjustment:
    """`seen` is the share of each entry's clicks that have arrived. Impressions without a prediction are taken to
    have had their arm's usual one."""
    arm, impressions, count, sums, decided = predicted
    trust = 1.0
    if not np.allclose(sums[0], sums[2], rtol=1e-3):
        trust = _fit_trust(predicted, seen, sum_by(arm, clicks * count / impressions, arms), clicked_edges)
    rates = predicted.at(trust)
    standard = rates.sum() / count.sum()
    usual = ratio(sum_by(arm, rates, arms), sum_by(arm, np.where(decided, sums[0], count * standard), arms))
    usual[usual == 0] = 1
    factors = (rates / standard + np.maximum(impressions - count, 0) * usual[arm]) / impressions
    return Adjustment(factors, trust, float(standard), np.log(usual) / trust)


def _fit_trust(predicted: Predicted, seen: Floats, clicks: Floats, clicked_edges: float) -> float:
    """The posterior mean, with Poisson clicks and each arm's Gamma correction integrated out."""
    strength, fit = 1 / _SPREADS**2, np.empty((len(_TRUSTS), len(_SPREADS)))
    for row, trust in enumerate(_TRUSTS.tolist()):
        expected = sum_by(predicted.arm, predicted.at(trust) * seen, len(clicks))
        weights = 1 / (strength + expected * (clicks.sum() + 0.5) / (expected.sum() + 1e-300))
        scale = (
            strength * ((weights @ expected + 1e-300) / (weights @ clicks + 0.5 * weights.min(1)))[:, None]
        )
        by_arm = gammaln(strength + clicks) - gammaln(strength) + strength * np.log(scale)
        fit[row] = (by_arm - (strength + clicks) * np.log(scale + expected)).sum(1) + trust * clicked_edges
    fit += _SPREAD_LOG_ODDS
    odds = np.exp(fit - fit.max()).sum(1) * _TRUST_ODDS
    return max(float(odds @ _TRUSTS / odds.sum()), 0.01)
