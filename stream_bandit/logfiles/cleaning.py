"""Turns a block of cells into typed fields, or says which cell is wrong."""

from collections.abc import Callable, Collection

import polars as pl

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.dates import TimeReader

CONTEXT = "context."
_CLICKS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), False
)
_ABSENT = ["", "na", "n/a", "nan", "null", "none"]
_TIME_WANTED = "a time from 1973 to 2099, such as 2027-01-31T09:00:00Z or epoch seconds (see --time-format)"


class Cleaner:
    """`found` maps each field to the user's name for its column."""

    def __init__(
        self,
        found: dict[str, str],
        required: Collection[str],
        numeric: Collection[str],
        time_format: str | None,
    ) -> None:
        self._found = found
        self._optional = {"propensity", "click_time", *(CONTEXT + name for name in numeric)} - set(required)
        self._readers: dict[str, tuple[Callable[[pl.Series], pl.Series], str]] = {
            "arm": (_names, f"a name of 1 to {limits.NAME_LENGTH} characters"),
            "experiment": (_names, f"a name of 1 to {limits.NAME_LENGTH} characters"),
            "id": (_ids, f"an id of 1 to {limits.ID_LENGTH} characters"),
            "click": (_clicks, "1 or 0, true or false, or yes or no, with one row for each impression"),
            "propensity": (_propensities, "a number above 0 and at most 1"),
            "position": (_positions, f"a whole number from 0 to {limits.POSITIONS}"),
            "time": (TimeReader(time_format).read, _TIME_WANTED),
            "click_time": (TimeReader(time_format).read, _TIME_WANTED),
            **{CONTEXT + name: (_features, "a number such as 1234.5") for name in numeric},
        }

    def clean(self, block: pl.DataFrame) -> pl.DataFrame:
        """`block` has `row`, and then a column for each field. Empty rows are dropped."""
        block = block.rename(dict(zip(block.columns[1:], self._found, strict=True)))
        arms = _names(block["arm"])
        if arms.has_nulls():
            is_filled = block.select(pl.any_horizontal(_tidied(pl.exclude("row")).is_not_null())).to_series()
            block, arms = block.filter(is_filled), arms.filter(is_filled)
        cleaned = [arms if name == "arm" else self._read(block, name) for name in self._found]
        if faults := [fault for values in cleaned if (fault := self._first_fault(block, values))]:
            row, problem = min(faults, key=lambda fault: fault[0])
            raise InvalidInput(f"row {row}, {problem}")
        return pl.DataFrame([block["row"], *cleaned])

    def _read(self, block: pl.DataFrame, name: str) -> pl.Series:
        """Null where a cell cannot be read."""
        if name not in self._readers:
            return _by_distinct(block[name], _context)
        try:
            return self._readers[name][0](block[name]).alias(name)
        except InvalidInput as error:
            raise InvalidInput(f"row {block['row'][0]}, column {self._found[name]!r}: {error}") from None

    def _first_fault(self, block: pl.DataFrame, values: pl.Series) -> tuple[int, str] | None:
        name = values.name
        if name not in self._readers or not values.has_nulls():
            return None
        unread = block.select("row", name).filter(values.is_null()).with_columns(_tidied(pl.col(name)))
        if name in self._optional:
            unread = unread.filter(~pl.col(name).str.to_lowercase().is_in(_ABSENT))
        if unread.is_empty():
            return None
        row, value = unread.row(0)
        seen = "it is empty" if value is None else f"found {value[:60]!r}"
        return row, f"column {self._found[name]!r}: expected {self._readers[name][1]}, but {seen}"


def _tidied(cells: pl.Expr) -> pl.Expr:
    text = cells.cast(pl.String).str.strip_chars()
    return pl.when(text != "").then(text)


def _by_distinct(values: pl.Series, read: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Reads each distinct value once, which pays in columns that have few."""
    values = values.cast(pl.String)
    distinct = values.unique().drop_nulls()
    results = pl.select(read(_tidied(pl.lit(distinct)))).to_series()
    if results.equals(distinct, check_dtypes=True):
        return values
    return values.replace_strict(distinct, results, default=None, return_dtype=results.dtype)


def _text(text: pl.Expr) -> pl.Expr:
    # A space between separator and quote leaves the quotes in the cell; macOS stores accents apart.
    return text.str.strip_chars("\0").str.replace(r'(?s)^"(.*)"$', "$1").str.normalize("NFC")


def _context(text: pl.Expr) -> pl.Expr:
    lower = text.str.to_lowercase()
    return pl.when(lower.is_in(["true", "false"])).then(lower).otherwise(_text(text))


def _names(values: pl.Series) -> pl.Series:
    def read(text: pl.Expr) -> pl.Expr:
        return pl.when(_text(text).str.len_chars().is_between(1, limits.NAME_LENGTH)).then(_text(text))

    return _by_distinct(values, read)


def _ids(values: pl.Series) -> pl.Series:
    ids = values.cast(pl.String).str.strip_chars()
    return pl.select(pl.when(ids.str.len_chars().is_between(1, limits.ID_LENGTH)).then(ids)).to_series()


def _clicks(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Boolean:
        return values
    one, zero = (1, 0) if values.dtype.is_numeric() else ("1", "0")
    if ((clicked := values == one) | (values == zero)).all():
        return clicked

    def read(text: pl.Expr) -> pl.Expr:
        word = _text(text).str.to_lowercase().str.replace(r"[.,]0+(e[+-]?0+)?$", "")
        return word.replace_strict(_CLICKS, default=None, return_dtype=pl.Boolean)

    return _by_distinct(values, read)


def _numbers(values: pl.Series) -> pl.Expr:
    numbers = values.cast(pl.Float64, strict=False)
    if values.dtype == pl.String and numbers.has_nulls():
        numbers = values.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.lit(numbers)


def _propensities(values: pl.Series) -> pl.Series:
    number = _numbers(values)
    return pl.select(pl.when((number > 0) & (number <= 1)).then(number)).to_series()


def _features(values: pl.Series) -> pl.Series:
    number = _numbers(values)
    # 1,234 may be a little over one, or over a thousand.
    is_unclear = pl.lit(values).cast(pl.String).str.contains(r"^\s*-?[1-9]\d{0,2},\d{3}\s*$")
    return pl.select(pl.when((number.abs() <= limits.REWARD_VALUE) & ~is_unclear).then(number)).to_series()


def _positions(values: pl.Series) -> pl.Series:
    number = _numbers(values)
    fits = number.is_between(0, limits.POSITIONS) & (number == number.floor())
    return pl.select(pl.when(fits).then(number).cast(pl.Int64)).to_series()
