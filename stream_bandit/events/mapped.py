"""Applies one mapping to messages that are already parsed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Bools, Ints
from stream_bandit.errors import InvalidInput
from stream_bandit.events.columns import as_text, checked
from stream_bandit.events.mapping import CONTEXT, EACH, HEADERS, INDEX, KEY, SHAPES, Fixed, Kind, TopicMapping
from stream_bandit.events.values import Steps, Values, is_all_none, opened, pick

# Whether a wrong value in this field of this kind of event matters, to this experiment if one is known.
Uses = Callable[[Kind, str, str | None], bool]
# Takes a mapped path or a condition as users wrote it, the path alone, how many had it, and how many were tried.
Tell = Callable[[str, str, int, int], None]


class Message(Protocol):
    """A Kafka record."""

    def key(self) -> Any: ...
    def headers(self) -> Any: ...


class Scope:
    """Some messages, or else each item of a list in them. `places` index the chunk's `records`."""

    def __init__(
        self, values: Values, places: Ints, records: Sequence[Message], lengths: Ints | None = None
    ) -> None:
        self._values, self._message_places, self._records = values, places, records
        self.places, self.items, self._owners = places, np.zeros(len(places), np.int64), None
        if lengths is not None:
            self._owners = np.arange(len(places)).repeat(lengths)
            self.places = places[self._owners]
            self.items = np.arange(len(self._owners)) - (lengths.cumsum() - lengths)[self._owners]

    def where(self, wanted: Bools) -> Scope:
        if wanted.all():
            return self
        return Scope(self._values.take(wanted.nonzero()[0]), self.places[wanted], self._records)

    def of_items(self, lengths: Ints) -> Scope:
        return Scope(self._values, self.places, self._records, lengths)

    def column(self, source: str | Fixed) -> list[Any]:
        if isinstance(source, Fixed):
            return [source.value] * len(self.places)
        if source == INDEX:
            return list(self.items.tolist())
        steps = steps_of(source)
        if EACH in steps and self._owners is not None:
            lists = self.lists_at(steps[: steps.index(EACH)])
            pairs = zip(pick(lists, self._owners), self.items.tolist(), strict=True)
            found = Values([one[item] if one and item < len(one) else None for one, item in pairs]).at(
                steps[steps.index(EACH) + 1 :]
            )
        elif (found := self._of_messages(steps)) and self._owners is not None:
            found = pick(found, self._owners)
        return found or [None] * len(self.places)

    def lists_at(self, steps: Steps) -> list[list[Any] | None]:
        """For each message; None where there is no list."""
        found = map(opened, self._of_messages(steps) or [None] * len(self._values))
        return [one if type(one) is list else None for one in found]

    def _of_messages(self, steps: Steps) -> list[Any] | None:
        if steps[:1] in ((KEY,), (HEADERS,)):
            return (self._keys if steps[0] == KEY else self._headers).at(steps[1:])
        return self._values.at(steps)

    @cached_property
    def _keys(self) -> Values:
        return Values([text_of(record.key()) for record in pick(self._records, self._message_places)])

    @cached_property
    def _headers(self) -> Values:
        each = (record.headers() or () for record in pick(self._records, self._message_places))
        return Values([{name: text_of(value) for name, value in headers} for headers in each])


class MappedEvents(NamedTuple):
    """Events as a list for each field, and the reason for each index among them that cannot be used."""

    columns: list[list[Any]]
    reasons: dict[int, str]


