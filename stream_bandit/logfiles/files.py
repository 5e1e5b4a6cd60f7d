"""Reads CSV, JSON Lines and Parquet, gzipped or not, a block at a time so that memory stays bounded."""

import csv
import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Protocol

import msgspec
import polars as pl

from stream_bandit.errors import InvalidInput

BLOCK_BYTES = 16 * 1024 * 1024
PARQUET_ROWS = 250_000
_HEAD_BYTES = 256 * 1024
_TITLE_ROWS = 30
_SEPARATORS = ",;\t|"


class Table(Protocol):
    names: list[str]

    def blocks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """`row`, numbered as the user's editor does, then the named columns as `0`, `1` and so on."""


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's contents, unzipped. Errors while it is open become InvalidInput that names the file."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput("not a regular file")
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file  # type: ignore[misc]
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError, InvalidInput) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InvalidInput(f"{path}: {cause}") from None


@contextmanager
def open_table(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Table]:
    """The contents decide the format. `is_header` tells a CSV's header from the titles above it."""
    with open_bytes(path) as file, ExitStack() as stack:
        head = file.read(_HEAD_BYTES)
        if head.startswith(b"PAR1"):
            if isinstance(file, gzip.GzipFile):
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log.parquet")
                file.seek(0)
                with path.open("wb") as unzipped:
                    shutil.copyfileobj(file, unzipped)
            yield _Parquet(path)
            return
        if b"\0" in head[:4] or head.startswith(b"PK\3\4"):
            raise InvalidInput("not UTF-8 text; save it as CSV in UTF-8, or as JSON Lines or Parquet")
        text = head.removeprefix(b"\xef\xbb\xbf")
        file.seek(len(head) - len(text))
        if not text.strip():
            raise InvalidInput("the file is empty")
        if re.match(rb"\s*\[\s*{", text):
            raise InvalidInput("this is a JSON array; write JSON Lines, with one object on each line")
        is_json = any(line.lstrip().startswith(b"{") for line in text.lstrip().splitlines()[:3])
        yield _JsonLines(file, text) if is_json else _Csv(file, text, is_header)


class _Parquet:
    def __init__(self, path: Path) -> None:
        self._frame = pl.scan_parquet(path, glob=False)
        self.names = self._frame.collect_schema().names()

    def blocks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        wanted = self._frame.select(
            pl.nth(self.names.index(name)).alias(str(i)) for i, name in enumerate(names)
        )
        for block in wanted.with_row_index("row", 1).collect_batches(chunk_size=PARQUET_ROWS):
            yield block.cast({"row": pl.Int64})


class _Csv:
    def __init__(self, file: IO[bytes], head: bytes, is_header: Callable[[list[str]], bool]) -> None:
        lines = head.splitlines(keepends=True)[:_TITLE_ROWS]
        readings = [
            (
                index,
                separator,
                next(csv.reader([_loosely(line)], delimiter=separator, skipinitialspace=True), []),
            )
            for index, line in enumerate(lines)
            for separator in _SEPARATORS
        ]
        # Failing a header that is recognised, the widest line is the one to show in the error.
        index, self._separator, self.names = max(
            readings, key=lambda reading: (is_header(reading[2]), len(reading[2]))
        )
        self._line_end = "\r" if lines[index].endswith(b"\r") else "\n"
        self._file, self._first_row = file, index + 2
        file.read(sum(map(len, lines[: index + 1])))

    def blocks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        width, row = len(self.names), self._first_row
        places = [self.names.index(name) for name in names]
        # One column more than the header has shows the rows whose cells have slipped.
        header = (self._separator.join(f"c{place}" for place in range(width + 1)) + self._line_end).encode()
        for block in _blocks(self._file, self._line_end.encode(), quoted=True):
            try:
                frame = pl.read_csv(
                    header + block,
                    columns=sorted({*places, width}),
                    separator=self._separator,
                    eol_char=self._line_end,
                    infer_schema=False,
                    truncate_ragged_lines=True,
                )
            except pl.exceptions.ComputeError:
                raise InvalidInput(_first_bad_line(block, row, _check_csv_line)) from None
            frame = frame.with_columns(row=pl.int_range(row, row + frame.height))
            if len(slipped := frame.filter(pl.col(f"c{width}").str.strip_chars() != "")):
                raise InvalidInput(
                    f"row {slipped['row'][0]}: more cells than the header has; put quotes around text that "
                    f"holds {self._separator!r}"
                )
            row += frame.height
            yield frame.select("row", *(pl.col(f"c{place}").alias(str(i)) for i, place in enumerate(places)))


