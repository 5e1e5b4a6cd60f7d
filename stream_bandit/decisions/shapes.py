"""A request for decisions, and a decision."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_bandit import limits
from stream_bandit.events.shapes import Id, Name, Placement, Prediction, Value

Arms = Annotated[list[Name], Meta(min_length=1, max_length=limits.ARMS)]
Context = dict[str, Any]
_Key = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]


class DecideRequest(Struct, gc=False, forbid_unknown_fields=True):
    """Null means absent. Unknown fields are refused: a misspelt `arms` would serve ads that are not eligible."""

    experiment: Name
    arms: Arms | None = None
    context: Annotated[Context, Meta(max_length=limits.CONTEXT_FIELDS)] | None = None
    unit: Id | None = None
    slots: Annotated[int, Meta(ge=1, le=limits.POSITIONS)] | None = None
    count: Annotated[int, Meta(ge=1, le=limits.DECISIONS_PER_REQUEST)] | None = None
    placement: Placement | None = None
    values: Annotated[dict[_Key, Value], Meta(max_length=limits.ARMS)] | None = None
    predictions: Annotated[dict[_Key, Prediction], Meta(max_length=limits.ARMS)] | None = None


class Decision(Struct, gc=False, omit_defaults=True):
    """One ad to show. As it is, it is also the impression to send once the ad is shown."""

    impression_id: str
    experiment: str
    arm: str
    propensity: Annotated[float | None, Meta(description="The chance of this arm in this position.")]
    position: int
    payload: Any
    holdout: bool
    eligible_digest: Annotated[
        str | None, Meta(description="Opaque. It lets learning compare arms fairly.")
    ] = None
    context: Annotated[Context | None, Meta(description="The declared fields only.")] = None
    repeat: Annotated[bool, Meta(description="A sticky unit's earlier arm; it has no propensity.")] = False
    placement: str | None = None
    value: Annotated[
        float | None, Meta(description="What a click on this arm is worth, if it has a value.")
    ] = None
    prediction: Annotated[float | None, Meta(description="The request's prediction for this arm.")] = None
    rate: Annotated[float | None, Meta(description="This arm's estimated click rate, here.")] = None
    unit_hash: Annotated[str | None, Meta(description="A keyed hash of the request's `unit`.")] = None
    eligible_arms: Annotated[
        list[str] | None, Meta(description="With `log_eligible`, the arms that could have been chosen.")
    ] = None
    impression_url: Annotated[
        str | None, Meta(description="With `link_keys`, a pixel that records the impression.")
    ] = None
    click_url: Annotated[
        str | None, Meta(description="With `link_keys`, records the click and leads to the arm's `url`.")
    ] = None


class Decisions(Struct, gc=False):
    decisions: list[Decision]


def describe_mismatch(error: Exception, root: str = "") -> str:
    """msgspec's message with the field in front, as in `arms[2]: expected ...`."""
    message, _, path = str(error).replace(" - at `key` in `$", " as a name - at `$").partition(" - at `$")
    field = root + path.removesuffix("`")
    if named := re.fullmatch(r"Object \w+ (required|unknown) field `(.*)`", message, re.DOTALL):
        field = f"{field}.{named[2][: limits.NAME_LENGTH]}"
        message = "is required" if named[1] == "required" else "unknown field"
    return f"{field.lstrip('.') or 'body'}: {message[0].lower()}{message[1:]}"
