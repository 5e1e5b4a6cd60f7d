"""CSV as spreadsheets save it: with any usual separator, and perhaps titles above the header."""

import csv
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.blocks import find_fault, text_of, whole_lines

_TITLE_ROWS = 30
_SEPARATORS = ",;\t|"


class CsvTable:
    def __init__(self, file: IO[bytes], lines: list[bytes], is_header: Callable[[list[str]], bool]) -> None:
        """`lines` are the file's first. `is_header` tells the header from the titles."""
        readings = [
            (row, separator, _cells(text_of(line, row), separator))
            for row, line in enumerate(lines[:_TITLE_ROWS], 1)
            for separator in _SEPARATORS
        ]
        # Failing a header that is recognised, the widest line is the one to show in the error.
        self._header_row, self._separator, self.names = max(
            readings, key=lambda reading: (is_header(reading[2]), len(reading[2]))
        )
        self._line_end = "\r" if lines[self._header_row - 1].endswith(b"\r") else "\n"
        self._file = file
        file.seek(sum(map(len, lines[: self._header_row])))

    def blocks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        width, row = len(self.names), self._header_row + 1
        places = [self.names.index(name) for name in names]
        # One column more than the header has shows the rows whose cells have slipped.
        header = (self._separator.join(f"c{place}" for place in range(width + 1)) + self._line_end).encode()
        for block in whole_lines(self._file, self._line_end.encode(), b'"', header):
            try:
                frame = pl.read_csv(
                    block,
                    columns=sorted({*places, width}),
                    separator=self._separator,
                    eol_char=self._line_end,
                    infer_schema=False,
                    truncate_ragged_lines=True,
                )
            except pl.exceptions.ComputeError:
                raise find_fault(block[len(header) :], row, _check_line) from None
            frame = frame.with_columns(row=pl.int_range(row, row + frame.height))
            if len(
                slipped := frame.drop_nulls(f"c{width}").filter(pl.col(f"c{width}").str.strip_chars() != "")
            ):
                raise InvalidInput(
                    f"row {slipped['row'][0]}: more cells than the header has; put quotes around text that "
                    f"holds {self._separator!r}"
                )
            row += frame.height
            yield frame.select("row", *(pl.col(f"c{place}").alias(str(i)) for i, place in enumerate(places)))


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _check_line(line: bytes, row: int) -> None:
    if text_of(line, row).count('"') % 2:
        raise InvalidInput(
            f'row {row}: a quote is not closed; write a " inside text as "" and put quotes around the text'
        )
