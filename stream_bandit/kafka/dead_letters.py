"""The dead-letter topic. A record's value is the original bytes, its key the origin, its headers the rest."""

from typing import Any, Self

import msgspec

from stream_bandit.kafka.writer import Writer

ORIGINAL_BYTES = 900_000
_EXCERPT_BYTES = 300


class DeadLetter(msgspec.Struct, gc=False):
    reason: str
    topic: str
    stream: str
    partition: int
    offset: int
    record_time: int
    arrival: int
    original: bytes | None
    truncated: bool = False

    @property
    def origin(self) -> tuple[str, int, int]:
        return self.stream, self.partition, self.offset

    @property
    def key(self) -> str:
        return f"{self.topic}/{self.partition}/{self.offset}"

    @property
    def excerpt(self) -> str:
        return (self.original or b"")[:_EXCERPT_BYTES].decode(errors="backslashreplace")

    def send(self, writer: Writer, topic: str) -> None:
        """A range that is routed twice writes its letters twice, under the same keys."""
        headers = [(name, str(getattr(self, name))) for name in _HEADERS]
        original = self.original
        if original is not None and len(original) > ORIGINAL_BYTES:
            original = original[:ORIGINAL_BYTES]
            headers.append(("truncated", "true"))
        writer.send(topic, original, key=self.key.encode(), headers=headers)

    @classmethod
    def from_record(cls, record: Any) -> Self | None:
        """None for a record that something else wrote."""
        try:
            fields = {name: value.decode() for name, value in record.headers() or () if value is not None}
            return msgspec.convert(fields | {"original": record.value()}, cls, strict=False)
        except (msgspec.ValidationError, UnicodeDecodeError):
            return None


_HEADERS = DeadLetter.__struct_fields__[:-2]
