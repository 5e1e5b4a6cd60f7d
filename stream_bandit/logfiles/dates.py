"""Reads a column of times, however they are spelled, and never guesses between day and month."""

from collections import Counter

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.times import DAY, now

_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"]
_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
# Polars reads a spelling of fixed width seven times as fast, so those are tried first.
_OFFSET = "%:z"
_FIXED_CLOCKS = [
    f"%H:%M:%S{fraction}{zone}"
    for fraction in ("", ".%3f", ".%6f", ".%9f")
    for zone in ("", "Z", "z", " UTC", _OFFSET)
]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%H:%M:%S%.f UTC", "%H:%M", "%H:%M%#z", "%I:%M:%S %p", "%I:%M %p"]
_EPOCH = "epoch"
# Epoch units can be told apart from 1973 on. A small number is more likely a spreadsheet's day count.
_EARLIEST, _LATEST = 1e11, 4.1e12
# Dates that are written as digits alone look like epoch times.
_MONTH, _DAY, _HOUR = r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])"
_YEAR_FIRST = rf"^(199|20\d)\d{_MONTH}{_DAY}({_HOUR}([0-5]\d){{0,2}})?$"
_YEAR_LAST = rf"^({_DAY}{_MONTH}|{_MONTH}{_DAY})20[23]\d{_HOUR}([0-5]\d){{0,2}}$"
_SHORT_YEAR = rf"^\d\d{_MONTH}{_DAY}{_HOUR}([0-5]\d){{1,2}}$"
_WITH_POINT = r"^(\d+)\.0+$"
_YEAR_2001 = 1e12


class TimeReader:
    """Reads one column, block after block. The spelling that has read the most is tried first."""

    def __init__(self, time_format: str | None) -> None:
        self._is_given = bool(time_format)
        self._read_by = Counter({time_format: 0} if time_format else {})
        self._slashed: str | None = None

    def read(self, values: pl.Series) -> pl.Series:
        """Epoch milliseconds, and null for what is not a time. A time without a zone is UTC."""
        if values.dtype.is_temporal():
            times = values.cast(pl.Datetime("ms", getattr(values.dtype, "time_zone", None))).cast(pl.Int64)
        else:
            times = self._read_text(values.cast(pl.String))
        return pl.select(pl.when(times.is_between(_EARLIEST, _LATEST)).then(times)).to_series()

    def _read_text(self, texts: pl.Series) -> pl.Series:
        if not self._read_by:
            if not len(first := texts.filter(texts.str.contains(r"\d")).head(1000)):
                return pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
            self._read_by[_spelling_of_numbers(first.str.strip_chars().str.replace(_WITH_POINT, "$1"))] = 0
        # A spelling is several times slower on a text that it does not fit.
        [(usual, _)] = self._read_by.most_common(1)
        times = _parse(texts, usual)
        self._read_by[usual] += times.count()
        if not len(places := (times.is_null() & texts.is_not_null()).arg_true()):
            return times
        unusual = texts.gather(places).str.strip_chars().str.replace(_WITH_POINT, "$1")
        return times.scatter(places, self._read_unusual(unusual))

    def _read_unusual(self, texts: pl.Series) -> pl.Series:
        times = pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
        known = [spelling for spelling, _ in self._read_by.most_common()]
        # A text such as NA must not end the search.
        may_be_time = texts.str.contains(r"\d")
        while len(unread := texts.filter(is_unread := times.is_null() & may_be_time)):
            if (spelling := known.pop(0) if known else self._find(unread)) is None:
                break
            found = _parse(unread, spelling)
            self._read_by[spelling] += found.count()
            times = times.scatter(is_unread.arg_true(), found)
        return times

    def _find(self, unread: pl.Series) -> str | None:
        if self._is_given:
            return None
        first = unread.head(1)
        dates = [self._order_of(unread)] if first.str.contains(r"^\d\d?/\d\d?/\d{4}")[0] else _DATES
        for date in dates:
            for spelling in (
                *(f"{date}{gap}{clock}" for gap in " Tt" for clock in _FIXED_CLOCKS + _CLOCKS),
                date,
            ):
                if spelling not in self._read_by and not _parse(first, spelling).has_nulls():
                    return spelling
        return None

    def _order_of(self, texts: pl.Series) -> str:
        if self._slashed is None:
            day_first = texts.str.contains(r"^(1[3-9]|[23]\d)/").any()
            if day_first == texts.str.contains(r"^\d\d?/(1[3-9]|[23]\d)/").any():
                clock = {0: "", 1: " %H:%M"}.get(texts[0].count(":"), " %H:%M:%S")
                raise InvalidInput(
                    f"{texts[0]!r} may have its day or its month first; give --time-format "
                    f"'{_DAY_FIRST}{clock}' or '{_MONTH_FIRST}{clock}'"
                )
            self._slashed = _DAY_FIRST if day_first else _MONTH_FIRST
        return self._slashed


def _spelling_of_numbers(first: pl.Series) -> str:
    """Whether a column's numbers are epoch times or dates, going by most of its first cells."""

    def mostly(pattern: str) -> bool:
        return 2 * int(first.str.contains(pattern).sum()) > len(first)

    if mostly(_YEAR_FIRST):
        return "%Y%m%d%H%M%S"[: len(first.filter(first.str.contains(_YEAR_FIRST))[0]) - 2]
    as_epoch = _from_epoch(first).drop_nulls()
    if mostly(_YEAR_LAST) or (mostly(_SHORT_YEAR) and not _YEAR_2001 < as_epoch[0] < now() + 365 * DAY):
        raise InvalidInput(
            f"{first[0]!r} may be a date or an epoch time; give --time-format, such as '%y%m%d%H%M', "
            f"'%d%m%Y%H' or '{_EPOCH}'"
        )
    return _EPOCH


def _parse(texts: pl.Series, spelling: str) -> pl.Series:
    if spelling == _EPOCH:
        return _from_epoch(texts)
    if spelling.count("%H") + spelling.count("%I") > spelling.count("%M"):
        # Polars takes no hour without a minute.
        return _parse(texts + " 00", spelling + " %M")
    if spelling.endswith(tuple(each for each in _FIXED_CLOCKS if each.endswith(_OFFSET))):
        # With its offset apart, such as +01:00, the rest has a fixed width.
        offsets = texts.str.tail(6)
        distinct = offsets.unique()
        ahead = -_parse("1970-01-01 00:00" + distinct, "%Y-%m-%d %H:%M" + _OFFSET)
        local = _parse(texts.str.head(-6), spelling.removesuffix(_OFFSET))
        return local - offsets.replace_strict(distinct, ahead)
    return texts.str.to_datetime(spelling, time_unit="ms", strict=False, cache=False).cast(pl.Int64)


def _from_epoch(texts: pl.Series) -> pl.Series:
    number = pl.lit(texts).cast(pl.Float64, strict=False)
    scale = pl.when(number < 1e11).then(1e3).when(number < 1e14).then(1.0).when(number < 1e17).then(1e-3)
    return pl.select((number * scale.otherwise(1e-6)).round().cast(pl.Int64, strict=False)).to_series()
