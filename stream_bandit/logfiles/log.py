"""A log as checked, typed rows, whatever its columns are called."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.blocks import one_ahead
from stream_bandit.logfiles.cleaning import Cleaner
from stream_bandit.logfiles.columns import Given, find, match, resolve
from stream_bandit.logfiles.files import LogTable, open_table
from stream_bandit.logfiles.seen_ids import SeenIds
from stream_bandit.logfiles.split import Split, propensities_of, with_split
from stream_bandit.logfiles.total_rows import TotalRows, with_other_columns


@dataclass
class Log:
    path: Path
    columns: Given = field(default_factory=dict)
    context: tuple[str, ...] = ()
    time_format: str | None = None
    encoding: str | None = None
    # Stated in place of a propensity column.
    split: Split | None = None
    # The context fields to read as numbers; the others are text.
    numeric: frozenset[str] = frozenset()
    # Otherwise the arm 101.0 is read as 101.
    exact_arms: bool = False
    # What the last reading left out.
    notes: list[str] = field(default_factory=list)

    def blocks(self, required: tuple[str, ...] = ()) -> Iterator[pl.DataFrame]:
        """`row` and each field that the log has. In rows of totals, `click` is a number.

        Raises InvalidInput, naming the file, row and cause."""
        if self.split is None:
            yield from self._read(required)
            return
        by_experiment = self._propensities
        for block in self._read(tuple(name for name in required if name != "propensity")):
            yield with_split(block, self.split, by_experiment)

    @cached_property
    def has_totals(self) -> bool:
        """A log of single impressions may have such a column too: beside their ids, or with 1 in every row."""
        with self._open() as table:
            if (column := find("impressions", self.columns, table.names)) is None:
                return False
            if not self.columns.get("impressions") and find("id", self.columns, table.names):
                return False
            return any(
                (block["0"].cast(pl.String).str.strip_chars() != "1").any()
                for block in table.blocks([column])
            )

    def has_column(self, name: str) -> bool:
        with self._open() as table:
            return match(name, table.names) is not None

    @cached_property
    def _propensities(self) -> dict[str, float]:
        assert self.split is not None
        return propensities_of(replace(self, exact_arms=False)._read(()), self.split)

    def _read(self, required: tuple[str, ...]) -> Iterator[pl.DataFrame]:
        has_totals, row_count, repeated_ids = self.has_totals, 0, 0
        with self._open() as table, ExitStack() as stack:
            found = self._resolve(table.names, required, has_totals)
            cleaner = Cleaner(found, required, self.numeric, self.time_format, self.exact_arms)
            totals, seen = TotalRows(cleaner), SeenIds()
            wanted = with_other_columns(found, table.names) if has_totals else found
            # Reading, cleaning and the caller's work overlap.
            read = stack.enter_context(closing(one_ahead(table.blocks(list(wanted.values())))))
            named = (block.rename(dict(zip(block.columns[1:], wanted, strict=True))) for block in read)
            cleaned = map(totals.clean if has_totals else cleaner.clean, named)
            for block in stack.enter_context(closing(one_ahead(cleaned))):
                if "id" in found:
                    is_new = seen.add(block["id"])
                    repeated_ids += len(block) - int(is_new.sum())
                    block = block.filter(is_new)
                row_count += len(block)
                if len(block):
                    yield block
            if not row_count:
                raise InvalidInput(f"there are no rows{' with impressions' * has_totals} below the header")
        left_out = {"repeat an earlier row's id": repeated_ids, "sum up other rows": totals.summaries}
        self.notes = [f"{rows:,} rows {why}, and are left out" for why, rows in left_out.items() if rows]

    def _open(self) -> AbstractContextManager[LogTable]:
        return open_table(
            self.path, lambda names: find("arm", self.columns, names) is not None, self.encoding
        )

    def _resolve(self, names: list[str], required: tuple[str, ...], has_totals: bool) -> dict[str, str]:
        is_timed = bool(self.time_format) and self.columns.get("time") != ""
        required = ("arm", "click", *required, *["time"] * is_timed)
        found = resolve(self.columns, self.context, names, required, periods=has_totals or is_timed)
        if self.split is not None and "propensity" in found:
            raise InvalidInput(
                f"--propensity: the log has its own, in {found['propensity']!r}; leave out the flag, or ignore "
                "that column with --propensity-column ''"
            )
        if not has_totals:
            found.pop("impressions", None)
        elif "click_time" in found:
            raise InvalidInput("--click-time-column: a row of totals has no one time for its clicks")
        return found


def pick_experiment(wanted: str | None, in_log: set[str]) -> str | None:
    """The value of the experiment column whose rows `--experiment` means, or None for all rows."""
    if wanted in in_log:
        return wanted
    if len(in_log) > 1:
        some = ", ".join(map(repr, sorted(in_log)[:5]))
        raise InvalidInput(
            f"--experiment: the log holds {len(in_log)} experiments ({some}); name one of them, or take all "
            "rows as one with --experiment-column ''"
        )
    return None
