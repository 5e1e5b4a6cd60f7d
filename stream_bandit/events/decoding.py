"""Reads a topic's messages as impressions and clicks, in the plain shapes or through a user's mapping."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress, repeat
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import msgspec
import numpy as np

from stream_bandit.arrays import Ints
from stream_bandit.errors import InvalidInput
from stream_bandit.events.mapping import EventMapping
from stream_bandit.events.shapes import Click, Impression
from stream_bandit.times import without_leap_second

_Event = TypeVar("_Event", bound=msgspec.Struct)
_Item = TypeVar("_Item")
_CONTEXT = "context."
_BAD_TIME = "RFC3339"
_STAMP_IN_SECOND_60 = re.compile(rb'("timestamp"\s*:\s*")([-0-9Tt :]{16}:60)')


class Decoded(NamedTuple):
    """Each `_at` has places among the messages. A message that is in none of the three is ignored."""

    impressions: list[Impression]
    impressions_at: Ints
    clicks: list[Click]
    clicks_at: Ints
    reasons_at: dict[int, str]


Decode = Callable[[Sequence[bytes | None]], Decoded]
_NOWHERE: Ints = np.empty(0, np.int64)


def make_decoder(impressions: EventMapping | None, clicks: EventMapping | None) -> Decode:
    """For a topic that holds the kinds whose mapping is given. Raises InvalidInput if a mapping cannot work."""
    if impressions and not clicks and impressions.is_plain:
        return partial(_decode_plain_impressions, msgspec.json.Decoder(Impression).decode)
    if clicks and not impressions and clicks.is_plain:
        return partial(_decode_plain_clicks, msgspec.json.Decoder(Click).decode)
    if impressions and clicks and impressions.where == clicks.where:
        raise InvalidInput(
            "wrong setting: impressions and clicks share a topic, so `where` must tell them apart"
        )
    return _MappedDecoder(impressions, clicks).decode


def _decode_plain_impressions(
    decode: Callable[[Any], Impression], messages: Sequence[bytes | None]
) -> Decoded:
    events, places, reasons = _decode_each(decode, messages)
    return Decoded(events, places, [], _NOWHERE, reasons)


def _decode_plain_clicks(decode: Callable[[Any], Click], messages: Sequence[bytes | None]) -> Decoded:
    return Decoded([], _NOWHERE, *_decode_each(decode, messages))


def _decode_each(
    decode: Callable[[Any], _Event], messages: Sequence[bytes | None]
) -> tuple[list[_Event], Ints, dict[int, str]]:
    events, places, reasons = convert_each(decode, messages, np.arange(len(messages)))
    refused = {place: one for place, why in reasons.items() if _BAD_TIME in why and (one := messages[place])}
    if respelled := {
        place: new for place, one in refused.items() if (new := without_leap_seconds(one)) != one
    }:
        return _decode_each(decode, [respelled.get(place, one) for place, one in enumerate(messages)])
    return events, places, reasons


def without_leap_seconds(events: bytes) -> bytes:
    """JSON of events in the plain shapes, with `timestamp`s that msgspec can read: it refuses second 60."""
    return _STAMP_IN_SECOND_60.sub(lambda at: at[1] + without_leap_second(at[2].decode()).encode(), events)


def convert_each(
    convert: Callable[[Any], _Item], inputs: Iterable[Any], places: Ints
) -> tuple[list[_Item], Ints, dict[int, str]]:
    """The results, their places, and the reason for each place that has none."""
    results: list[_Item] = []
    reasons: dict[int, str] = {}
    remaining = iter(inputs)
    while True:
        try:
            # `extend` keeps what came before a failure, so a bad message costs no second pass.
            results.extend(map(convert, remaining))
            break
        except msgspec.ValidationError as error:
            reason = str(error).replace("`$.", "`")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            reason = "not JSON"
        except TypeError:
            reason = "no value"
        reasons[len(results) + len(reasons)] = reason
    if not reasons:
        return results, places, reasons
    failed = list(reasons)
    return (
        results,
        np.delete(places, failed),
        dict(zip(places[failed].tolist(), reasons.values(), strict=True)),
    )


class _MappedDecoder:
    def __init__(self, impressions: EventMapping | None, clicks: EventMapping | None) -> None:
        self._impressions = _Reader("impressions", Impression, impressions)
        self._clicks = _Reader("clicks", Click, clicks)
        paths = [path.split(".") for path in self._impressions.paths + self._clicks.paths]
        self._decode = msgspec.json.Decoder(_shape_of(paths)).decode

    def decode(self, messages: Sequence[bytes | None]) -> Decoded:
        objects, places, reasons = convert_each(self._decode, messages, np.arange(len(messages)))
        is_impression, is_click = self._impressions.matches(objects), self._clicks.matches(objects)
        # Where both match, the kind with more conditions is the one that was meant.
        if self._clicks.conditions > self._impressions.conditions:
            is_impression &= ~is_click
        is_click &= ~is_impression
        return Decoded(
            *self._impressions.read(objects, places, is_impression, reasons),
            *self._clicks.read(objects, places, is_click, reasons),
            reasons,
        )


class _Reader(Generic[_Event]):
    """Picks one kind of event out of decoded objects, a column at a time."""

    def __init__(self, setting: str, shape: type[_Event], mapping: EventMapping | None) -> None:
        self._is_present = mapping is not None
        given = mapping.fields if mapping else {}
        names = shape.__struct_fields__
        for name in given:
            if name not in names and not (name.startswith(_CONTEXT) and "context" in names):
                raise InvalidInput(
                    f"wrong setting: {setting}.fields.{name}: the fields are {', '.join(names)}"
                )
        self._fields = {name: given.get(name, name) for name in names}
        self._timestamp_at = names.index("timestamp")
        self._context = {name.removeprefix(_CONTEXT): str(given[name]) for name in given if name not in names}
        self._where = {path: _as_list(wanted) for path, wanted in (mapping.where if mapping else {}).items()}
        self.conditions = len(self._where)
        fields = [path for paths in self._fields.values() for path in _as_list(paths)]
        self.paths = [*fields, *self._context.values(), *self._where] if mapping else []
        from_tuple = msgspec.defstruct(shape.__name__, [], bases=(shape,), array_like=True)
        self._validate: Callable[[Any], Any] = partial(msgspec.convert, type=from_tuple)

    def matches(self, objects: list[Any]) -> np.ndarray:
        matching = np.full(len(objects), self._is_present)
        for path, wanted in self._where.items():
            matching &= np.fromiter(map(wanted.__contains__, _column(objects, path)), np.bool_, len(objects))
        return matching

    def read(
        self, objects: list[Any], places: Ints, wanted: np.ndarray, reasons: dict[int, str]
    ) -> tuple[list[_Event], Ints]:
        objects = list(compress(objects, wanted.tolist()))
        events, kept, failures = convert_each(self._validate, self._rows(objects), places[wanted])
        if any(_BAD_TIME in why for why in failures.values()):
            events, kept, failures = convert_each(self._validate_leap, self._rows(objects), places[wanted])
        reasons |= {place: re.sub(r"`\$\[(\d+)\]`", self._name_field, why) for place, why in failures.items()}
        return events, kept

    def _validate_leap(self, row: tuple[Any, ...]) -> Any:
        """Slower, so it is only for a batch in which some time was refused."""
        at = self._timestamp_at
        stamp = without_leap_second(row[at]) if type(row[at]) is str else row[at]
        return self._validate((*row[:at], stamp, *row[at + 1 :]))

    def _rows(self, objects: list[Any]) -> Iterable[tuple[Any, ...]]:
        present = set().union(*objects)
        columns: dict[str, Iterable[Any]] = {
            name: _field(objects, paths, present) for name, paths in self._fields.items()
        }
        if self._context:
            values = zip(*(_column(objects, path) for path in self._context.values()), strict=True)
            columns["context"] = [dict(zip(self._context, row, strict=True)) for row in values]
        return zip(*columns.values(), strict=True)

    def _name_field(self, match: re.Match[str]) -> str:
        return f"`{' + '.join(_as_list(list(self._fields.values())[int(match[1])]))}`"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _shape_of(paths: list[list[str]]) -> Any:
    """A type that keeps just these paths, so that the decoder skips all else without building it."""
    fields = {}
    for name in {path[0] for path in paths}:
        below = [path[1:] for path in paths if path[0] == name]
        fields[name] = _shape_of(below) | list[Any] | str | float | bool | None if all(below) else Any
    return TypedDict("Message", fields, total=False)  # type: ignore[operator]


def _column(objects: list[Any], path: str) -> list[Any]:
    first, *below = path.split(".")
    values = [one.get(first) for one in objects]
    for name in below:
        values = [one.get(name) if type(one) is dict else None for one in values]
    return values


def _field(objects: list[Any], paths: str | list[str], present: set[str]) -> Iterable[Any]:
    if isinstance(paths, str):
        return _column(objects, paths) if paths.partition(".")[0] in present else repeat(None, len(objects))
    if len(paths) == 1:
        return _column(objects, paths[0])
    parts = [_compound_parts(_column(objects, path)) for path in paths]
    if any(None in column for column in parts):
        return [None if None in row else ":".join(row) for row in zip(*parts, strict=True)]
    return map(":".join, zip(*parts, strict=True))


def _compound_parts(values: list[Any]) -> list[Any]:
    """Most columns have one type and nothing to escape, which a look at the whole column shows."""
    types = set(map(type, values))
    if types == {int}:
        return list(map(str, values))
    if types == {str} and ":" not in (text := "".join(values)) and "\\" not in text:
        return values
    return list(map(_compound_part, values))


def _compound_part(part: Any) -> str | None:
    """Escaped, so that ("a:b", "c") and ("a", "b:c") stay two ids."""
    if type(part) is str:
        return part.replace("\\", "\\\\").replace(":", "\\:")
    return str(part) if type(part) is int else None
