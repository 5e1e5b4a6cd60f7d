"""Opens CSV, JSON Lines or Parquet, gzipped or not, as a table."""

import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Protocol, cast

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.blocks import text_of
from stream_bandit.logfiles.csv_table import CsvTable
from stream_bandit.logfiles.json_table import JsonTable

PARQUET_ROWS = 250_000
_HEAD_BYTES = 256 * 1024


class LogTable(Protocol):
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
def open_table(
    path: Path, is_header: Callable[[list[str]], bool], encoding: str | None
) -> Iterator[LogTable]:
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
        if encoding:
            file = stack.enter_context(_in_utf_8(file, encoding))
            head = file.read(_HEAD_BYTES)
        lines = head.splitlines(keepends=True)
        if len(head) == _HEAD_BYTES:
            lines = lines[:-1] or lines
        texts = (text_of(line, row).strip() for row, line in enumerate(lines, 1))
        first = list(islice(filter(None, texts), 3))
        if not first:
            raise InvalidInput("the file is empty")
        if re.match(r"\[\s*{", "".join(first)):
            raise InvalidInput("this is a JSON array; write JSON Lines, with one object on each line")
        is_json = any(text.startswith("{") for text in first)
        yield JsonTable(file, lines) if is_json else CsvTable(file, lines, is_header)


@contextmanager
def _in_utf_8(file: IO[bytes], encoding: str) -> Iterator[IO[bytes]]:
    """A copy, since tables seek in their files."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as copy:
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding, newline="") as text:
                shutil.copyfileobj(text, copy)
        except (LookupError, UnicodeError) as error:
            raise InvalidInput(f"--encoding {encoding}: {error}") from None
        copy.seek(0)
        yield cast("IO[bytes]", copy.buffer)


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
