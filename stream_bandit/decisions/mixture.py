"""How traffic is split between the four ways to choose among a list of eligible arms."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from stream_bandit.experiments.definition import Experiment


class Mixture(NamedTuple):
    """The shares add up to 1. Arms are given by their index in the eligible list."""

    holdout_arm: int | None
    holdout: float
    min_shares: dict[int, float]
    floor: float
    policy: float


def mixture_of(experiment: Experiment, arms: Sequence[str]) -> Mixture:
    """The share of a holdout or `min_share` arm that is not eligible goes to the policy."""
    if not experiment.holdout and not experiment.min_shares:
        return _plain_mixture(floor_of(experiment))
    holdout_arm, holdout = None, 0.0
    if experiment.holdout and experiment.holdout.share and experiment.holdout.arm in arms:
        holdout_arm, holdout = arms.index(experiment.holdout.arm), experiment.holdout.share
    min_shares = {}
    if promised := experiment.min_shares:
        min_shares = {index: promised[arm] for index, arm in enumerate(arms) if arm in promised}
    rest = max(0.0, 1 - holdout - sum(min_shares.values()))
    floor = min(floor_of(experiment), rest)
    return Mixture(holdout_arm, holdout, min_shares, floor, rest - floor)


def floor_of(experiment: Experiment) -> float:
    """The uniform policy is all floor, since a table of draws would only come close to even shares."""
    return 1.0 if experiment.policy == "uniform" else experiment.floor


@lru_cache
def _plain_mixture(floor: float) -> Mixture:
    return Mixture(None, 0.0, {}, floor, 1 - floor)
