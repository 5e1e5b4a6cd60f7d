"""How traffic is split between the four ways to choose among a list of eligible arms."""

from collections.abc import Sequence

import msgspec

from stream_bandit.experiments.definition import Experiment


class Mixture(msgspec.Struct, gc=False):
    """The shares add up to 1. Arms are given by their index in the eligible list."""

    holdout_arm: int | None
    holdout: float
    min_shares: dict[int, float]
    floor: float
    policy: float
    # The share of draws that pin an arm to the top slot, for the holdout or for its `min_share`.
    pins: dict[int, float] = {}

    def __post_init__(self) -> None:
        self.pins = self.min_shares.copy()
        if self.holdout_arm is not None:
            self.pins[self.holdout_arm] = self.pins.get(self.holdout_arm, 0.0) + self.holdout


def mixture_of(experiment: Experiment, arms: Sequence[str]) -> Mixture:
    """The share of a holdout or `min_share` arm that is not eligible goes to the policy."""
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
