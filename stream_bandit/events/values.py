"""One value from each of many messages, and the paths that lead into them. Work is done a column at a time."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from stream_bandit.arrays import Ints

Steps = tuple[str, ...]
NOT_JSON = "not JSON"


class Values:
    """Plain Python values. A format that has a quicker way into its own overrides `_child`, `items` and `take`."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self._children: dict[str, Values | None] = {}

    def __len__(self) -> int:
        return len(self._items)

    @property
    def items(self) -> list[Any]:
        return self._items

    def take(self, indexes: Ints) -> Values:
        return Values(pick(self._items, indexes))

    def at(self, steps: Steps) -> list[Any] | None:
        """What the path leads to in each, with None for a dead end; None if it is one in all."""
        if not steps:
            return self.items
        first, *rest = steps
        if first not in self._children:
            self._children[first] = self._child(first)
        found = child.at(tuple(rest)) if (child := self._children[first]) is not None else None
        # A key may itself hold dots.
        if (
            rest
            and (found is None or None in found)
            and (dotted := self.at((f"{first}.{rest[0]}", *rest[1:])))
        ):
            return [
                other if one is None else one
                for one, other in zip(found or repeat(None), dotted, strict=False)
            ]
        return found

    def _child(self, step: str) -> Values | None:
        try:
            found = list(map(dict.get, self.items, repeat(step)))
        except TypeError:
            found = [_step_into(one, step) for one in self._opened]
        return None if is_all_none(found) else Values(found)

    @cached_property
    def _opened(self) -> list[Any]:
        return list(map(opened, self.items))


class Objects(Values):
    """Whole messages as dicts. Most names that a mapping tries are in none of them, which one pass shows."""

    def take(self, indexes: Ints) -> Values:
        return Objects(pick(self._items, indexes))

    def _child(self, step: str) -> Values | None:
        return super()._child(step) if step in self._names else None

    @cached_property
    def _names(self) -> set[str]:
        return set().union(*self._items)


def opened(value: Any) -> Any:
    """What a string holds, if that is a JSON object or list."""
    if type(value) is str and value.lstrip()[:1] in ("{", "["):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _step_into(value: Any, step: str) -> Any:
    if type(value) is dict:
        return value.get(step)
    if type(value) is list and step.isdecimal() and int(step) < len(value):
        return value[int(step)]
    return None


def is_all_none(values: list[Any]) -> bool:
    return not values or (values[0] is None and values.count(None) == len(values))


def pick[Item](values: Sequence[Item], indexes: Ints) -> list[Item]:
    return list(map(values.__getitem__, indexes.tolist()))


def convert_each[Item](
    convert: Callable[[Any], Item], inputs: Iterable[Any], places: Ints
) -> tuple[list[Item], Ints, dict[int, str]]:
    """The results, their places, and the reason for each place that has none. `convert` raises ValueError."""
    results: list[Item] = []
    reasons: dict[int, str] = {}
    remaining = iter(inputs)
    while True:
        try:
            # `extend` keeps what came before a failure, so a bad message costs no second pass.
            results.extend(map(convert, remaining))
            break
        except msgspec.ValidationError as error:
            reason = str(error).replace("`$.", "`")
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError:
            reason = NOT_JSON
        except ValueError as error:
            reason = str(error)
        reasons[len(results) + len(reasons)] = reason
    if not reasons:
        return results, places, reasons
    failed = list(reasons)
    return (
        results,
        np.delete(places, failed),
        dict(zip(places[failed].tolist(), reasons.values(), strict=True)),
    )
