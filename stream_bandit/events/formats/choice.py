"""Gives each message to the parser of its format. Avro's and Protobuf's libraries load only when they are needed."""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import cast

import numpy as np

from stream_bandit.arrays import Ints
from stream_bandit.errors import InvalidInput
from stream_bandit.events.formats.base import Parse, Parsed, Registry, UnusableSchema, by_prefix, unreadable
from stream_bandit.events.formats.json import json_parser
from stream_bandit.events.values import NOT_JSON, Steps

# Confluent's wire format begins with a zero, and then the schema's id in four bytes.
_MAGIC, FRAME = b"\0", 5
_NO_REGISTRY = "is in Confluent's wire format: set `schema_registry_url`"


class Formats:
    """For one topic. With a schema file, every message is of that schema and has no frame."""

    def __init__(
        self,
        paths: Collection[Steps] | None,
        registry: Registry | None,
        schema_file: Path | None = None,
        type_name: str | None = None,
    ) -> None:
        """`paths` are all that will be read; None for anything. Raises InvalidInput."""
        self._registry = registry
        self._json = json_parser(paths)
        self._of_file = _file_parser(schema_file, type_name) if schema_file else None
        self._by_id: dict[int, Parse] = {}

    def parse(self, messages: Sequence[bytes | None], places: Ints) -> Iterator[Parsed]:
        """Leaves out tombstones. Raises Unavailable if the registry does not answer."""
        present = cast(list[bytes], messages)
        if not all(messages):
            is_present = np.array([one is not None for one in messages], np.bool_)
            present, places = list(compress(present, is_present)), places[is_present]
        if self._of_file:
            yield from self._of_file(present, places)
        # Bytes sort by their beginnings, and no JSON text begins with a zero.
        elif not present or min(present) >= b"\1":
            yield from self._json(present, places)
        else:
            for frame, same, their_places in by_prefix(present, places, _frame_of):
                yield from (
                    self._parse_framed(int.from_bytes(frame), same, their_places)
                    if frame
                    else self._json(same, their_places)
                )

    def _parse_framed(self, schema_id: int, bodies: list[bytes], places: Ints) -> Sequence[Parsed]:
        if self._registry is None:
            # JSON needs no schema to be read.
            [part] = self._json(bodies, places)
            unread = {place: _NO_REGISTRY for place, why in part.reasons.items() if why == NOT_JSON}
            return [part._replace(reasons=part.reasons | unread)]
        try:
            parse = self._by_id.get(schema_id) or self._registered(self._registry, schema_id)
        except UnusableSchema as error:
            return [unreadable(places, str(error))]
        return parse(bodies, places)

    def _registered(self, registry: Registry, schema_id: int) -> Parse:
        schema, parse = registry(schema_id), self._json
        if schema.kind == "AVRO":
            from stream_bandit.events.formats.avro import AvroParser

            parse = AvroParser(schema)
        elif schema.kind == "PROTOBUF":
            from stream_bandit.events.formats.protobuf import registry_parser

            parse = registry_parser(schema)
        self._by_id[schema_id] = parse
        return parse


def _frame_of(message: bytes) -> bytes:
    return message[:FRAME] if message.startswith(_MAGIC) and len(message) >= FRAME else b""


def _file_parser(path: Path, type_name: str | None) -> Parse:
    try:
        if path.suffix == ".proto":
            from stream_bandit.events.formats.protobuf import file_parser

            return file_parser(path, type_name)
        from stream_bandit.events.formats.avro import AvroParser

        return AvroParser.from_file(path)
    except OSError as error:
        raise InvalidInput(f"wrong setting: schema_file: {path}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidInput(f"wrong setting: schema_file: {path}: {error}") from None