class _JsonLines:
    def __init__(self, file: IO[bytes], head: bytes) -> None:
        self._file = file
        self._paths: dict[str, tuple[str, ...]] = {}
        lines = head.split(b"\n")
        for row, line in enumerate(lines[:-1] if len(head) > _HEAD_BYTES - 4 else lines, 1):
            try:
                self._add_paths(_check_json_line(line), ())
            except ValueError as error:
                raise InvalidInput(f"row {row}: {error}") from None
        self.names = list(self._paths)

    def _add_paths(self, fields: dict[str, Any], parents: tuple[str, ...]) -> None:
        for key, value in fields.items():
            if isinstance(value, dict):
                self._add_paths(value, (*parents, key))
            else:
                self._paths[".".join((*parents, key))] = (*parents, key)

    def blocks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        paths, row = [self._paths[name] for name in names], 1
        wanted = []
        for index, (first, *inner) in enumerate(paths):
            column = pl.col(first)
            for key in inner:
                column = column.struct.field(key)
            wanted.append(column.alias(str(index)))
        for block in _blocks(self._file, b"\n", quoted=False):
            try:
                frame = pl.read_ndjson(io.BytesIO(block), schema=_schema_of(paths))
            except pl.exceptions.PolarsError:
                raise InvalidInput(_first_bad_line(block, row, _check_json_line)) from None
            line_count = block.count(b"\n") + (not block.endswith(b"\n"))
            rows: Any = pl.int_range(row, row + line_count, eager=True)
            if frame.height != line_count:
                rows = [number for number, line in enumerate(block.split(b"\n"), row) if line.strip()]
            row += line_count
            yield frame.select(wanted).insert_column(0, pl.Series("row", rows, pl.Int64))


def _schema_of(paths: Sequence[tuple[str, ...]]) -> dict[str, Any]:
    inner = {first: [path[1:] for path in paths if path[0] == first and path[1:]] for first, *_ in paths}
    return {first: pl.Struct(_schema_of(rest)) if rest else pl.String for first, rest in inner.items()}


def _blocks(file: IO[bytes], line_end: bytes, quoted: bool) -> Iterator[bytes]:
    """Cuts after a line end that is not inside quotes. A block with no such place is left to fail parsing."""
    rest = b""
    while block := file.read(BLOCK_BYTES):
        block, cut = rest + block, -1
        stop, open_quotes = len(block), block.count(b'"') if quoted else 0
        while (cut := block.rfind(line_end, 0, stop)) >= 0:
            open_quotes -= block.count(b'"', cut, stop) if quoted else 0
            if open_quotes % 2 == 0:
                break
            stop = cut
        if cut < 0 and len(block) > 2 * BLOCK_BYTES:
            cut = len(block)
        block, rest = block[: cut + 1], block[cut + 1 :]
        if block:
            yield block
    if rest:
        yield rest


def _loosely(line: bytes) -> str:
    return line[:100_000].decode(errors="replace")


def _check_csv_line(line: bytes) -> None:
    line.decode()
    if line.count(b'"') % 2:
        raise ValueError('a quote is not closed; write a " inside text as "" and put quotes around the text')


def _check_json_line(line: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(line, type=dict[str, Any]) if line.strip() else {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"expected one whole JSON object on the line ({error})") from None


def _first_bad_line(block: bytes, first_row: int, check: Callable[[bytes], object]) -> str:
    for row, line in enumerate(block.splitlines(), first_row):
        try:
            check(line)
        except UnicodeDecodeError:
            return f"row {row}: not UTF-8 text; save the file as UTF-8"
        except ValueError as error:
            return f"row {row}: {error}"
    return f"from row {first_row} on, a row is not laid out as the first ones are"
