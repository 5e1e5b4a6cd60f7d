"""A log as checked, typed rows, whatever its columns are called."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.dates import TimeReader
from stream_bandit.logfiles.files import open_table

# The names under which a field is found when no flag gives its column.
USUAL_NAMES = {
    "arm": ("arm", "item_id", "ad_id", "ad", "creative", "creative_id", "variant", "action"),
    "click": ("click", "clicked", "is_click", "clicks", "reward"),
    "time": ("timestamp", "time", "datetime", "date", "event_time", "ts"),
    "propensity": ("propensity", "propensity_score", "pscore"),
    "id": ("impression_id",),
    "experiment": ("experiment",),
    "position": (),
    "click_time": (),
}
CONTEXT = "context."
_CLICKS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), False
)
_ABSENT = ["", "na", "n/a", "nan", "null", "none"]
_TIME_WANTED = "a time from 1973 to 2099, such as 2027-01-31T09:00:00Z or epoch seconds (see --time-format)"


@dataclass
class Log:
    """`columns` maps fields to the user's columns: None looks for a usual name, and "" uses none."""

    path: Path
    columns: Mapping[str, str | None] = field(default_factory=dict)
    context: tuple[str, ...] = ()
    time_format: str | None = None
    # Rows that the last reading dropped, because an earlier row had their id.
    repeated_ids: int = 0

    def blocks(self, required: tuple[str, ...] = ()) -> Iterator[pl.DataFrame]:
        """`row` and each field that the log has. Raises InvalidInput, naming the file, row and cause."""
        required = ("arm", "click", *required)
        self.repeated_ids, row_count = 0, 0
        with open_table(self.path, lambda names: self._find("arm", names) is not None) as table:
            found = self._resolve(table.names, required)
            cleaner, seen = _Cleaner(found, required, self.time_format), _SeenIds()
            for block in table.blocks(list(found.values())):
                block = cleaner.clean(block.rename(dict(zip(block.columns[1:], found, strict=True))))
                if "id" in found:
                    is_new = seen.add(block["id"])
                    self.repeated_ids += len(block) - int(is_new.sum())
                    block = block.filter(is_new)
                row_count += len(block)
                if len(block):
                    yield block
            if not row_count:
                raise InvalidInput("there are no rows below the header")

    def has_column(self, name: str) -> bool:
        with open_table(self.path, lambda names: self._find("arm", names) is not None) as table:
            return _match(name, table.names) is not None

    def _find(self, name: str, names: list[str]) -> str | None:
        given = self.columns.get(name)
        wanted = USUAL_NAMES[name] if given is None else (given,) if given else ()
        return next((found for each in wanted if (found := _match(each, names)) is not None), None)

    def _resolve(self, names: list[str], required: tuple[str, ...]) -> dict[str, str]:
        listing = f"The columns are {', '.join(repr(name[:40]) for name in names[:20])}"
        found = {}
        for name in USUAL_NAMES:
            flag = f"--{name.replace('_', '-')}-column"
            if (column := self._find(name, names)) is not None:
                found[name] = column
            elif self.columns.get(name):
                raise InvalidInput(f"{flag}: there is no column {self.columns[name]!r}. {listing}")
            elif name in required:
                raise InvalidInput(f"found no {name} column; name it with {flag}. {listing}")
        for name in self.context:
            if (column := _match(name, names)) is None:
                raise InvalidInput(f"--context-columns: there is no column {name!r}. {listing}")
            found[CONTEXT + name.removeprefix(CONTEXT)] = column
        for column in found.values():
            if names.count(column) > 1:
                raise InvalidInput(f"the header has {column!r} twice")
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


def _match(wanted: str, names: list[str]) -> str | None:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).casefold().removeprefix(CONTEXT)

    return wanted if wanted in names else next((name for name in names if plain(name) == plain(wanted)), None)


