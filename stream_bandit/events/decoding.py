"""Reads a topic's messages as events, in the plain shapes or through a user's mappings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Bools, Ints
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.events.columns import ClickColumns, ConversionColumns, ImpressionColumns
from stream_bandit.events.formats.base import Parsed, Registry
from stream_bandit.events.formats.choice import Formats
from stream_bandit.events.mapped import Mapper, Message, Scope, Uses
from stream_bandit.events.mapping import SHAPES, Kind, TopicMapping
from stream_bandit.events.shapes import LINK_MARK
from stream_bandit.events.values import Steps, convert_each, pick

_COLUMNS: dict[Kind, Any] = {
    "impressions": ImpressionColumns,
    "clicks": ClickColumns,
    "conversions": ConversionColumns,
}
_DECODE_PLAIN = {kind: msgspec.json.Decoder(shape, strict=False).decode for kind, shape in SHAPES.items()}


class Decoded(NamedTuple):
    """A message makes one row, or one for each item of a mapped list. Each `_at` has rows' numbers, and a row that is
    in none of them is ignored."""

    impressions: ImpressionColumns
    impressions_at: Ints
    clicks: ClickColumns
    clicks_at: Ints
    conversions: ConversionColumns
    conversions_at: Ints
    reasons_at: dict[int, str]
    # How many rows each message makes.
    sizes: Ints


@dataclass
class Matches:
    """How often a mapped path or a condition was met, of the times that it was tried."""

    path: str
    found: int = 0
    tried: int = 0
    # Since it was last met. A condition is not missed by a message that another mapping takes.
    missed: int = 0


class _Part(NamedTuple):
    """Events, by their messages' places and their rows within those."""

    columns: Sequence[list[Any]]
    places: Ints
    items: Ints


class Decoder:
    """For one topic."""

    def __init__(self, mappings: Sequence[TopicMapping], registry: Registry | None = None) -> None:
        """Raises InvalidInput if the mappings cannot work."""
        self.matches: dict[str, Matches] = {}
        self._mappers = sorted(map(Mapper, mappings), key=lambda mapper: -mapper.precedence)
        lists = {mapper.setting: mapper.list_path for mapper in self._mappers}
        for one, other in combinations(mappings, 2):
            if one.mapping.where == other.mapping.where and not _differ(
                lists[one.setting], lists[other.setting]
            ):
                raise InvalidInput(
                    f"wrong setting: {one.setting} and {other.setting} share a topic, so `where` must tell them apart"
                )
        self._formats = formats_of(
            mappings, registry, [path for mapper in self._mappers for path in mapper.paths]
        )
        self._plain_kind = mappings[0].kind if len(mappings) == 1 and mappings[0].mapping.is_plain else None
        self._link_kind = mappings[0].from_links

    def decode(
        self, messages: Sequence[bytes | None], records: Sequence[Message] = (), uses: Uses = lambda *_: True
    ) -> Decoded:
        """`records` have the messages' keys and headers. Raises Unavailable if the registry does not answer."""
        chunk = _Chunk(len(messages))
        try:
            self._read(messages, np.arange(len(messages)), records, uses, chunk)
        except BanditError:
            raise
        except Exception:
            # A library has met something that it cannot take. That must cost only its own message.
            chunk = _Chunk(len(messages))
            for place, message in enumerate(messages):
                try:
                    self._read([message], np.array([place]), records, uses, _Chunk(len(messages)))
                except BanditError:
                    raise
                except Exception as error:
                    chunk.reasons[place, 0] = f"cannot be read: {type(error).__name__}"
            places = np.delete(np.arange(len(messages)), [place for place, _ in chunk.reasons])
            self._read(pick(messages, places), places, records, uses, chunk)
        return chunk.decoded()

    def _read(
        self,
        messages: Sequence[bytes | None],
        places: Ints,
        records: Sequence[Message],
        uses: Uses,
        chunk: _Chunk,
    ) -> None:
        # Most messages of a topic without a mapping are just as the manual has them, and need only one call.
        if self._plain_kind and messages and (messages[0] or b"")[:1] != b"\0":
            unread = places.searchsorted(chunk.add_plain(self._plain_kind, messages, places)[1])
            messages, places = pick(messages, unread), places[unread]
        elif self._link_kind and (
            marked := [at for at, one in enumerate(messages) if one and one.startswith(LINK_MARK)]
        ):
            read = chunk.add_plain(self._link_kind, pick(messages, np.array(marked)), places[marked])[0]
            unread = np.isin(places, read, invert=True).nonzero()[0]
            messages, places = pick(messages, unread), places[unread]
        for parsed in self._formats.parse(messages, places):
            chunk.reasons |= {(place, 0): reason for place, reason in parsed.reasons.items()}
            if len(parsed.places):
                self._map(parsed, records, uses, chunk)

    def _map(self, parsed: Parsed, records: Sequence[Message], uses: Uses, chunk: _Chunk) -> None:
        everything = Scope(parsed.values, parsed.places, records)
        conditions: list[tuple[str, str, int, int]] = []

        def tell_condition(*counts: Any) -> None:
            conditions.append(counts)

        # A message goes to the first mapping that it matches. The items of its lists may go to several.
        is_free, is_listed = np.ones(len(parsed.places), np.bool_), np.zeros(len(parsed.places), np.bool_)
        lists: dict[Steps, _List] = {}
        for mapper in self._mappers:
            matching = mapper.matches(everything, False, tell_condition) & is_free
            if mapper.list_path is None:
                matching &= ~is_listed
                is_free &= ~matching
            if not matching.any():
                continue
            scope = everything.where(matching)
            if mapper.list_path is None:
                chunk.add(mapper.kind, scope.places, scope.items, *mapper.read(scope, None, uses, self._tell))
                continue
            is_listed |= matching
            listed = lists.setdefault(mapper.list_path, _List(mapper.list_path, len(chunk.sizes)))
            scope = scope.of_items(listed.open(scope, chunk))
            items = listed.first_rows[scope.places] + scope.items
            taken = listed.take(scope.places, items, mapper.matches(scope, True, tell_condition))
            if taken.any():
                chunk.add(
                    mapper.kind,
                    scope.places[taken],
                    items[taken],
                    *mapper.read(scope, taken, uses, self._tell),
                )

        for one in lists.values():
            for place in one.lacking:
                if all(other.first_rows[place] < 0 for other in lists.values()):
                    chunk.reasons.setdefault((place, 0), f"`{one.name}` is missing, or is not a list")
        ignored = int(np.count_nonzero(is_free & ~is_listed)) + sum(one.untaken for one in lists.values())
        for counts in conditions:
            self._tell(*counts, ignored)

    def _tell(self, what: str, path: str, found: int, tried: int, missed: int | None = None) -> None:
        matches = self.matches.setdefault(what, Matches(path))
        matches.found += found
        matches.tried += tried
        matches.missed = 0 if found else matches.missed + (tried if missed is None else missed)


