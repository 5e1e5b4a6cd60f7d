"""An impression leads to any number of events, such as pages read: Gamma-Poisson."""

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats
from stream_bandit.counts.columns import IMPRESSIONS, REWARD
from stream_bandit.counts.table import Counts
from stream_bandit.rewards.base import REWARD_SQUARED, Reward
from stream_bandit.rewards.rates import GammaPoisson


class CountReward(Reward):
    repeats = "add"
    events = REWARD
    rate = GammaPoisson()

    def worth(self, values: Floats, outcome_values: Floats) -> Floats:
        """An event counts once, or `value` times."""
        counts = np.where(np.isnan(values), 1.0, values)
        return np.where((counts >= 0) & (counts <= limits.REWARD_VALUE), counts, np.nan)

    def statistics(self, rewards: Floats) -> dict[str, Floats]:
        return {REWARD_SQUARED: rewards * rewards}

    def clumping(self, counts: Counts) -> float:
        """The variance of an impression's count over its mean, which is 1 if counts are truly Poisson."""
        events, squares, impressions = map(counts.total, (REWARD, REWARD_SQUARED, IMPRESSIONS))
        scatter = (squares - events * events / np.maximum(impressions, 1e-9)).sum()
        return max(float(scatter / max(events.sum(), 1e-9)), 1.0)