class Mapper:
    def __init__(self, given: TopicMapping) -> None:
        """Raises InvalidInput."""
        self.kind, self.setting, mapping, _ = given
        self._shape = SHAPES[self.kind]
        self._required = [field.name for field in msgspec.structs.fields(self._shape) if field.required]
        names = self._shape.__struct_fields__
        for name in mapping.fields:
            if name not in names and not (name.startswith(CONTEXT) and "context" in names):
                raise InvalidInput(
                    f"wrong setting: {self.setting}.fields.{name}: the fields are {', '.join(names)}"
                )
        self._given = {name: _as_list(sources) for name, sources in mapping.fields.items()}
        self._sources: dict[str, list[str | Fixed]] = {name: [name] for name in names}
        if any(name.startswith(CONTEXT) for name in self._given):
            self._sources["context"] = [Fixed(value=None)]
        self._sources |= self._given
        # A whole number in a header, or in quotes, is text.
        self._where = {
            path: [*(values := _as_list(wanted)), *(str(one) for one in values if type(one) is int)]
            for path, wanted in mapping.where.items()
        }
        self._conditions = {
            path: f"{self.setting}.where.{path}: {_as_yaml(wanted)}" for path, wanted in mapping.where.items()
        }
        written = [one for sources in self._sources.values() for one in sources if isinstance(one, str)]
        every = [steps_of(path) for path in (*written, *self._where)]
        self.paths = [steps for steps in every if steps[0] not in (INDEX, KEY, HEADERS)]
        # The list whose items are each an event, if there is one.
        self.list_path = next((steps[: steps.index(EACH)] for steps in every if EACH in steps), None)
        if self.list_path is None and (INDEX,) in every:
            raise InvalidInput(
                f"wrong setting: {self.setting}: `{INDEX}` needs a path with `{EACH}`, as in items.{EACH}.id"
            )
        if self.list_path is not None and "position" in names and "position" not in self._given:
            self._sources["position"] = [INDEX]

    @property
    def precedence(self) -> int:
        """Where two mappings match, the one with more conditions is the one that was meant."""
        return len(self._where)

    def matches(self, scope: Scope, of_items: bool, tell: Tell) -> Bools:
        """By the conditions on whole messages, or else by those on items."""
        matching = np.ones(len(scope.places), np.bool_)
        for path, wanted in self._where.items():
            if (EACH in steps_of(path) or path == INDEX) == of_items:
                holds = np.frombuffer(bytes(map(wanted.__contains__, scope.column(path))), np.bool_)
                tell(self._conditions[path], path, int(np.count_nonzero(holds)), len(holds))
                matching &= holds
        return matching

    def read(self, scope: Scope, wanted: Bools | None, uses: Uses, tell: Tell) -> MappedEvents:
        columns: dict[str, list[Any]] = {}
        reasons: dict[int, str] = {}
        for name, sources in self._sources.items():
            parts = [scope.column(source) for source in sources]
            if wanted is not None:
                parts = [list(compress(part, wanted)) for part in parts]
            lacking = [len(part) if is_all_none(part) else part.count(None) for part in parts]
            for source, part, absent in zip(sources, parts, lacking, strict=True):
                if name in self._given and isinstance(source, str):
                    tell(f"{self.setting}.fields.{name}: {source}", source, len(part) - absent, len(part))
                if absent and name in self._required:
                    reasons = {
                        at: f"`{source}` is missing" for at, one in enumerate(part) if one is None
                    } | reasons
            columns[name] = parts[0] if len(parts) == 1 else _compound(parts)
            if not name.startswith(CONTEXT) and min(lacking) < len(parts[0]):
                reasons = self._check(name, columns, uses) | reasons
        if context := {
            name.removeprefix(CONTEXT): columns.pop(name) for name in self._given if name.startswith(CONTEXT)
        }:
            columns["context"] = [
                dict(zip(context, row, strict=True)) for row in zip(*context.values(), strict=True)
            ]
        if self.kind == "conversions":
            reasons = self._without_unit(columns) | reasons
        return MappedEvents(list(columns.values()), reasons)

    def _without_unit(self, columns: dict[str, list[Any]]) -> dict[int, str]:
        path = " + ".join(map(str, self._sources["unit_hash" if "unit_hash" in self._given else "unit"]))
        pairs = enumerate(zip(columns["unit"], columns["unit_hash"], strict=True))
        return {
            at: f"`{path}` is missing" for at, (unit, hashed) in pairs if unit in (None, "") and not hashed
        }

    def _check(self, name: str, columns: dict[str, list[Any]], uses: Uses) -> dict[int, str]:
        """Converts a column in place. Returns the reasons for its wrong values, where they matter."""
        values, path = columns[name], " + ".join(map(str, self._sources[name]))
        if name == "position" and self._sources[name] == [INDEX]:
            values = [min(index, limits.POSITIONS) for index in values]
        elif name == "timestamp":
            # Protobuf has 0 for a number that is not set.
            values = [one or None for one in values] if not all(values) else values
        elif name == "arms":
            values = list(map(_as_arms, values))
        converted, wrong = checked(self._shape, name, values)
        columns[name] = converted
        if name in self._required and not all(converted):
            wrong = {
                at: "Expected a value that is not empty" for at, one in enumerate(converted) if one is None
            } | wrong
        experiments = columns.get("experiment")
        return {
            at: f"{reason} - at `{path}`"
            for at, reason in wrong.items()
            if name in self._required or uses(self.kind, name, str(experiments[at]) if experiments else None)
        }


def steps_of(path: str) -> Steps:
    return tuple(path.split("."))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_arms(value: Any) -> list[Any] | None:
    """One name stands for a list of it. Protobuf has an empty list, or empty text, for one that is not set."""
    return None if (found := opened(value)) in (None, "", []) else _as_list(found)


def _as_yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def text_of(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if type(value) is bytes else value


def _compound(parts: list[list[Any]]) -> list[Any]:
    texts = [_compound_parts(part) for part in parts]
    try:
        return list(map(":".join, zip(*texts, strict=True)))
    except TypeError:
        # A part that is not text makes the id that very value, which its check then names.
        rows = ((row, [one for one in row if type(one) is not str]) for row in zip(*texts, strict=True))
        return [odd[0] if odd else ":".join(row) for row, odd in rows]


def _compound_parts(values: list[Any]) -> list[Any]:
    """Most columns have one type and nothing to escape, which a look at the whole column shows."""
    try:
        if ":" not in (text := "".join(values)) and "\\" not in text:
            return values
    except TypeError:
        if set(map(type, values)) == {int}:
            distinct = {number: str(number) for number in set(values)}
            return list(map(distinct.__getitem__, values))
    return [_compound_part(as_text(part)) for part in values]


def _compound_part(part: Any) -> Any:
    """Escaped, so that ("a:b", "c") and ("a", "b:c") stay two ids."""
    if type(part) is str:
        return part.replace("\\", "\\\\").replace(":", "\\:")
    is_whole = type(part) is int or (type(part) is float and part.is_integer())
    return str(int(part)) if is_whole else part
