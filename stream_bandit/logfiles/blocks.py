"""Takes a file a block at a time, so that memory stays bounded."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np
import polars as pl

from stream_bandit.errors import InvalidInput

BLOCK_BYTES = 8 * 1024 * 1024


def whole_lines(file: IO[bytes], line_end: bytes, quote: bytes = b"", header: bytes = b"") -> Iterator[bytes]:
    """Blocks that start with `header`, and end at a line end that is not inside quotes. Where there is none for
    long, the block is left to fail parsing."""
    rest = b""
    while block := file.read(BLOCK_BYTES):
        stop = _last_line_end(block, line_end, quote, count_of(quote, rest))
        if not stop and len(rest) > BLOCK_BYTES:
            stop = len(block)
        if stop:
            yield b"".join([header, rest, memoryview(block)[:stop]])
            rest = b""
        rest += block[stop:]
    if rest:
        yield header + rest


def _last_line_end(block: bytes, line_end: bytes, quote: bytes, quotes_before: int) -> int:
    """The place after it, or 0."""
    stop, quotes = len(block), quotes_before + count_of(quote, block)
    while (place := block.rfind(line_end, 0, stop)) >= 0:
        quotes -= block.count(quote, place, stop) if quotes else 0
        if quotes % 2 == 0:
            break
        stop = place
    return place + 1


def count_of(byte: bytes, block: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte[0])) if byte and byte in block else 0


def one_ahead(blocks: Iterator[pl.DataFrame]) -> Generator[pl.DataFrame]:
    """Makes the next block on another thread while the caller works on this one. Close it before the file."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield block


def text_of(line: bytes, row: int) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(
            f"row {row}: not UTF-8 text; save the file as CSV in UTF-8, or give its --encoding, such as "
            "utf-16 or cp1252"
        ) from None


def find_fault(block: bytes, first_row: int, check: Callable[[bytes, int], object]) -> InvalidInput:
    """Polars does not say where a block is wrong. `check` takes each line and its row, and raises InvalidInput."""
    try:
        for row, line in enumerate(block.splitlines(), first_row):
            check(line, row)
    except InvalidInput as error:
        return error
    return InvalidInput(f"from row {first_row} on, a row is not laid out as the first ones are")
