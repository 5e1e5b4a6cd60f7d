"""Reads a column of times, however they are spelled, and never guesses between day and month."""

import polars as pl

from stream_bandit.errors import InvalidInput

_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"]
_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
# Polars reads a spelling of fixed width seven times as fast, so those are tried first.
_FIXED_CLOCKS = [
    f"%H:%M:%S{fraction}{utc}" for fraction in ("", ".%3f", ".%6f") for utc in ("", "Z", "+00:00")
]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%H:%M:%S%.f UTC", "%H:%M", "%H:%M%#z", "%I:%M:%S %p", "%I:%M %p"]
# Epoch units can be told apart from 1973 on. A small number is more likely a spreadsheet's day count.
_EARLIEST, _LATEST = 1e11, 4.1e12


class TimeReader:
    """Reads one column, block after block. It remembers the spellings that worked, to try them first."""

    def __init__(self, time_format: str | None) -> None:
        self._given = time_format
        self._working: list[str] = [time_format] if time_format else []
        self._slashed: str | None = None

    def read(self, values: pl.Series) -> pl.Series:
        """Epoch milliseconds, and null for what is not a time. A time without a zone is UTC."""
        if values.dtype.is_temporal():
            times = values.cast(pl.Datetime("ms", getattr(values.dtype, "time_zone", None))).cast(pl.Int64)
        else:
            times = self._read_text(values.cast(pl.String))
        return pl.select(pl.when(times.is_between(_EARLIEST, _LATEST)).then(times)).to_series()

    def _read_text(self, texts: pl.Series) -> pl.Series:
        times = _parse(texts, self._working[0]) if self._working else _from_epoch(texts)
        for known in self._working[1:]:
            if times.has_nulls():
                times = times.fill_null(_parse(texts.set(times.is_not_null(), None), known))
        if self._given:
            return times
        if self._working and times.has_nulls():
            times = times.fill_null(_from_epoch(texts))
        while len(unread := texts.filter(times.is_null()).drop_nulls()) and (spelling := self._find(unread)):
            self._working.append(spelling)
            times = times.fill_null(_parse(texts, spelling))
        return times

    def _find(self, unread: pl.Series) -> str | None:
        first = unread.head(1)
        dates = [self._order_of(unread)] if first.str.contains(r"^\d\d?/\d\d?/\d{4}")[0] else _DATES
        for date in dates:
            for spelling in (
                *(f"{date}{gap}{clock}" for gap in " T" for clock in _FIXED_CLOCKS + _CLOCKS),
                date,
            ):
                if spelling not in self._working and not _parse(first, spelling).has_nulls():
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
    return texts.str.to_datetime(spelling, time_unit="ms", strict=False, cache=False).cast(pl.Int64)


def _from_epoch(texts: pl.Series) -> pl.Series:
    number = pl.lit(texts).cast(pl.Float64, strict=False)
    scale = pl.when(number < 1e11).then(1e3).when(number < 1e14).then(1.0).when(number < 1e17).then(1e-3)
    return pl.select((number * scale.otherwise(1e-6)).round().cast(pl.Int64, strict=False)).to_series()
