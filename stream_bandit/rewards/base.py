"""What a reward model supplies.

An impression's expected reward is a rate of events times the mean size of one. Fit handles the rate alike for
all rewards. A reward whose events differ in size names the columns that describe sizes: their sums, added to a
prior, are the parameters of the size's posterior.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.counts.columns import CLICKS
from stream_bandit.counts.table import Counts
from stream_bandit.rewards.rates import BetaBinomial, Rate

# A column that several rewards keep: the sum of squares of impressions' whole rewards.
REWARD_SQUARED = "reward_squared"

# An experiment's `outcomes`: what each is worth.
Outcomes = Mapping[str, float]


class Reward(ABC):
    # What a second event for one impression does.
    repeats: Literal["duplicate", "add", "best"]
    # The column that counts events, and the family of their rate.
    events: str = CLICKS
    rate: Rate = BetaBinomial()

    @abstractmethod
    def worth(self, values: Floats, outcome_values: Floats) -> Floats:
        """Each event's reward, or NaN if it does not fit. An input is NaN where the event lacks it."""

    def statistics(self, rewards: Floats) -> dict[str, Floats]:
        """What each clicked impression adds to this model's own columns, given its whole reward."""
        return {}

    def clumping(self, counts: Counts) -> float:
        """How many events carry as much evidence as one independent event."""
        return 1.0

    def size_columns(self, outcomes: Outcomes) -> list[str]:
        return []

    def size_prior(self, sums: Floats, learned: bool) -> Floats:
        """A value per size column, given arms x columns of sums. Textbook policies ask for no learning."""
        return np.empty(0)

    def mean_size(self, outcomes: Outcomes, sizes: Floats) -> Floats:
        """`sizes` is arms x size columns, prior included."""
        return np.ones(len(sizes))

    def draw_size(self, outcomes: Outcomes, sizes: Floats, rows: int, rng: np.random.Generator) -> Floats:
        """Draws of the mean size, which broadcast to rows x arms."""
        return np.ones(len(sizes))
