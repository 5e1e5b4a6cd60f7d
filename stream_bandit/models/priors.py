"""What an arm is believed to do before it has been shown."""

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.rewards import REWARDS


def fixed_prior(experiment: Experiment) -> Floats:
    """Alpha, beta and the size columns, with nothing learned: the experiment's `prior`, or a flat one."""
    reward, prior = REWARDS[experiment.reward], experiment.prior
    sizes = reward.size_prior(np.empty((0, len(reward.size_columns(experiment)))), learned=False)
    return np.array([*((prior.alpha, prior.beta) if prior else (1.0, 1.0)), *sizes])
