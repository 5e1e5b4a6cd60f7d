"""What all formats have in common."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from stream_bandit.arrays import Ints
from stream_bandit.events.values import Values


class Parsed(NamedTuple):
    """Messages of one schema. `places` say which they are, and `reasons` why each other place could not be read."""

    values: Values
    places: Ints
    reasons: dict[int, str]


# Takes messages, without any frame, and their places.
Parse = Callable[[list[bytes], Ints], Sequence[Parsed]]


def unreadable(places: Ints, reason: str) -> Parsed:
    return Parsed(Values([]), places[:0], dict.fromkeys(places.tolist(), reason))


def by_prefix(
    messages: list[bytes], places: Ints, prefix_of: Callable[[bytes], bytes]
) -> Iterator[tuple[bytes, list[bytes], Ints]]:
    """Each prefix, the rest of the messages that have it, and their places."""
    # All that sort between two messages with one prefix have it too.
    if (prefix := prefix_of(min(messages))) and prefix == prefix_of(max(messages)):
        size = len(prefix)
        yield prefix, [one[size:] for one in messages], places
        return
    groups: dict[bytes, list[int]] = {}
    for index, prefix in enumerate(map(prefix_of, messages)):
        groups.setdefault(prefix, []).append(index)
    for prefix, indexes in groups.items():
        yield prefix, [messages[index][len(prefix) :] for index in indexes], places[indexes]


class Schema(NamedTuple):
    """As a registry gives it. `references` has all that it needs by name, each after those that it needs in turn."""

    kind: Literal["AVRO", "PROTOBUF", "JSON"]
    text: str
    references: dict[str, str]


class UnusableSchema(ValueError):
    """Its messages become dead letters, with this reason."""


# Finds a schema by its id. Raises UnusableSchema if there is none, and Unavailable if it cannot tell.
Registry = Callable[[int], Schema]
