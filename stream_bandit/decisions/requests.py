"""Checks on what a request for decisions holds."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.decisions.identity import eligible_digest
from stream_bandit.decisions.mismatch import describe_mismatch
from stream_bandit.decisions.mixture import Mixture, mixture_of
from stream_bandit.decisions.shapes import Context, DecideRequest
from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.changes import quoted
from stream_bandit.experiments.definition import Experiment

# A request's `arms`, not yet checked, in a form that can be a key.
Requested = tuple[Any, ...] | None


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


class Eligible(NamedTuple):
    """The arms that a request can be given, how traffic is split among them, and the request's digest."""

    arms: Sequence[str]
    mixture: Mixture
    digest: str | None


def as_requested(arms: Sequence[str | int] | None) -> Requested:
    if type(arms) is list:
        return tuple(arms)
    if arms is None:
        return None
    # A string would pass for a list of its letters.
    if isinstance(arms, str | bytes) or not isinstance(arms, Iterable):
        raise not_names()
    return tuple(arms)


def not_names() -> InvalidInput:
    return InvalidInput("arms: expected a list of names")


def eligible_among(experiment: Experiment, requested: Requested, now: int) -> Eligible:
    """Raises InvalidInput if the list is malformed or none of it can be served."""
    try:
        checked = msgspec.convert({"experiment": experiment.name, "arms": requested}, DecideRequest).arms
    except msgspec.ValidationError as error:
        raise InvalidInput(describe_mismatch(error)) from None
    names = None if checked is None else list(map(str, checked))
    arms = experiment.live_arms(now) if names is None else experiment.usable_arms(names, now)
    if not arms:
        raise NoUsableArm(experiment, names)
    return Eligible(arms, mixture_of(experiment, arms), None if names is None else eligible_digest(names))


def plain_value(value: object) -> object:
    """Callers in Python often hold NumPy's scalars."""
    return value.item() if isinstance(value, np.generic) else value


def declared_context(fields: Sequence[str], context: Context | None) -> Context | None:
    """The part of a context that may be stored and published."""
    declared = {}
    for field in fields:
        if not context or (value := plain_value(context.get(field))) is None:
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
