"""Protobuf."""

import base64
import binascii
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue

from stream_bandit.arrays import Ints
from stream_bandit.events.formats.base import Parse, Parsed, Schema, UnusableSchema, by_prefix, unreadable
from stream_bandit.events.values import Values, convert_each, pick

_MAIN = "(message).proto"
# A registry does not list these among a schema's references. The libraries bring them.
_BUILT_IN = r"(google/(?:protobuf|type)|confluent(?:/types?)?)/(\w+)\.proto"
_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_WRAPPED = "Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"
# The well-known types that stand for one value.
_AS_ONE_VALUE: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda one: one.seconds * 1000 + one.nanos // 1_000_000,
    "google.protobuf.Duration": lambda one: one.seconds + one.nanos / 1e9,
    "google.type.Money": lambda one: one.units + one.nanos / 1e9,
    "confluent.type.Decimal": lambda one: Decimal(int.from_bytes(one.value, signed=True)).scaleb(-one.scale),
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPED},
    **{f"google.protobuf.{name}": json_format.MessageToDict for name in ("Struct", "Value", "ListValue")},
}


def registry_parser(schema: Schema) -> Parse:
    """Each message begins with indexes, which say which of the file's types it is."""
    texts = {**schema.references, _MAIN: schema.text}
    try:
        files = {
            name: FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
            for name, text in texts.items()
        }
    except binascii.Error, DecodeError, ValueError:
        files = _compile_texts(texts)
    pool = _pool_of(files)

    def parse(messages: list[bytes], places: Ints) -> list[Parsed]:
        parts = []
        for prefix, bodies, their_places in by_prefix(messages, places, _index_bytes):
            try:
                descriptor = pool.FindMessageTypeByName(_type_name(prefix, files[_MAIN]))
            except IndexError:
                parts.append(unreadable(their_places, "names no type of its Protobuf schema"))
            else:
                parts.append(_parse(descriptor, bodies, their_places))
        return parts

    return parse


def file_parser(path: Path, type_name: str | None) -> Parse:
    """Imports are looked for beside the file, and then in each folder above it."""
    path = path.resolve()
    source = path.read_text("utf-8-sig")
    files = _compile(path.name, list(path.parents), [source])
    main = files[path.name]
    types = {f"{main.package}.{one.name}".lstrip("."): one.name for one in main.message_type}
    wanted = [full for full, short in types.items() if type_name in (full, short, None)]
    if len(wanted) != 1:
        raise UnusableSchema(f"set `message` to one of {', '.join(types)}")
    descriptor = _pool_of(files).FindMessageTypeByName(wanted[0])
    return lambda messages, places: [_parse(descriptor, messages, places)]


def _parse(descriptor: Any, messages: list[bytes], places: Ints) -> Parsed:
    # As the items of one message, they take one call and one allocation.
    pieces = [b""] * (2 * len(messages))
    pieces[::2], pieces[1::2] = map(_item_head, map(len, messages)), messages
    with suppress(DecodeError):
        return Parsed(
            _Messages(_list_class(descriptor).FromString(b"".join(pieces)).items[:], descriptor), places, {}
        )
    read = message_factory.GetMessageClass(descriptor).FromString

    def read_one(message: bytes) -> Any:
        try:
            return read(message)
        except DecodeError:
            raise ValueError("does not fit its Protobuf schema") from None

    objects, places, reasons = convert_each(read_one, messages, places)
    return Parsed(_Messages(objects, descriptor), places, reasons)


@lru_cache(maxsize=4096)
def _item_head(size: int) -> bytes:
    """The tag of field 1, and a length."""
    return BytesValue(value=bytes(size)).SerializeToString()[: -size or None] or b"\n\0"


@cache
def _list_class(descriptor: Any) -> Any:
    """A type whose one field, `items`, is a list of this type."""
    package = f"list_of.{descriptor.full_name}"
    file = FileDescriptorProto(name=package, package=package, dependency=[descriptor.file.name])
    file.message_type.add(name="List").field.add(
        name="items",
        number=1,
        label="LABEL_REPEATED",
        type="TYPE_MESSAGE",
        type_name=f".{descriptor.full_name}",
    )
    descriptor.file.pool.Add(file)
    return message_factory.GetMessageClass(descriptor.file.pool.FindMessageTypeByName(f"{package}.List"))


class _Messages(Values):
    """Of one type. `holders` has the messages above these, each with the field that leads down from them."""

    def __init__(
        self, messages: list[Any], descriptor: Any, holders: Sequence[tuple[list[Any], str]] = ()
    ) -> None:
        super().__init__(messages)
        self._descriptor, self._holders = descriptor, holders

    @property
    def items(self) -> list[Any]:
        return _where_set(list(map(_as_plain, self._items)), self._holders)

    def take(self, indexes: Ints) -> Values:
        holders = [(pick(messages, indexes), name) for messages, name in self._holders]
        return _Messages(pick(self._items, indexes), self._descriptor, holders)

    def _child(self, step: str) -> Values | None:
        if (field := self._descriptor.fields_by_name.get(step)) is None:
            return None
        found = list(map(attrgetter(step), self._items))
        holders = [*self._holders, (self._items, step)] if field.has_presence else self._holders
        if field.message_type and not field.is_repeated and field.message_type.full_name not in _AS_ONE_VALUE:
            return _Messages(found, field.message_type, holders)
        if field.message_type or field.is_repeated:
            return Values(_where_set(list(map(_converter(field), found)), holders))
        # Asking whether a field is set costs as much as reading it, and only a default can be one that is not.
        if holders and (field.has_default_value or field.enum_type or not all(found)):
            found = _where_set(found, holders)
        return Values(
            list(map(_enum_names(field).get, found, found, strict=True)) if field.enum_type else found
        )


