"""The chance of a payment (Beta) times its mean amount (inverse Gamma).

Amounts are taken as Gamma with the dispersion that they show, and no less than an exponential's. The estimate is
thus their plain mean, which is right for any shape of tail, while a rare jackpot widens the posterior. A model of
log amounts would rank arms by their typical payment instead.

With dispersion φ, and n payments that sum to S, prior included, the mean amount is inverse Gamma(1 + n / φ, S / φ),
whose own mean is S / n.
"""

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats
from stream_bandit.counts.columns import REWARD
from stream_bandit.rewards.base import REWARD_SQUARED, Outcomes, Reward

# Impressions whose whole reward is above zero.
PAID = "paid"

# The prior is worth between this many payments. It stays weak, since a tail may not have shown yet.
_PRIOR_PAYMENTS = 0.01, 5.0


class RevenueReward(Reward):
    repeats = "add"
    events = PAID

    def worth(self, values: Floats, outcome_values: Floats) -> Floats:
        return np.where((values >= 0) & (values <= limits.REWARD_VALUE), values, np.nan)

    def statistics(self, rewards: Floats) -> dict[str, Floats]:
        return {PAID: (rewards > 0).astype(np.float64), REWARD_SQUARED: rewards * rewards}

    def size_columns(self, outcomes: Outcomes) -> list[str]:
        return [PAID, REWARD, REWARD_SQUARED]

    def size_prior(self, sums: Floats, learned: bool) -> Floats:
        """A few imagined payments like the average arm's. The more the arms' mean amounts differ, the fewer."""
        paying = sums[(sums[:, 0] > 0) & (sums[:, 1] > 0)]
        payments, amount, dispersion = _PRIOR_PAYMENTS[0], 1.0, 1.0
        if learned and len(paying):
            logs = np.log(paying[:, 1] / paying[:, 0])
            amount = np.exp(logs.mean())
            dispersion = np.average(_dispersion(paying), weights=paying[:, 0])
            # One imagined arm a factor of e away keeps a few like arms from looking like a rule.
            between_arms = (((logs - logs.mean()) ** 2).sum() + 1) / len(logs)
            payments = np.clip(0.25 / np.expm1(min(between_arms, 50)), *_PRIOR_PAYMENTS)
        return np.array([payments, payments * amount, payments * amount * amount * (1 + dispersion)])

    def mean_size(self, outcomes: Outcomes, sizes: Floats) -> Floats:
        return sizes[:, 1] / sizes[:, 0]

    def draw_size(self, outcomes: Outcomes, sizes: Floats, rows: int, rng: np.random.Generator) -> Floats:
        dispersion = _dispersion(sizes)
        return sizes[:, 1] / dispersion / rng.standard_gamma(1 + sizes[:, 0] / dispersion, (rows, len(sizes)))


def _dispersion(sizes: Floats) -> Floats:
    """φ: the variance of amounts over their squared mean, and at least 1."""
    payments, amounts, squares = sizes.T
    return np.asarray(np.maximum(payments * (squares / amounts) / amounts - 1, 1.0))
