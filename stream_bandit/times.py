"""Times and durations. Inside the package both are integer milliseconds; times count from 1970, in UTC."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|[dhms])\s*")
_LEAP_SECOND = re.compile(r"(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d):60(.*)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1_000_000


def parse_duration(text: object) -> int:
    """Reads `30m`, `1h30m` or `250ms`. A bare number is refused, since its unit would be a guess."""
    if not isinstance(text, str) or not text.strip() or _PART.sub("", text.strip()):
        raise ValueError("expected a duration with a unit, such as 500ms, 30s, 30m, 6h or 7d")
    return round(sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text)))


def format_duration(duration: int) -> str:
    unit = next(unit for unit, length in _UNITS.items() if duration % length == 0)
    return f"{duration // _UNITS[unit]}{unit}"


def from_datetime(moment: datetime) -> int:
    """A time without a zone is taken as UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(milliseconds=1)


def without_leap_second(text: str) -> str:
    """Respells an RFC 3339 time in second 60 as the next minute's first second, as epoch time counts it."""
    if match := _LEAP_SECOND.fullmatch(text):
        with suppress(ValueError, OverflowError):
            return (datetime.fromisoformat(match[1]) + timedelta(minutes=1)).isoformat() + match[2]
    return text


def parse_time(text: object) -> int:
    """Reads an RFC 3339 time or a date, as text or as YAML's own date types."""
    try:
        return from_datetime(datetime.fromisoformat(without_leap_second(str(text).upper())))
    except ValueError:
        raise ValueError("expected a time such as 2027-01-31T09:00:00Z, or a date") from None


def format_time(moment: int) -> str:
    precision = "milliseconds" if moment % SECOND else "seconds"
    return (_EPOCH + timedelta(milliseconds=moment)).isoformat(timespec=precision).replace("+00:00", "Z")


Duration = Annotated[
    int,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "examples": ["30m"]}),
]
Time = Annotated[
    int,
    BeforeValidator(parse_time),
    PlainSerializer(format_time),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
