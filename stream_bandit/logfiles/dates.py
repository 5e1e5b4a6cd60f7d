"""Reads a column of times, however they are spelled, and never guesses between day and month."""

from collections import Counter

import polars as pl

from stream_bandit.errors import InvalidInput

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


class TimeReader:
    """Reads one column, block after block. The spelling that has read the most is tried first."""

    def __init__(self, time_format: str | None) -> None:
        self._is_given = bool(time_format)
        self._read_by = Counter({time_format or _EPOCH: 0})
        self._slashed: str | None = None

    def read(self, values: pl.Series) -> pl.Series:
        """Epoch milliseconds, and null for what is not a time. A time without a zone is UTC."""
        if values.dtype.is_temporal():
            times = values.cast(pl.Datetime("ms", getattr(values.dtype, "time_zone", None))).cast(pl.Int64)
        else:
            times = self._read_text(values.cast(pl.String))
        return pl.select(pl.when(times.is_between(_EARLIEST, _LATEST)).then(times)).to_series()

    def _read_text(self, texts: pl.Series) -> pl.Series:
        # A spelling is several times slower on a text that it does not fit.
        [(usual, _)] = self._read_by.most_common(1)
        times = _parse(texts, usual)
        self._read_by[usual] += times.count()
        if not len(places := (times.is_null() & texts.is_not_null()).arg_true()):
            return times
        return times.scatter(places, self._read_unusual(texts.gather(places).str.strip_chars()))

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


def _parse(texts: pl.Series, spelling: str) -> pl.Series:
    if spelling == _EPOCH:
        return _from_epoch(texts)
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
