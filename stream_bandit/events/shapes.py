"""Impressions, clicks and conversions, as producers write them. Unknown fields are ignored, and null means absent."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_bandit import limits
from stream_bandit.errors import InvalidInput

Id = Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)] | int
Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)] | int
Placement = Annotated[str, Meta(max_length=limits.NAME_LENGTH)] | int
Value = Annotated[float, Meta(ge=0, le=limits.REWARD_VALUE)]
Prediction = Annotated[float, Meta(ge=0, le=1)]
EventValue = Annotated[float, Meta(ge=-limits.REWARD_VALUE, le=limits.REWARD_VALUE)]
# An empty one is absent.
Unit = Annotated[str, Meta(max_length=limits.ID_LENGTH)] | int
UnitHash = Annotated[str, Meta(min_length=16, max_length=16)]
_ARMS_PER_CONVERSION = 1_000
# RFC 3339, or epoch seconds, milliseconds, microseconds or nanoseconds.
Timestamp = datetime | Annotated[float, Meta(ge=0, le=1e20)]


class Impression(Struct, gc=False, omit_defaults=True):
    impression_id: Id
    experiment: Name
    arm: Name
    timestamp: Timestamp | None = None
    context: dict[str, Any] | None = None
    propensity: Annotated[float, Meta(ge=0, le=1)] | None = None
    position: Annotated[int, Meta(ge=0, le=limits.POSITIONS)] | None = None
    holdout: bool | None = None
    eligible_digest: Annotated[str, Meta(max_length=32)] | None = None
    placement: Placement | None = None
    value: Value | None = None
    prediction: Prediction | None = None
    repeat: bool | None = False
    unit: Unit | None = None
    # A pattern would slow consumers.
    unit_hash: UnitHash | None = None
    eligible_arms: Annotated[list[Name], Meta(max_length=limits.ARMS)] | None = None


class Click(Struct, gc=False, omit_defaults=True):
    impression_id: Id
    timestamp: Timestamp | None = None
    value: EventValue | None = None
    outcome: Name | None = None
    event_id: Id | None = None


class Conversion(Struct, gc=False, omit_defaults=True):
    """It needs `unit`, or else the `unit_hash` of one of that unit's decisions."""

    unit: Unit | None = None
    unit_hash: Annotated[UnitHash, Meta(pattern="^(?!0{16})[0-9a-f]{16}$")] | None = None
    event_id: Id | None = None
    value: EventValue | None = None
    outcome: Name | None = None
    timestamp: Timestamp | None = None
    arms: Annotated[list[Name], Meta(max_length=_ARMS_PER_CONVERSION)] | None = None

    def __post_init__(self) -> None:
        if self.unit in (None, "") and self.unit_hash is None:
            raise ValueError("Object missing required field `unit`")


Event = Impression | Click | Conversion

# How the events of pixels and clicks begin. They have the plain shapes, even on a topic that is mapped to another.
LINK_MARK = b'{"stream_bandit":"link",'


_LENGTHS: dict[type, dict[str, int]] = {
    Impression: dict.fromkeys(("impression_id", "unit"), limits.ID_LENGTH)
    | dict.fromkeys(("experiment", "arm", "placement"), limits.NAME_LENGTH),
    Click: {"impression_id": limits.ID_LENGTH, "event_id": limits.ID_LENGTH, "outcome": limits.NAME_LENGTH},
    Conversion: {"unit": limits.ID_LENGTH, "event_id": limits.ID_LENGTH, "outcome": limits.NAME_LENGTH},
}


def check_integers(event: Event, prefix: str = "") -> None:
    """Raises InvalidInput, naming the field after `prefix`. It is not a `__post_init__`, which would slow consumers."""
    for field, length in _LENGTHS[type(event)].items():
        if type(value := getattr(event, field)) is int:
            check_integer(prefix + field, value, length)


def check_integer(field: str, value: int, length: int) -> None:
    """An integer stands for its text, and has the same limit. msgspec cannot bound one beyond 64 bits."""
    if value.bit_length() > length and not -(10 ** (length - 1)) < value < 10**length:
        raise InvalidInput(f"{field}: expected `int` of length <= {length}")
