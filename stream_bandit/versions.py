"""Each stored format carries a version, and a release refuses one that is newer than it knows."""

from collections.abc import Callable
from typing import Any

import msgspec

from stream_bandit.errors import BanditError


class NewerFormat(BanditError):
    pass


class Versioned(msgspec.Struct):
    format: int


def version_of(blob: Any, decode: Callable[..., Any] = msgspec.json.decode) -> int:
    """Reads only the `format` field, since a newer format's other fields may not decode."""
    return int(decode(blob, type=Versioned).format)


def check_version(what: str, found: int, newest: int, word: str = "format") -> None:
    if found > newest:
        raise NewerFormat(
            f"{what} has {word} {found}, and this release reads {newest}: upgrade stream-bandit"
        )
