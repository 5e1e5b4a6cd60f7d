"""An impression is clicked or not: Beta-binomial."""

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.rewards.base import Reward


class ClickReward(Reward):
    repeats = "duplicate"

    def worth(self, values: Floats, outcome_values: Floats) -> Floats:
        return np.ones(len(values))
