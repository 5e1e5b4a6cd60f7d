"""JSON Lines, in which a nested field is a column named by its path."""

import codecs
from collections.abc import Iterator, Sequence
from typing import IO, Any

import msgspec
import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.blocks import count_of, find_fault, text_of, whole_lines


class JsonTable:
    def __init__(self, file: IO[bytes], lines: list[bytes]) -> None:
        """The columns are the fields that `lines`, the file's first, hold."""
        self._file = file
        self._paths: dict[str, tuple[str, ...]] = {}
        for row, line in enumerate(b"".join(lines).split(b"\n"), 1):
            self._add_paths(_fields_of(line, row), ())
        self.names = list(self._paths)
        file.seek(0)

    def _add_paths(self, fields: dict[str, Any], parents: tuple[str, ...]) -> None:
        for key, value in fields.items():
            if isinstance(value, dict):
                self._add_paths(value, (*parents, key))
            else:
                self._paths[".".join((*parents, key))] = (*parents, key)

    def blocks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        paths, row = [self._paths[name] for name in names], 1
        wanted = [_column(path).alias(str(index)) for index, path in enumerate(paths)]
        for block in whole_lines(self._file, b"\n"):
            block = block.removeprefix(codecs.BOM_UTF8)
            try:
                frame = pl.read_ndjson(block, schema=_schema_of(paths))
            except pl.exceptions.PolarsError:
                raise find_fault(block, row, _fields_of) from None
            line_count = count_of(b"\n", block) + (not block.endswith(b"\n"))
            rows: Any = pl.int_range(row, row + line_count, eager=True)
            if frame.height != line_count:
                rows = [number for number, line in enumerate(block.split(b"\n"), row) if line.strip()]
            row += line_count
            yield frame.select(wanted).insert_column(0, pl.Series("row", rows, pl.Int64))


def _fields_of(line: bytes, row: int) -> dict[str, Any]:
    text = text_of(line, row)
    try:
        return msgspec.json.decode(text, type=dict[str, Any]) if text.strip() else {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"row {row}: expected one whole JSON object on the line ({error})") from None


def _column(path: tuple[str, ...]) -> pl.Expr:
    return _column(path[:-1]).struct.field(path[-1]) if path[1:] else pl.col(path[0])


def _schema_of(paths: Sequence[tuple[str, ...]]) -> dict[str, Any]:
    inner = {first: [path[1:] for path in paths if path[0] == first and path[1:]] for first, *_ in paths}
    return {first: pl.Struct(_schema_of(rest)) if rest else pl.String for first, rest in inner.items()}
