"""The dead-letter topic. A record's value is the original bytes, its key the origin, its headers the rest."""

from typing import Any, Self

import msgspec

from stream_bandit.kafka.writer import Writer

ORIGINAL_BYTES = 900_000
# The original's key and headers are kept too, for mappings that read them, unless they are larger than this.
_EXTRA_BYTES = 64_000
_KEY, _HEADER = "original_key", "original_header."


class DeadLetter(msgspec.Struct, gc=False):
    """`key` and `headers` are the original's, so a letter can be decoded as a record is."""

    reason: str
    topic: str
    stream: str
    partition: int
    offset: int
    record_time: int
    arrival: int
    original: bytes | None
    truncated: bool = False
    extras: list[tuple[str, bytes | None]] = []

    @classmethod
    def of(cls, message: Any, reason: str, stream: str, record_time: int, arrival: int) -> Self:
        extras = [(_HEADER + name, value) for name, value in message.headers() or ()]
        if (key := message.key()) is not None:
            extras.append((_KEY, key))
        if extras and sum(len(name) + len(value or b"") for name, value in extras) > _EXTRA_BYTES:
            extras = []
        origin = message.topic(), stream, message.partition(), message.offset()
        return cls(reason, *origin, record_time, arrival, message.value(), extras=extras)

    @classmethod
    def from_record(cls, record: Any) -> Self | None:
        """None for a record that something else wrote."""
        headers = record.headers() or ()
        extras = [(name, value) for name, value in headers if name.startswith((_KEY, _HEADER))]
        try:
            fields = {
                name: value.decode() for name, value in headers if name in (*_FIELDS, "truncated") and value
            }
            return msgspec.convert(fields | {"original": record.value(), "extras": extras}, cls, strict=False)
        except msgspec.ValidationError, UnicodeDecodeError:
            return None

    @property
    def origin(self) -> tuple[str, int, int]:
        return self.stream, self.partition, self.offset

    @property
    def address(self) -> str:
        return f"{self.topic}/{self.partition}/{self.offset}"

    def key(self) -> bytes | None:
        return dict(self.extras).get(_KEY)

    def headers(self) -> list[tuple[str, bytes | None]]:
        return [(name.removeprefix(_HEADER), value) for name, value in self.extras if name != _KEY]

    def send(self, writer: Writer, topic: str) -> None:
        """A range that is routed twice writes its letters twice, under the same keys."""
        headers = [*((name, str(getattr(self, name)).encode()) for name in _FIELDS), *self.extras]
        original = self.original
        if original is not None and len(original) > ORIGINAL_BYTES:
            original = original[:ORIGINAL_BYTES]
            headers.append(("truncated", b"true"))
        writer.send(topic, original, key=self.address.encode(), headers=headers)


_FIELDS = DeadLetter.__struct_fields__[:-3]
