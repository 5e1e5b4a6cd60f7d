"""Writes a log as Parquet or CSV, from parts that need not fit in memory together."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import polars as pl

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.logfiles.formulas import as_text


def check_output(out: Path) -> None:
    if out.suffix.lower() not in (".parquet", ".csv"):
        raise InvalidInput("--out: expected a name that ends in .parquet or .csv")
    if not out.parent.is_dir():
        raise InvalidInput(f"--out: there is no directory {out.parent}")


def write_log(parts: Iterable[pl.DataFrame], out: Path) -> int:
    """Returns the number of rows. `out` is replaced only by a whole file."""
    is_csv, paths, rows = out.suffix.lower() == ".csv", [], 0
    try:
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".stream-bandit-") as scratch:
            for number, part in enumerate(parts):
                paths.append(Path(scratch, f"{number}.parquet"))
                (_for_spreadsheets(part) if is_csv else part).write_parquet(paths[-1], compression="lz4")
                rows += part.height
            whole, written = pl.scan_parquet(paths, glob=False), Path(scratch, "whole")
            if is_csv:
                whole.sink_csv(written, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")
            else:
                whole.sink_parquet(written)
            written.replace(out)
    except OSError as error:
        raise BanditError(f"{out} cannot be written: {error.strerror or error}") from None
    return rows


def _for_spreadsheets(rows: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for column in rows.iter_columns():
        if column.dtype == pl.String:
            texts = column.drop_nulls().unique().to_list()
            column = column.replace(texts, list(map(as_text, texts)))
        elif column.dtype.is_nested():
            lists = (
                one and msgspec.json.encode(list(map(as_text, one))).decode() for one in column.to_list()
            )
            column = pl.Series(column.name, lists, pl.String)
        columns.append(column.alias(as_text(column.name)))
    return pl.DataFrame(columns)