def formats_of(
    mappings: Sequence[TopicMapping], registry: Registry | None, paths: list[Steps] | None = None
) -> Formats:
    files = {(one.mapping.schema_file, one.mapping.message) for one in mappings if one.mapping.schema_file}
    if len(files) > 1:
        named = " and ".join(one.setting for one in mappings)
        raise InvalidInput(
            f"wrong setting: {named} share a topic, so they must have one `schema_file` and `message`"
        )
    return Formats(paths, registry, *next(iter(files), (None, None)))


def _differ(one: Steps | None, other: Steps | None) -> bool:
    return one is not None and other is not None and one != other


class _Chunk:
    """Gathers what the messages of one call become."""

    def __init__(self, size: int) -> None:
        self.sizes = np.zeros(size, np.int64)
        self.parts: dict[Kind, list[_Part]] = {kind: [] for kind in _COLUMNS}
        self.reasons: dict[tuple[int, int], str] = {}

    def add(
        self, kind: Kind, places: Ints, items: Ints, columns: list[list[Any]], reasons: dict[int, str]
    ) -> None:
        if reasons:
            self.reasons |= {(int(places[at]), int(items[at])): reason for at, reason in reasons.items()}
            good = np.delete(np.arange(len(places)), list(reasons))
            columns, places, items = [pick(column, good) for column in columns], places[good], items[good]
        self.parts[kind].append(_Part(columns, places, items))

    def add_plain(self, kind: Kind, messages: Sequence[bytes | None], places: Ints) -> tuple[Ints, list[int]]:
        """Returns the places of the messages that had the plain shape, and of the rest."""
        events, read, failures = convert_each(_DECODE_PLAIN[kind], messages, places)
        self.parts[kind].append(_Part(_COLUMNS[kind].of(events), read, 0 * read))
        return read, list(failures)

    def decoded(self) -> Decoded:
        sizes = np.maximum(self.sizes, 1)
        firsts = sizes.cumsum() - sizes

        def joined(kind: Kind) -> tuple[Any, Ints]:
            parts, shape = [part for part in self.parts[kind] if len(part.places)], _COLUMNS[kind]
            rows = np.concatenate([firsts[:0], *(firsts[part.places] + part.items for part in parts)])
            if len(parts) == 1:
                return shape._make(parts[0].columns), rows
            return shape._make(
                list(chain(*(part.columns[at] for part in parts))) for at in range(len(shape._fields))
            ), rows

        reasons = {
            int(firsts[place]) + item: reason for (place, item), reason in sorted(self.reasons.items())
        }
        return Decoded(*joined("impressions"), *joined("clicks"), *joined("conversions"), reasons, sizes)


class _List:
    """The lists at one path. Each item is a row, which one mapping at most may take."""

    def __init__(self, path: Steps, size: int) -> None:
        self.name, self._path = ".".join(path) or "the message", path
        # The places of the messages that should have such a list, and do not.
        self.lacking: set[int] = set()
        self.first_rows = np.full(size, -1)
        self.untaken = 0
        self._taken = np.empty(0, np.int64)

    def open(self, scope: Scope, chunk: _Chunk) -> Ints:
        """Each message's number of items. A list that is too long makes one row, with its reason."""
        lists = scope.lists_at(self._path)
        lengths, is_list = (
            np.array([len(one or ()) for one in lists]),
            np.array([one is not None for one in lists]),
        )
        is_new, is_long = is_list & (self.first_rows[scope.places] < 0), lengths > limits.ITEMS_PER_MESSAGE
        new = scope.places[is_new]
        self.first_rows[new] = chunk.sizes[new]
        chunk.sizes[new] += np.where(is_long, 1, lengths)[is_new]
        self.untaken += int(lengths[is_new & ~is_long].sum())
        self.lacking.update(scope.places[~is_list].tolist())
        for place in scope.places[is_long].tolist():
            chunk.reasons[place, int(self.first_rows[place])] = (
                f"`{self.name}` has over {limits.ITEMS_PER_MESSAGE:,} items"
            )
        return np.where(is_long, 0, lengths)

    def take(self, places: Ints, items: Ints, wanted: Bools) -> Bools:
        """Those of the wanted that no mapping has yet."""
        keys = places << 32 | items
        taken = wanted & ~np.isin(keys, self._taken)
        self._taken = np.append(self._taken, keys[taken])
        self.untaken -= int(np.count_nonzero(taken))
        return taken
