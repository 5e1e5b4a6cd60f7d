"""Checks on what a request for decisions holds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.decisions.shapes import Context, DecideRequest, describe_mismatch
from stream_bandit.errors import InvalidInput
from stream_bandit.events.features import Features
from stream_bandit.events.shapes import check_integer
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


def as_list(arms: Iterable[str | int]) -> list[Any]:
    # A string would pass for a list of its letters.
    if isinstance(arms, str | bytes) or not isinstance(arms, Iterable):
        raise InvalidInput("arms: expected a list of names")
    return list(map(plain_value, arms))


def check_fields(**fields: object) -> None:
    """Holds a Python caller's arguments to the rules of a request over HTTP, and any integer name to its length."""
    try:
        request = msgspec.convert({"experiment": "any", **fields}, DecideRequest)
    except msgspec.ValidationError as error:
        raise InvalidInput(describe_mismatch(error)) from None
    for index, arm in enumerate(request.arms or ()):
        if type(arm) is int:
            check_integer(f"arms[{index}]", arm, limits.NAME_LENGTH)
    if type(request.placement) is int:
        check_integer("placement", request.placement, limits.NAME_LENGTH)


def plain_value(value: object) -> object:
    """Callers in Python often hold NumPy's scalars."""
    return value.item() if isinstance(value, np.generic) else value


def plain_numbers(numbers: object) -> object:
    """A Python caller's `values` or `predictions`, as JSON would have them."""
    if not isinstance(numbers, Mapping):
        return numbers
    names = (str(name) if type(name) is int else name for name in map(plain_value, numbers))
    return dict(zip(names, map(plain_value, numbers.values()), strict=True))


def checked_placement(placement: object) -> str:
    if type(placement) is not str or len(placement) > limits.NAME_LENGTH:
        check_fields(placement=plain_value(placement))
    return str(placement)


def declared_features(features: Features, context: Context) -> msgspec.Struct:
    try:
        return features.pick(context)
    except msgspec.ValidationError:
        plain = {name: plain_value(context.get(name)) for name in features.names}
    try:
        return features.pick(plain)
    except msgspec.ValidationError as error:
        raise InvalidInput(describe_mismatch(error, "context")) from None


def declared_context(fields: Sequence[str], context: Context) -> Context:
    """The part of a context that may be stored and published."""
    declared: Context = {}
    for field in fields:
        value = context.get(field)
        if type(value) not in (str, int):
            value = plain_value(value)
        if isinstance(value, str):
            declared[field] = value[: limits.NAME_LENGTH]
        elif isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            declared[field] = value
        elif value is not None:
            raise InvalidInput(f"context.{field}: expected a string, a number or a boolean")
    return declared


def check_size(experiment: Experiment, slots: int, count: int, largest_payload: int = 1) -> None:
    if slots > 1 and experiment.sticky:
        raise InvalidInput("slots: a sticky experiment fills one slot")
    total = slots * count
    if total > limits.DECISIONS_PER_REQUEST or total * largest_payload > limits.ANSWER_PAYLOAD_BYTES:
        most = min(limits.DECISIONS_PER_REQUEST, limits.ANSWER_PAYLOAD_BYTES // max(largest_payload, 1))
        raise InvalidInput(f"count: times `slots`, it must be at most {most} for this experiment")
