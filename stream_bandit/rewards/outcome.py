"""An impression ends in one of several named outcomes, or in none: Dirichlet-multinomial.

The Dirichlet is held in two factors: a Beta for any outcome at all, and a Dirichlet for which one.
"""

import numpy as np
import scipy  # Loads `special` on first use, which commands that never fit are spared.

from stream_bandit.arrays import Floats
from stream_bandit.counts.columns import outcome_column
from stream_bandit.rewards.base import Outcomes, Reward

_STRENGTHS = np.geomspace(1, 1000, 13)
# The prior on log strength is normal, so that two or three like arms do not pin it at its limit.
_LOG_PRIOR = -0.5 * (np.log(_STRENGTHS / 20) / 1.5) ** 2


class Outcome(Reward):
    repeats = "best"

    def worth(self, values: Floats, outcome_values: Floats) -> Floats:
        return outcome_values

    def size_columns(self, outcomes: Outcomes) -> list[str]:
        return [outcome_column(outcome) for outcome in outcomes]

    def size_prior(self, sums: Floats, learned: bool) -> Floats:
        even = np.full(sums.shape[1], 1 / sums.shape[1])
        totals = sums.sum(1, keepdims=True)
        if not learned or np.count_nonzero(totals) < 2:
            return even
        shares = (sums / (totals + 20)).sum(0) + even / 20
        priors = _STRENGTHS[:, None, None] * (shares / shares.sum())
        fit = (scipy.special.gammaln(priors + sums) - scipy.special.gammaln(priors)).sum((1, 2))
        fit -= (scipy.special.gammaln(_STRENGTHS + totals) - scipy.special.gammaln(_STRENGTHS)).sum(0)
        # The even part keeps a rare, valuable outcome possible for an arm that has not had one.
        return np.asarray(priors[np.argmax(fit + _LOG_PRIOR), 0] + even)

    def mean_size(self, outcomes: Outcomes, sizes: Floats) -> Floats:
        return np.asarray(sizes @ list(outcomes.values()) / sizes.sum(1))

    def draw_size(self, outcomes: Outcomes, sizes: Floats, rows: int, rng: np.random.Generator) -> Floats:
        worth, total = np.zeros((2, rows, len(sizes)))
        for value, alpha in zip(outcomes.values(), sizes.T, strict=True):
            share = rng.standard_gamma(alpha, total.shape)
            worth += value * share
            total += share
        return np.asarray(worth / np.maximum(total, 1e-300))