class _Cleaner:
    def __init__(self, found: dict[str, str], required: tuple[str, ...], time_format: str | None) -> None:
        self._found = found
        self._optional = {"propensity", "click_time"} - set(required)
        self._readers: dict[str, tuple[Callable[[pl.Series], pl.Series], str]] = {
            "arm": (_names, f"a name of 1 to {limits.NAME_LENGTH} characters"),
            "experiment": (_names, f"a name of 1 to {limits.NAME_LENGTH} characters"),
            "id": (_ids, f"an id of 1 to {limits.ID_LENGTH} characters"),
            "click": (_clicks, "1 or 0, true or false, or yes or no, with one row for each impression"),
            "propensity": (_propensities, "a number above 0 and at most 1"),
            "position": (_positions, f"a whole number from 0 to {limits.POSITIONS}"),
            "time": (TimeReader(time_format).read, _TIME_WANTED),
            "click_time": (TimeReader(time_format).read, _TIME_WANTED),
        }

    def clean(self, block: pl.DataFrame) -> pl.DataFrame:
        texts = [name for name, kind in block.schema.items() if kind == pl.String]
        block = block.with_columns(_tidied(pl.col(name)).alias(name) for name in texts)
        block = block.filter(pl.any_horizontal(pl.exclude("row").is_not_null()))
        cleaned, problems = [block["row"]], []
        for name, column in self._found.items():
            if name.startswith(CONTEXT):
                cleaned.append(_by_distinct(block[name], _context))
                continue
            read, wanted = self._readers[name]
            try:
                cleaned.append(read(block[name]).alias(name))
            except InvalidInput as error:
                raise InvalidInput(f"row {block['row'][0]}, column {column!r}: {error}") from None
            if len(unread := block.filter(cleaned[-1].is_null()).select("row", pl.col(name).cast(pl.String))):
                if name in self._optional:
                    unread = unread.filter(~pl.col(name).str.to_lowercase().is_in(_ABSENT))
                for row, value in unread.head(1).rows():
                    seen = "it is empty" if value is None else f"found {value[:60]!r}"
                    problems.append((row, f"row {row}, column {column!r}: expected {wanted}, but {seen}"))
        if problems:
            raise InvalidInput(min(problems, key=lambda problem: problem[0])[1])
        return pl.DataFrame(cleaned)


def _tidied(text: pl.Expr) -> pl.Expr:
    text = text.str.strip_chars()
    return pl.when(text != "").then(text)


def _by_distinct(values: pl.Series, read: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Reads each distinct value once, which pays in columns that have few."""
    values = values.cast(pl.String)
    distinct = values.unique().drop_nulls()
    results = pl.select(read(pl.lit(distinct))).to_series()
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
    text = pl.lit(values).cast(pl.String)
    return pl.select(pl.when(text.str.len_chars() <= limits.ID_LENGTH).then(text)).to_series()


def _clicks(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String and ((clicked := values == "1") | (values == "0")).all():
        return clicked

    def read(text: pl.Expr) -> pl.Expr:
        word = _text(text).str.to_lowercase().str.replace(r"[.,]0+(e[+-]?0+)?$", "")
        return word.replace_strict(_CLICKS, default=None, return_dtype=pl.Boolean)

    return _by_distinct(values, read)


def _numbers(values: pl.Series) -> pl.Expr:
    numbers = values.cast(pl.Float64, strict=False)
    if values.dtype == pl.String and numbers.has_nulls():
        numbers = values.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.lit(numbers)


def _propensities(values: pl.Series) -> pl.Series:
    number = _numbers(values)
    return pl.select(pl.when((number > 0) & (number <= 1)).then(number)).to_series()


def _positions(values: pl.Series) -> pl.Series:
    number = _numbers(values)
    fits = number.is_between(0, limits.POSITIONS) & (number == number.floor())
    return pl.select(pl.when(fits).then(number).cast(pl.Int64)).to_series()


class _SeenIds:
    """Eight bytes for each id: sorted runs of their hashes, merged whenever two are of a size."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, ids: pl.Series) -> pl.Series:
        """Marks the ids that are seen for the first time."""
        hashes = ids.hash()
        order = hashes.arg_sort().to_numpy()
        ordered = hashes.to_numpy()[order]
        is_new = hashes.is_first_distinct().to_numpy(writable=True)
        for run in self._runs:
            is_new[order[run.take(run.searchsorted(ordered), mode="clip") == ordered]] = False
        while self._runs and len(self._runs[-1]) <= len(ordered):
            ordered = np.concatenate([self._runs.pop(), ordered])
            ordered.sort()
        if len(ordered):
            self._runs.append(ordered)
        return pl.Series(is_new)
