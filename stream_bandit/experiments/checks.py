"""The rules that an experiment's fields must keep among themselves."""

from collections import Counter
from typing import TYPE_CHECKING

from pydantic_core import to_json

from stream_bandit import limits
from stream_bandit.experiments.fields import FIRST_FLOOR
from stream_bandit.times import format_duration

if TYPE_CHECKING:
    from stream_bandit.experiments.definition import Experiment


def check_experiment(experiment: Experiment) -> None:
    """Raises ValueError, naming the field."""
    _check_fields(experiment)
    _check_shares(experiment)
    if experiment.is_contextual:
        _check_contextual(experiment)


def _check_fields(experiment: Experiment) -> None:
    if not experiment.arms and not experiment.auto_arms:
        raise ValueError("arms: list at least one arm, or use `arms: auto`")
    for name, times in Counter(arm.name for arm in experiment.arms).items():
        if times > 1:
            raise ValueError(f"arms: {name!r} is listed {times} times")
    if len(to_json([arm.payload for arm in experiment.arms])) > limits.ALL_PAYLOADS_BYTES:
        raise ValueError(f"arms: the payloads must total at most {limits.ALL_PAYLOADS_BYTES} bytes")
    for field, longest in (("window", limits.WINDOW), ("sticky", limits.STICKY)):
        if (duration := getattr(experiment, field)) is not None and not 0 < duration <= longest:
            raise ValueError(f"{field}: must be above 0 and at most {format_duration(longest)}")
    if len(set(experiment.segment_by)) < len(experiment.segment_by):
        raise ValueError("segment_by: a field is listed twice")
    if bool(experiment.outcomes) != (experiment.reward == "outcome"):
        raise ValueError("outcomes: `reward: outcome` needs them, and other rewards take none")


def _check_shares(experiment: Experiment) -> None:
    if (
        experiment.holdout
        and not experiment.auto_arms
        and experiment.holdout.arm not in experiment.arms_by_name
    ):
        raise ValueError(f"holdout.arm: {experiment.holdout.arm!r} is not one of the arms")
    shares = {
        "min_share": sum(arm.min_share for arm in experiment.arms),
        "holdout.share": experiment.holdout.share if experiment.holdout else 0.0,
        # A floor as small as the default gives way, so that a fixed 50/50 split needs no `floor: 0`.
        "floor": experiment.floor if experiment.floor and experiment.floor > FIRST_FLOOR else 0.0,
    }
    if (total := sum(shares.values())) > 1 + 1e-9:
        fields = ", ".join(field for field, share in shares.items() if share)
        raise ValueError(f"{fields}: the shares add up to {total:.6g}, which is more than 1")


def _check_contextual(experiment: Experiment) -> None:
    kind = "an experiment with `features`, `model` or arm `attributes`"
    if experiment.segment_by:
        raise ValueError(f"segment_by: {kind} has no segments; declare a categorical feature instead")
    if experiment.policy != "thompson":
        raise ValueError(f"policy: {kind} uses thompson")
    if experiment.prior:
        raise ValueError(f"prior: {kind} does not take it")
    if len(experiment.arms) > limits.CONTEXTUAL_ARMS:
        raise ValueError(f"arms: {kind} may list at most {limits.CONTEXTUAL_ARMS}")
