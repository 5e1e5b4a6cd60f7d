"""Events as one list for each field, and the checks that make such a list fit its field."""

import re
from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_bandit.events.shapes import Click, Conversion, Impression
from stream_bandit.events.values import convert_each, opened
from stream_bandit.times import without_leap_second


class ImpressionColumns(NamedTuple):
    impression_id: list[Any]
    experiment: list[Any]
    arm: list[Any]
    timestamp: list[Any]
    context: list[Any]
    propensity: list[Any]
    position: list[Any]
    holdout: list[Any]
    eligible_digest: list[Any]
    placement: list[Any]
    value: list[Any]
    prediction: list[Any]
    repeat: list[Any]
    unit: list[Any]
    unit_hash: list[Any]
    eligible_arms: list[Any]

    @classmethod
    def of(cls, events: Sequence[Impression]) -> Self:
        """Spelt out, since the interpreter reads a named attribute several times as fast as `getattr` does."""
        return cls(
            [one.impression_id for one in events],
            [one.experiment for one in events],
            [one.arm for one in events],
            [one.timestamp for one in events],
            [one.context for one in events],
            [one.propensity for one in events],
            [one.position for one in events],
            [one.holdout for one in events],
            [one.eligible_digest for one in events],
            [one.placement for one in events],
            [one.value for one in events],
            [one.prediction for one in events],
            [one.repeat for one in events],
            [one.unit for one in events],
            [one.unit_hash for one in events],
            [one.eligible_arms for one in events],
        )


class ClickColumns(NamedTuple):
    impression_id: list[Any]
    timestamp: list[Any]
    value: list[Any]
    outcome: list[Any]
    event_id: list[Any]

    @classmethod
    def of(cls, events: Sequence[Click]) -> Self:
        return cls(*(list(map(attrgetter(name), events)) for name in cls._fields))


class ConversionColumns(NamedTuple):
    unit: list[Any]
    unit_hash: list[Any]
    event_id: list[Any]
    value: list[Any]
    outcome: list[Any]
    timestamp: list[Any]
    arms: list[Any]

    @classmethod
    def of(cls, events: Sequence[Conversion]) -> Self:
        return cls(*(list(map(attrgetter(name), events)) for name in cls._fields))


def checked(shape: type, field: str, values: list[Any]) -> tuple[list[Any], dict[int, str]]:
    """The values as the field takes them, with None and a reason for each that it cannot. Quoted numbers are read."""
    column_type = _column_type(shape, field)

    def convert(column: list[Any]) -> list[Any]:
        converted: list[Any] = msgspec.convert((column,), column_type, strict=False).values
        return converted

    try:
        return convert(values), {}
    except msgspec.ValidationError:
        values = [_respelled(field, value) for value in values]
    try:
        return convert(values), {}
    except msgspec.ValidationError:
        good, places, reasons = convert_each(
            lambda value: convert([value])[0], values, np.arange(len(values))
        )
    by_place = dict(zip(places.tolist(), good, strict=True))
    reasons = {
        place: re.sub(r" - at `.*", "", reason).replace(" | null`", "`") for place, reason in reasons.items()
    }
    return list(map(by_place.get, range(len(values)))), reasons


@cache
def _column_type(shape: type, field: str) -> Any:
    """A struct, since msgspec works out any other type afresh for each call."""
    kind: Any = next(one.type for one in msgspec.structs.fields(shape) if one.name == field)
    return msgspec.defstruct("Column", [("values", list[kind | None])], array_like=True)


def _respelled(field: str, value: Any) -> Any:
    """Other formats' ways to write a value, and empty text for one that is not set."""
    if type(value) is not str:
        return as_text(value)
    respell = {"timestamp": without_leap_second, "context": opened}.get(field, str)
    return respell(value) if value else None


def as_text(value: Any) -> Any:
    """Bytes in hex. Any other value stays."""
    return value.hex() if type(value) is bytes else value
