"""JSON."""

from collections.abc import Collection
from typing import Any, TypedDict

import msgspec

from stream_bandit.arrays import Ints
from stream_bandit.events.formats.base import Parse, Parsed
from stream_bandit.events.values import Objects, Steps, Values, convert_each


def json_parser(paths: Collection[Steps] | None) -> Parse:
    """Keeps only what `paths` can lead to, since skipping is far quicker than building. None keeps all."""
    is_whole = paths is None or any(path[0] == "*" or path[0].isdecimal() for path in paths)
    decode = msgspec.json.Decoder(Any if is_whole else _shape_of(paths or ())).decode

    def parse(messages: list[bytes], places: Ints) -> list[Parsed]:
        objects, places, reasons = convert_each(decode, messages, places)
        return [Parsed((Values if is_whole else Objects)(objects), places, reasons)]

    return parse


def _shape_of(paths: Collection[Steps]) -> Any:
    below: dict[str, list[Steps]] = {}
    for path in paths:
        # Any run of steps may be one key with dots in it.
        for length in range(1, len(path) + 1):
            below.setdefault(".".join(path[:length]), []).append(path[length:])
    fields = {
        name: _shape_of(rests) | list[Any] | str | float | bool | None if all(rests) else Any
        for name, rests in below.items()
    }
    return TypedDict("Message", fields, total=False)  # type: ignore[operator]
