"""Reads a column of cells as names, clicks or numbers. Null stands for a cell that cannot be read."""

import json
from collections.abc import Callable
from contextlib import suppress

import polars as pl

from stream_bandit import limits

_CLICKS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), False
)
# What a table library makes of a whole number, in a column that had a gap.
WHOLE_WITH_POINT = r"^(\d+)[.,]0+$"
_GROUPED = r"^[1-9]\d{0,2}((,\d{2,3})*,\d{3}|(\.\d{3})+|([\s'\u2019]\d{3})+)$"
_ITEM = r""""(?:[^"\\]|\\.)*"|'[^']*'|[^,;|\s][^,;|]*"""


def tidied(cells: pl.Expr) -> pl.Expr:
    text = cells.cast(pl.String).str.strip_chars()
    return pl.when(text != "").then(text)


def contexts(values: pl.Series) -> pl.Series:
    def read(text: pl.Expr) -> pl.Expr:
        lower = text.str.to_lowercase()
        return pl.when(lower.is_in(["true", "false"])).then(lower).otherwise(_text(text))

    return _by_distinct(values, read)


def names(values: pl.Series) -> pl.Series:
    return _by_distinct(values, _name)


def arms(values: pl.Series) -> pl.Series:
    return _by_distinct(values, lambda text: _name(text).str.replace(WHOLE_WITH_POINT, "$1"))


def lists_of_arms(values: pl.Series) -> pl.Series:
    """Sorted, and with each arm once. In text, quotes let a name hold a separator."""
    if values.dtype.is_nested():
        lists = values.cast(pl.List(pl.String))
    else:
        lists = (
            values.cast(pl.String).str.replace(r"(?s)^\s*[\[{(](.*)[\]})]\s*$", "$1").str.extract_all(_ITEM)
        )
    items = lists.explode().unique().drop_nulls()
    read = arms(pl.Series([_unquoted(item) for item in items], dtype=pl.String))
    named = pl.element().replace_strict(items, read, default=None, return_dtype=pl.String)
    # `list.sort` takes ten times as long.
    return lists.list.eval(named.drop_nulls().unique().sort())


def ids(values: pl.Series) -> pl.Series:
    texts = values.cast(pl.String).str.strip_chars()
    return pl.select(pl.when(texts.str.len_chars().is_between(1, limits.ID_LENGTH)).then(texts)).to_series()


def rounded_ids(values: pl.Series) -> pl.Series:
    """Those of `values` that a spreadsheet took for numbers, of which it keeps 15 digits and shows fewer."""
    if len(shortened := values.filter(values.str.contains(r"^\d([.,]\d+)?[eE]\+\d+$"))):
        return shortened
    if not values.head(1000).str.contains(r"^\d{14}[1-9]0+$").any():
        return shortened
    long = values.filter(values.str.contains(r"^\d{16,}$")).unique(maintain_order=True)
    lost = "".join(long.str.slice(15))
    # So many zeros are no coincidence.
    return long if len(lost) >= 6 and not lost.strip("0") else shortened


def clicks(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Boolean:
        return values
    one, zero = (1, 0) if values.dtype.is_numeric() else ("1", "0")
    if ((clicked := values == one) | (values == zero)).all():
        return clicked

    def read(text: pl.Expr) -> pl.Expr:
        word = _text(text).str.to_lowercase().str.replace(r"[.,]0+(e[+-]?0+)?$", "")
        return word.replace_strict(_CLICKS, default=None, return_dtype=pl.Boolean)

    return _by_distinct(values, read)


def costs(values: pl.Series) -> pl.Series:
    """A cost is the negative of a reward."""
    number = _numbers(values)
    return pl.select(pl.when((number == -1) | (number == 0)).then(number == -1)).to_series()


def counts(values: pl.Series) -> pl.Series:
    """A whole number has no decimals, so 4,200 and 4.200 are both over four thousand. 4.000 may be either."""
    if not values.dtype.is_numeric():
        texts = _by_distinct(values, _text)
        is_grouped = texts.str.contains(_GROUPED)
        if texts.str.contains(r"^(0|\d{4,})[.,]000$").any():
            is_grouped &= ~texts.str.contains(WHOLE_WITH_POINT)
        elif texts.str.contains(r"^\d{1,3}\.000$").all():
            texts = texts.clear(len(texts))
        values = texts.str.replace_all(r"\D", "").zip_with(is_grouped.fill_null(False), texts)
    return _whole(values, limits.REWARD_VALUE)


def counts_or_blanks(values: pl.Series) -> pl.Series:
    """Platforms leave a blank or dashes where there were no clicks."""
    is_blank = values.cast(pl.String).str.contains(r"^[\s\u2013\u2014-]*$").fill_null(True)
    return pl.select(pl.when(is_blank).then(0).otherwise(counts(values))).to_series()


def propensities(values: pl.Series) -> pl.Series:
    number = _numbers(values)
    return pl.select(pl.when((number > 0) & (number <= 1)).then(number)).to_series()


def features(values: pl.Series) -> pl.Series:
    number = _numbers(values)
    # 1,234 may be a little over one, or over a thousand.
    is_unclear = pl.lit(values).cast(pl.String).str.contains(r"^\s*-?[1-9]\d{0,2},\d{3}\s*$")
    return pl.select(pl.when((number.abs() <= limits.REWARD_VALUE) & ~is_unclear).then(number)).to_series()


def positions(values: pl.Series) -> pl.Series:
    return _whole(values, limits.POSITIONS)


def _by_distinct(values: pl.Series, read: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Reads each distinct value once, which pays in columns that have few."""
    values = values.cast(pl.String)
    distinct = values.unique().drop_nulls()
    results = pl.select(read(tidied(pl.lit(distinct)))).to_series()
    if results.equals(distinct, check_dtypes=True):
        return values
    return values.replace_strict(distinct, results, default=None, return_dtype=results.dtype)


def _text(text: pl.Expr) -> pl.Expr:
    # A space between separator and quote leaves the quotes in the cell; macOS stores accents apart.
    return text.str.strip_chars("\0").str.replace(r'(?s)^"(.*)"$', "$1").str.normalize("NFC")


def _name(text: pl.Expr) -> pl.Expr:
    return pl.when(_text(text).str.len_chars().is_between(1, limits.NAME_LENGTH)).then(_text(text))


def _unquoted(item: str) -> str:
    if item.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(item))
    return item[1:-1] if item[:1] == item[-1:] == "'" else item


def _numbers(values: pl.Series) -> pl.Expr:
    numbers = values.cast(pl.Float64, strict=False)
    if values.dtype == pl.String and numbers.has_nulls():
        numbers = values.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.lit(numbers)


def _whole(values: pl.Series, most: float) -> pl.Series:
    number = _numbers(values)
    fits = number.is_between(0, most) & (number == number.floor())
    return pl.select(pl.when(fits).then(number).cast(pl.Int64)).to_series()
