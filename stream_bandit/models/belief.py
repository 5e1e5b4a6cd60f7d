"""What is believed about some arms' reward per impression, in one segment."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.experiments.definition import Experiment
from stream_bandit.rewards import REWARDS, Reward

_INTERVAL_DRAWS = 2000


class Estimates(NamedTuple):
    """Posterior means and 95% credible intervals."""

    mean: Floats
    low: Floats
    high: Floats

    @classmethod
    def around(cls, mean: Floats, low: Floats, high: Floats) -> Self:
        """A very weak prior has so long a tail that its mean lies beyond its quantiles. The interval takes it in."""
        return cls(mean, np.minimum(low, mean), np.maximum(high, mean))


def sampled_estimates(mean: Floats, draw: Callable[[int, np.random.Generator], Floats]) -> Estimates:
    """For where there are no closed-form quantiles. The seed is fixed so that a report is repeatable."""
    draws = draw(_INTERVAL_DRAWS, np.random.default_rng(0))
    return Estimates.around(mean, *np.quantile(draws, [0.025, 0.975], 0))


class Belief:
    """The reward is a rate of events (alpha, beta), times their mean size. Draws are rows x arms.

    `exposure` is that of all arms in the segment together, so that an arm's scores do not depend on which others are
    asked about. `trailing` is as in `Factors`."""

    def __init__(self, experiment: Experiment, parameters: Floats, exposure: float, trailing: Floats) -> None:
        self.experiment = experiment
        self.reward: Reward = REWARDS[experiment.reward]
        self.alpha, self.beta, self.sizes = parameters[:, 0], parameters[:, 1], parameters[:, 2:]
        self.exposure, self.trailing = exposure, trailing

    def mean_rate(self) -> Floats:
        return self.reward.rate.mean(self.alpha, self.beta)

    def mean_size(self) -> Floats:
        return self.reward.mean_size(self.experiment.outcomes, self.sizes)

    def draw_size(self, rows: int, rng: np.random.Generator) -> Floats:
        return self.reward.draw_size(self.experiment.outcomes, self.sizes, rows, rng)

    def mean(self) -> Floats:
        return self.mean_rate() * self.mean_size()

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        return self.reward.rate.draw(self.alpha, self.beta, rows, rng) * self.draw_size(rows, rng)

    def estimates(self) -> Estimates:
        if self.sizes.shape[1]:
            return sampled_estimates(self.mean(), self.draw)
        quantile = self.reward.rate.quantile
        return Estimates.around(
            self.mean(), *(quantile(self.alpha, self.beta, share) for share in (0.025, 0.975))
        )
