"""The share of traffic that each arm gets, worked out by the code that serves."""

from collections.abc import Sequence

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.decisions.lottery import Lottery
from stream_bandit.decisions.mixture import mixture_of
from stream_bandit.decisions.table import Table
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.posterior import Posterior


def shares(
    experiment: Experiment,
    posterior: Posterior,
    arms: Sequence[str],
    segment: str,
    rng: np.random.Generator,
    now: int,
    rows: int = 4096,
) -> Floats:
    """The chance that each of the distinct eligible `arms` fills the top slot; 0 for one that cannot be
    served."""
    usable = experiment.usable_arms(arms, now)
    if not usable:
        return np.zeros(len(arms))
    table = Table(usable, posterior.scores(experiment, usable, segment, rows, rng))
    chances = Lottery(table, usable, mixture_of(experiment, usable)).propensities[0]
    by_arm = dict(zip(usable, chances.tolist(), strict=True))
    return np.array([by_arm.get(arm, 0.0) for arm in arms])
