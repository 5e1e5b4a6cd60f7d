"""Checks on what a request for decisions holds."""

import math
from collections.abc import Sequence

import msgspec

from stream_bandit import limits
from stream_bandit.decisions.mismatch import describe_mismatch
from stream_bandit.decisions.shapes import Context, DecideRequest
from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.changes import quoted
from stream_bandit.experiments.definition import Experiment


class NoUsableArm(InvalidInput):
    def __init__(self, experiment: Experiment, requested: Sequence[str] | None) -> None:
        name = quoted(experiment.name)
        if requested is not None:
            reason = f"none can be served: each is paused, outside its dates or not listed in {name}"
        elif experiment.auto_arms:
            reason = f"{name} has `arms: auto` and no live arm of its own, so list the eligible arms"
        else:
            reason = f"every arm of {name} is paused or outside its dates"
        super().__init__(f"arms: {reason}")


def arm_names(arms: Sequence[object]) -> list[str]:
    """Integers become text. Raises InvalidInput."""
    try:
        checked = msgspec.convert({"experiment": 0, "arms": arms}, DecideRequest).arms
    except msgspec.ValidationError as error:
        raise InvalidInput(describe_mismatch(error)) from None
    return list(map(str, checked or ()))


def declared_context(fields: Sequence[str], context: Context | None) -> Context | None:
    """The part of a context that may be stored and published."""
    declared = {}
    for field in fields:
        if not context or (value := context.get(field)) is None:
            continue
        if isinstance(value, str):
            value = value[: limits.NAME_LENGTH]
        elif not isinstance(value, int) and not (isinstance(value, float) and math.isfinite(value)):
            raise InvalidInput(f"context.{field}: expected a string, a number or a boolean")
        declared[field] = value
    return declared or None


def check_total(decisions: int, largest_payload: int) -> None:
    most = min(limits.DECISIONS_PER_REQUEST, limits.ANSWER_PAYLOAD_BYTES // max(largest_payload, 1))
    if decisions > most:
        raise InvalidInput(f"count: times `slots`, it must be at most {most} for this experiment")
