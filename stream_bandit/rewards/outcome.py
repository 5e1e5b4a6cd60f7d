"""An impression ends in one of several named outcomes, or in none: Dirichlet-multinomial.

The Dirichlet is held in two factors: a Beta for a click, and a Dirichlet for its outcome. A click that names none of
the outcomes is worth nothing.
"""

import numpy as np
import scipy  # Loads `special` on first use, which commands that never fit are spared.

from stream_bandit.arrays import Floats
from stream_bandit.counts.columns import CLICKS, outcome_column
from stream_bandit.rewards.base import Outcomes, Reward

_STRENGTHS = np.geomspace(1, 1000, 13)
# The prior on log strength is normal, so that two or three like arms do not pin it at its limit.
_LOG_PRIOR = -0.5 * (np.log(_STRENGTHS / 20) / 1.5) ** 2


class OutcomeReward(Reward):
    repeats = "best"

    def worth(self, values: Floats, outcome_values: Floats) -> Floats:
        return outcome_values

    def size_columns(self, outcomes: Outcomes) -> list[str]:
        return [*map(outcome_column, outcomes), CLICKS]

    def size_prior(self, sums: Floats, learned: bool) -> Floats:
        """Dirichlet(strength x all arms' shares of outcomes), with the strength that is most probable under the
        Dirichlet-multinomial marginal likelihood."""
        sums = _by_outcome(sums)
        even = np.append(np.full(sums.shape[1] - 1, 1 / (sums.shape[1] - 1)), 0)
        totals, prior = sums.sum(1, keepdims=True), even
        if learned and np.count_nonzero(totals) >= 2:
            shares = (sums / (totals + 20)).sum(0) + even / 20 + 1e-12
            priors = _STRENGTHS[:, None, None] * (shares / shares.sum())  # strengths x 1 x outcomes
            # Σ over arms (Σ over outcomes log Γ(prior + n) / Γ(prior) - log Γ(strength + total) / Γ(strength))
            fit = (scipy.special.gammaln(priors + sums) - scipy.special.gammaln(priors)).sum((1, 2))
            fit -= (scipy.special.gammaln(_STRENGTHS + totals) - scipy.special.gammaln(_STRENGTHS)).sum(0)
            # The even part keeps a rare, valuable outcome possible for an arm that has not had one.
            prior = priors[np.argmax(fit + _LOG_PRIOR), 0] + even
        return np.append(prior[:-1], prior.sum())

    def mean_size(self, outcomes: Outcomes, sizes: Floats) -> Floats:
        return np.asarray(sizes[:, :-1] @ list(outcomes.values()) / _by_outcome(sizes).sum(1))

    def draw_size(self, outcomes: Outcomes, sizes: Floats, rows: int, rng: np.random.Generator) -> Floats:
        # A Dirichlet draw is a set of Gamma draws over their total.
        worth, total = np.zeros((2, rows, len(sizes)))
        for value, alpha in zip([*outcomes.values(), 0.0], _by_outcome(sizes).T, strict=True):
            share = rng.standard_gamma(alpha, total.shape)
            worth += value * share
            total += share
        return np.asarray(worth / np.maximum(total, 1e-300))


def _by_outcome(sizes: Floats) -> Floats:
    """The same columns, but the last counts only the clicks that had no outcome."""
    return np.column_stack([sizes[:, :-1], np.maximum(sizes[:, -1] - sizes[:, :-1].sum(1), 0)])
