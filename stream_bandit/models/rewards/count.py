"""An impression leads to any number of events, such as pages read: Gamma-Poisson."""

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats
from stream_bandit.counts.columns import REWARD
from stream_bandit.models.rates import GammaPoisson
from stream_bandit.models.rewards.base import Reward


class Count(Reward):
    repeats = "add"
    events = REWARD
    rate = GammaPoisson()

    def worth(self, values: Floats, outcome_values: Floats) -> Floats:
        """An event counts once, or `value` times."""
        counts = np.where(np.isnan(values), 1.0, values)
        return np.where((counts >= 0) & (counts <= limits.REWARD_VALUE), counts, np.nan)
