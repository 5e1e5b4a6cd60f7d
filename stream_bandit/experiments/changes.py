"""The changes that owners make to experiments: what is kept, and what is refused."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from stream_bandit import limits
from stream_bandit.counts.retirement import STAND_INS
from stream_bandit.errors import BanditError, InvalidInput, describe_invalid
from stream_bandit.experiments.definition import Arm, Experiment
from stream_bandit.experiments.fields import Definition

# Switched during an incident, by someone who may never see the file.
_KEPT_UNLESS_MENTIONED = ("excluded", "frozen")


class UnknownExperiment(BanditError, LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(f"experiment: there is no experiment named {quoted(name[: limits.NAME_LENGTH])}")


class IncompatibleChange(InvalidInput):
    """The change would make stored counts mean something else."""


def parse_experiment(fields: object) -> Experiment:
    """Raises InvalidInput, naming each wrong field."""
    experiment = _parse(Experiment, fields)
    for name in filter(experiment.arms_by_name.__contains__, STAND_INS):
        raise InvalidInput(f"arms: the name {name} is reserved for arms that are counted together")
    return experiment


def parse_arm(fields: object) -> Arm:
    return _parse(Arm, fields)


def _parse[Model: Definition](model: type[Model], fields: object) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput(describe_invalid(error)) from None


def with_fields(experiment: Experiment, **fields: Any) -> Experiment:
    """`fields` are written as in an experiments file."""
    return parse_experiment(experiment.model_dump() | fields)


def with_arm(experiment: Experiment, name: str, fields: Mapping[str, Any]) -> Experiment:
    """Changes the given fields of one arm, adding the arm if it is not listed."""
    arms = {arm.name: arm.model_dump() for arm in experiment.arms}
    arms[name] = {**arms.get(name, {}), **fields, "name": name}
    return with_fields(experiment, arms=list(arms.values()))


def without_arm(experiment: Experiment, name: str) -> Experiment:
    return with_fields(experiment, arms=[arm.model_dump() for arm in experiment.arms if arm.name != name])


def switches_in(experiment: Experiment) -> list[tuple[str | None, str]]:
    """The fields that it mentions, of those that are otherwise kept: each as an arm or None, and a field."""
    own = [(None, field) for field in _KEPT_UNLESS_MENTIONED if field in experiment.model_fields_set]
    return [*own, *((arm.name, "paused") for arm in experiment.arms if "paused" in arm.model_fields_set)]


def keep_unmentioned(current: Experiment, wanted: Experiment) -> Experiment:
    """`wanted`, with the pauses, excluded periods and freeze of `current` that it says nothing about."""
    fields = current.model_dump(include=set(_KEPT_UNLESS_MENTIONED) - wanted.model_fields_set)
    paused = {arm.name for arm in current.arms if arm.paused}
    arms = {arm.name: arm.model_dump() for arm in wanted.arms}
    for arm in wanted.arms:
        if arm.name in paused and "paused" not in arm.model_fields_set:
            arms[arm.name]["paused"] = True
    if wanted.auto_arms:
        # Here an unlisted arm is served, so dropping a paused one would resume it.
        arms |= {arm.name: arm.model_dump() for arm in current.arms if arm.paused and arm.name not in arms}
    return with_fields(wanted, **fields, arms=list(arms.values()))


def check_compatible(current: Experiment, wanted: Experiment) -> None:
    """Raises IncompatibleChange if counts made under `current` would be misread under `wanted`."""
    if current.reward != wanted.reward:
        field, change = "reward", f"changing it from {current.reward} to {wanted.reward}"
    elif current.is_paid_by_conversions != wanted.is_paid_by_conversions:
        field, change = "conversions", f"adding or removing it under `reward: {wanted.reward}`"
    elif current.segment_by != wanted.segment_by:
        field, change = "segment_by", f"changing it from {quoted(current.segment_by)}"
    elif current.features != wanted.features:
        field, change = "features", f"changing them from {quoted(current.features)}"
    elif current.is_contextual != wanted.is_contextual:
        field, change = "model", "adding the first or removing the last of `model` and arm `attributes`"
    elif not current.outcomes.items() <= wanted.outcomes.items():
        field, change = "outcomes", "removing an outcome or changing its value"
    else:
        return
    raise IncompatibleChange(
        f"{field}: {change} would make the stored counts mean something else. Give the experiment a new "
        "name, or start it again from no counts with `apply --reset NAME` (over HTTP, `?reset=true`)"
    )


def quoted(value: object) -> str:
    """A name or other value, as it is safe to show in a terminal."""
    text = json.dumps(value, ensure_ascii=False, sort_keys=True)
    return text if text.isprintable() else json.dumps(value, sort_keys=True)
