"""The small parts of which definitions are made."""

from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stream_bandit import limits
from stream_bandit.times import DAY, Duration, Time

# The default floor starts here, and shrinks as traffic grows.
FIRST_FLOOR = 0.01
URL_LENGTH = 4096


def _integer_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _check_url(url: str) -> str:
    """It is kept as typed. Browsers read a backslash as a slash, which could lead them to another host."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_whole and url.isprintable() and not {" ", "\\"} & set(url):
            return url
    raise ValueError("expected an address that starts with http:// or https://, with no spaces")


Url = Annotated[str, Field(max_length=URL_LENGTH), AfterValidator(_check_url)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH), BeforeValidator(_integer_as_text)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_refuse_boolean)]


class Definition(BaseModel):
    """Immutable. Build a changed one with `model_validate`: `model_copy` would keep cached properties."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Prior(Definition):
    alpha: float = Field(gt=0)
    beta: float = Field(gt=0)


class Holdout(Definition):
    arm: Name
    share: Share


class ConversionRule(Definition):
    window: Duration = Field(7 * DAY, gt=0, le=limits.WINDOW, description="How long after a click.")


class Period(Definition):
    start: Time
    end: Time

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.end <= self.start:
            raise ValueError("end: must be after start")
        return self