def _where_set(values: list[Any], holders: Sequence[tuple[list[Any], str]]) -> list[Any]:
    """None in place of each value that is a default, since a field on the way to it is not set."""
    for messages, name in holders:
        values = [
            value if holder.HasField(name) else None for value, holder in zip(values, messages, strict=True)
        ]
    return values


def _as_plain(message: Any) -> Any:
    if convert := _AS_ONE_VALUE.get(message.DESCRIPTOR.full_name):
        return convert(message)
    fields = (
        field for field in message.DESCRIPTOR.fields if not field.has_presence or message.HasField(field.name)
    )
    return {field.name: _converter(field)(getattr(message, field.name)) for field in fields}


def _enum_names(field: Any) -> dict[int, str]:
    return (
        {number: one.name for number, one in field.enum_type.values_by_number.items()}
        if field.enum_type
        else {}
    )


def _converter(field: Any) -> Callable[[Any], Any]:
    """From a field's value to what JSON would have. An enum gives its name."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert_entry = _converter(field.message_type.fields_by_name["value"])
        return lambda entries: {str(key): convert_entry(value) for key, value in entries.items()}
    names = _enum_names(field)
    convert: Callable[[Any], Any] = _as_plain if field.message_type else lambda one: names.get(one, one)
    return (lambda values: list(map(convert, values))) if field.is_repeated else convert


def _index_bytes(message: bytes) -> bytes:
    """The indexes are zigzag varints: how many, and then each. Empty if the message has none."""
    count = message[0] >> 1 if message else 0
    found = re.match(rb"(?:%b){%d}" % (_VARINT, 1 + count), message)
    return found[0] if found else b""


def _type_name(prefix: bytes, file: FileDescriptorProto) -> str:
    """Raises IndexError. A count of 0 stands for the first type."""
    numbers = [
        sum((byte & 127) << 7 * at for at, byte in enumerate(one)) >> 1 for one in re.findall(_VARINT, prefix)
    ]
    names, types = [file.package], file.message_type
    for index in numbers[1:] if numbers[0] else [0]:
        names.append(types[index].name)
        types = types[index].nested_type
    return ".".join(names).lstrip(".")


def _pool_of(files: Mapping[str, FileDescriptorProto]) -> Any:
    pool: Any = DescriptorPool()
    try:
        for file in _with_imports(files, list(files)).values():
            pool.Add(file)
    except TypeError as error:
        raise UnusableSchema(f"not a valid Protobuf schema: {error}") from None
    return pool


def _with_imports(
    files: Mapping[str, FileDescriptorProto], names: list[str]
) -> dict[str, FileDescriptorProto]:
    """The named files, each after those that it imports."""
    ordered: dict[str, FileDescriptorProto] = {}
    for name in names:
        file = files.get(name) or _built_in(name)
        file.name = name
        ordered |= _with_imports({**files, name: FileDescriptorProto()}, list(file.dependency)) | {name: file}
    return ordered


def _built_in(name: str) -> FileDescriptorProto:
    if found := re.fullmatch(_BUILT_IN, name):
        package = found[1].replace("/", ".").replace("confluent", "confluent_kafka.schema_registry.confluent")
        with suppress(ImportError):
            module = importlib.import_module(f"{package}.{found[2]}_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    raise UnusableSchema(f"its Protobuf schema imports {name}, which is not among its references")


def _compile_texts(texts: Mapping[str, str]) -> dict[str, FileDescriptorProto]:
    """For a registry that gives only a schema's source."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory).resolve()
        for name, text in texts.items():
            if not (path := (root / name).resolve()).is_relative_to(root):
                raise UnusableSchema(f"its Protobuf schema imports {name}, which is not a relative path")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        return _compile(_MAIN, [root], list(texts.values()))


def _compile(name: str, folders: list[Path], sources: list[str]) -> dict[str, FileDescriptorProto]:
    """The file and all that it imports. protoc runs apart, since it writes its errors straight to the terminal."""
    imported = [found[1] for text in sources for found in re.finditer(f'import\\s+"({_BUILT_IN})"', text)]
    with tempfile.TemporaryDirectory() as directory:
        given, made = Path(directory, "given"), Path(directory, "made")
        given.write_bytes(FileDescriptorSet(file=_with_imports({}, imported).values()).SerializeToString())
        options = [f"--descriptor_set_in={given}", f"--descriptor_set_out={made}", "--include_imports"]
        command = [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            *options,
            *(f"-I{one}" for one in folders),
            name,
        ]
        done = subprocess.run(command, capture_output=True, text=True, cwd=directory)
        if done.returncode:
            raise UnusableSchema(f"not a valid Protobuf schema: {done.stderr.strip().splitlines()[0]}")
        return {file.name: file for file in FileDescriptorSet.FromString(made.read_bytes()).file}
