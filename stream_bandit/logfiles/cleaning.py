"""Turns a block of cells into typed fields, or says which cell is wrong."""

from collections.abc import Callable, Collection, Iterator

import polars as pl

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles import cells
from stream_bandit.logfiles.columns import CONTEXT
from stream_bandit.logfiles.dates import TimeReader

_ABSENT = ["", "na", "n/a", "nan", "null", "none"]
_NAME_WANTED = f"a name of 1 to {limits.NAME_LENGTH} characters"
_TIME_WANTED = "a time from 1973 to 2099, such as 2027-01-31T09:00:00Z or epoch seconds (see --time-format)"
_COUNT_WANTED = "a whole number, such as 4200 or 4,200"
_CLICK_WANTED = "1 or 0, true or false, or yes or no (for rows of totals, see --impressions-column)"

# A way to read a column, and what it expects of a cell.
_Reader = tuple[Callable[[pl.Series], pl.Series], str]
# A row, its field, and what is wrong there.
_Fault = tuple[int, str, str]


class Cleaner:
    """`found` maps each field to the user's name for its column."""

    def __init__(
        self,
        found: dict[str, str],
        required: Collection[str],
        numeric: Collection[str],
        time_format: str | None,
        exact_arms: bool,
    ) -> None:
        self._found = found
        self._optional = {"propensity", "click_time", "unit", *(CONTEXT + name for name in numeric)} - set(
            required
        )
        self._readers: dict[str, _Reader] = {
            "arm": (cells.names if exact_arms else cells.arms, _NAME_WANTED),
            "experiment": (cells.names, _NAME_WANTED),
            "eligible": (cells.lists_of_arms, "a list of arms"),
            "id": (cells.ids, f"an id of 1 to {limits.ID_LENGTH} characters"),
            "unit": (cells.ids, f"a unit of 1 to {limits.ID_LENGTH} characters"),
            "impressions": (cells.counts, _COUNT_WANTED),
            "click": _click_reader(found),
            "propensity": (cells.propensities, "a number above 0 and at most 1"),
            "position": (cells.positions, f"a whole number from 0 to {limits.POSITIONS}"),
            "time": (TimeReader(time_format).read, _TIME_WANTED),
            "click_time": (TimeReader(time_format).read, _TIME_WANTED),
            **{CONTEXT + name: (cells.features, "a number such as 1234.5") for name in numeric},
        }

    def clean(self, block: pl.DataFrame) -> pl.DataFrame:
        """`block` has `row`, and then a column for each field. Empty rows are dropped."""
        arms = self._read(block, "arm")
        if arms.has_nulls():
            flat = pl.exclude("row", "eligible")
            is_filled = block.select(pl.any_horizontal(cells.tidied(flat).is_not_null())).to_series()
            block, arms = block.filter(is_filled), arms.filter(is_filled)
        cleaned = pl.DataFrame(
            [block["row"], *(arms if name == "arm" else self._read(block, name) for name in self._found)]
        )
        if faults := [*self._unread(block, cleaned), *_rounded(cleaned), *_ineligible(cleaned)]:
            row, name, problem = min(faults, key=lambda fault: fault[0])
            raise InvalidInput(f"row {row}, column {self._found[name]!r}: {problem}")
        return cleaned

    def _read(self, block: pl.DataFrame, name: str) -> pl.Series:
        """Null where a cell cannot be read."""
        if name not in self._readers:
            return cells.contexts(block[name])
        try:
            return self._readers[name][0](block[name]).alias(name)
        except InvalidInput as error:
            raise InvalidInput(f"row {block['row'][0]}, column {self._found[name]!r}: {error}") from None

    def _unread(self, block: pl.DataFrame, cleaned: pl.DataFrame) -> Iterator[_Fault]:
        for name in self._found:
            if name not in self._readers or not cleaned[name].has_nulls():
                continue
            unread = block.select("row", name).filter(cleaned[name].is_null())
            if not unread[name].dtype.is_nested():
                unread = unread.with_columns(cells.tidied(pl.col(name)))
            if name in self._optional:
                unread = unread.filter(~pl.col(name).str.to_lowercase().is_in(_ABSENT))
            for row, value in unread.head(1).rows():
                seen = "it is empty" if value is None else f"found {value[:60]!r}"
                yield row, name, f"expected {self._readers[name][1]}, but {seen}"


def _click_reader(found: dict[str, str]) -> _Reader:
    if "impressions" in found:
        return cells.counts_or_blanks, _COUNT_WANTED
    # Only the name can tell: among labels, -1 means no click.
    if found["click"].strip().lower().endswith("cost"):
        return cells.costs, "a cost of -1 for a click, or 0"
    return cells.clicks, _CLICK_WANTED


def _rounded(rows: pl.DataFrame) -> Iterator[_Fault]:
    for name in ("arm", "id", "experiment"):
        if name not in rows:
            continue
        distinct = rows[name] if name == "id" else rows[name].unique(maintain_order=True)
        if len(rounded := cells.rounded_ids(distinct)):
            problem = (
                f"a spreadsheet has rounded ids such as {rounded[0]!r}, so different ones now look alike; use the "
                "file as it was exported, or open this column as text"
            )
            yield rows.filter(pl.col(name) == rounded[0])["row"][0], name, problem


def _ineligible(rows: pl.DataFrame) -> Iterator[_Fault]:
    if "eligible" in rows:
        wrong = rows.filter(~pl.col("eligible").list.contains(pl.col("arm")))
        for row, arm, listed in wrong.select("row", "arm", "eligible").head(1).rows():
            problem = (
                f'the row\'s arm {arm!r} is not among {listed[:10]}; write a list as a|b, or as ["a", "b"]'
            )
            yield row, "eligible", problem
