"""Avro. fastavro reads any schema, one message at a time. Polars reads most, many times as fast."""

import io
import os
import secrets
import struct
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from operator import itemgetter
from pathlib import Path
from typing import Any

import fastavro
import msgspec

from stream_bandit.arrays import Ints
from stream_bandit.events.formats.base import Parsed, Schema, UnusableSchema
from stream_bandit.events.values import Objects, Values, convert_each

# A chunk is too small to share out, and idle threads would spin.
os.environ.setdefault("POLARS_MAX_THREADS", "1")
import polars as pl

_SIMPLE = {"boolean", "int", "long", "float", "double", "bytes", "string", "fixed"}
_ENTRY = itemgetter("key", "value")
# Follows each message in a block. One that is too short or too long shifts it.
_SEAL = struct.pack("<d", 1 + secrets.randbits(52))
# For fewer messages, setting up a block costs more than it saves.
_FEW = 50


class AvroParser:
    def __init__(self, schema: Schema) -> None:
        named: dict[str, Any] = {}
        try:
            for text in (*schema.references.values(), schema.text):
                self._schema = fastavro.parse_schema(_with_plain_times(msgspec.json.decode(text)), named)
        except Exception as error:
            raise UnusableSchema(f"not a valid Avro schema: {error}") from None
        self._polars_schema, self._block_head = None, b""
        with suppress(NotImplementedError):
            self._polars_schema = _for_polars(self._schema, named)
            self._block_head = _block_head(self._polars_schema)

    @classmethod
    def from_file(cls, path: Path) -> AvroParser:
        return cls(Schema("AVRO", path.read_text("utf-8-sig"), {}))

    def __call__(self, messages: list[bytes], places: Ints) -> list[Parsed]:
        if len(messages) > _FEW and (records := self._read_block(messages)) is not None:
            return [Parsed(_Series(records, self._polars_schema), places, {})]
        objects, places, reasons = convert_each(self._read_one, messages, places)
        are_records = all(type(one) is dict for one in objects)
        return [Parsed((Objects if are_records else Values)(objects), places, reasons)]

    def _read_one(self, message: bytes) -> Any:
        stream = io.BytesIO(message)
        try:
            value = fastavro.schemaless_reader(stream, self._schema, None)
        except Exception:
            stream.seek(len(message) + 1)
        if stream.tell() != len(message):
            raise ValueError("does not fit its Avro schema")
        return value

    def _read_block(self, messages: list[bytes]) -> pl.Series | None:
        """As one block of a container file. None if Polars lacks one of the schema's types, or a message is bad."""
        if not (head := self._block_head):
            return None
        body, sizes = _SEAL.join([*messages, b""]), io.BytesIO()
        for size in (len(messages), len(body)):
            fastavro.schemaless_writer(sizes, "long", size)
        try:
            block = pl.read_avro(io.BytesIO(b"".join([head, sizes.getvalue(), body, head[-16:]])))
        except Exception, pl.exceptions.PanicException:
            return None
        return (
            block["message"]
            if (block["seal"] == struct.unpack("<d", _SEAL)[0]).sum() == len(messages)
            else None
        )


class _Series(Values):
    """`schema` is the one that Polars was given for it."""

    def __init__(self, series: pl.Series, schema: Any) -> None:
        super().__init__([])
        self._series, self._schema = series, _not_null(schema)

    def __len__(self) -> int:
        return len(self._series)

    @property
    def items(self) -> list[Any]:
        if not self._items:
            values, restore = self._series.to_list(), _restorer(self._schema)
            self._items = list(map(restore, values)) if restore else values
        return self._items

    def take(self, indexes: Ints) -> Values:
        return _Series(self._series.gather(indexes), self._schema)

    def _child(self, step: str) -> Values | None:
        if self._schema["type"] != "record":
            return super()._child(step)
        field = next((one for one in self._schema["fields"] if one["name"] == step), None)
        return _Series(self._series.struct.field(step), field["type"]) if field else None


def _not_null(schema: Any) -> Any:
    schema = next(one for one in schema if one != "null") if isinstance(schema, list) else schema
    return {"type": schema} if isinstance(schema, str) else schema


def _restorer(schema: Any) -> Callable[[Any], Any] | None:
    """Turns what Polars read back into enums' names, decimals and maps; None if the type holds none."""
    schema = _not_null(schema)
    if "names" in schema:
        return dict(enumerate(schema["names"])).get
    if (scale := schema.get("places")) is not None:
        return lambda raw: None if raw is None else Decimal(int.from_bytes(raw, signed=True)).scaleb(-scale)
    if schema["type"] == "record":
        fields = {one["name"]: restore for one in schema["fields"] if (restore := _restorer(one["type"]))}
        if fields:
            return lambda record: (
                record and record | {name: each(record[name]) for name, each in fields.items()}
            )
    elif schema["type"] == "array":
        restore = _restorer(schema["items"])
        if schema.get("is_map"):
            return lambda entries: (
                None if entries is None else dict(map(_ENTRY, map(restore, entries) if restore else entries))
            )
        if restore:
            return lambda items: items and list(map(restore, items))
    return None


def _with_plain_times(schema: Any) -> Any:
    """Times stay numbers and UUIDs stay text, which is how events have them."""
    if isinstance(schema, list):
        return list(map(_with_plain_times, schema))
    if not isinstance(schema, dict):
        return schema
    is_kept = schema.get("logicalType") == "decimal"
    return {key: _with_plain_times(value) for key, value in schema.items() if is_kept or key != "logicalType"}


def _block_head(schema: Any) -> bytes:
    """A container file's header, for messages that are each followed by the seal."""
    fields = [{"name": "message", "type": schema}, {"name": "seal", "type": "double"}]
    fastavro.writer(head := io.BytesIO(), {"type": "record", "name": "Sealed", "fields": fields}, [])
    return head.getvalue()


def _for_polars(schema: Any, named: dict[str, Any], within: tuple[str, ...] = ()) -> Any:
    """A schema for the same bytes, in the types that Polars has. Raises NotImplementedError if there is none."""
    if isinstance(schema, list):
        if len(schema) != 2 or "null" not in schema:
            raise NotImplementedError
        return [one if one == "null" else _for_polars(one, named, within) for one in schema]
    if isinstance(schema, str):
        return _for_polars(
            {"type": schema} if schema in within or schema not in named else named[schema], named, within
        )
    # A type is defined afresh wherever it is used, under a name of its own.
    name = f"T{secrets.token_hex(8)}"
    match schema["type"]:
        case "record" if schema["fields"]:
            within = (*within, schema["name"])
            fields = [
                {"name": one["name"], "type": _for_polars(one["type"], named, within)}
                for one in schema["fields"]
            ]
            return {"type": "record", "name": name, "fields": fields}
        case "array":
            return {"type": "array", "items": _for_polars(schema["items"], named, within)}
        case "map":
            fields = [{"name": "key", "type": "string"}, {"name": "value", "type": schema["values"]}]
            entry = _for_polars({"type": "record", "name": name, "fields": fields}, named, within)
            return {"type": "array", "items": entry, "is_map": True}
        case "enum":
            return {"type": "int", "names": schema["symbols"]}
        case kind if kind in _SIMPLE:
            plain = {"type": kind} | ({"name": name, "size": schema["size"]} if kind == "fixed" else {})
            if "logicalType" in schema:
                return plain | {"places": schema.get("scale", 0)}
            return plain if kind == "fixed" else kind
    raise NotImplementedError
