"""The CSV file of true click rates in a user's scenario: a column for each arm, and a line for each step."""

import csv
import io
import math
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats
from stream_bandit.errors import InvalidInput

_FORM = "the first line must name the arms, and each further line give their rates"


def read_rates(path: Path) -> tuple[list[str], Floats]:
    """The arms, and steps x arms of rates with NaN where an arm is not live."""
    lines = _read_lines(path)
    if len(lines) < 2:
        raise InvalidInput(f"{path}: expected a line of arm names, and then a line of rates for each step")
    (number, arms), *steps = lines
    try:
        _check_names(arms)
        rates = np.empty((len(steps), len(arms)))
        for step, (number, row) in enumerate(steps):  # noqa: B007
            if len(row) != len(arms):
                raise ValueError(f"has {len(row)} fields and the header has {len(arms)}; {_FORM}")
            rates[step] = list(map(_rate, arms, row, strict=True))
    except ValueError as error:
        raise InvalidInput(f"{path}, line {number}: {error}") from None
    return arms, rates


def _read_lines(path: Path) -> list[tuple[int, list[str]]]:
    """Each line's number and fields, without the empty rows and columns that a spreadsheet leaves at the edges.
    Between other lines, one of empty fields is a step in which no arm is live."""
    try:
        text = path.read_text("utf-8-sig")
        separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        lines = [(reader.line_num, [field.strip() for field in row]) for row in reader]
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError, csv.Error:
        raise InvalidInput(f"{path}: not UTF-8 text; save it as CSV in UTF-8") from None
    filled = [index for index, (_, row) in enumerate(lines) if any(row)]
    if not filled:
        return []
    width = max(place for _, row in lines for place, field in enumerate(row, 1) if field)
    return [
        (number, row[:width]) for number, row in lines[filled[0] : filled[-1] + 1] if row not in ([], [""])
    ]


def _check_names(arms: list[str]) -> None:
    if len(arms) > limits.ARMS:
        raise ValueError(f"there may be at most {limits.ARMS} arms")
    for column, arm in enumerate(arms, 1):
        if not 0 < len(arm) <= limits.NAME_LENGTH:
            raise ValueError(f"column {column} needs a name of 1 to {limits.NAME_LENGTH} characters; {_FORM}")
    if all(0 < _number(arm) < 1 for arm in arms):
        raise ValueError(f"these are rates; {_FORM}")
    arm, times = Counter(arms).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{arm!r} is named {times} times")


def _rate(arm: str, text: str) -> float:
    rate = _number(text[:-1]) / 100 if text.endswith("%") else _number(text)
    if text and not 0 <= rate <= 1:
        problem = (
            f"{text[:40]!r} for {arm[:40]!r} is not a rate from 0 to 1, nor empty for an arm that is not live"
        )
        raise ValueError(f"{problem}; {_FORM}" if math.isnan(rate) else problem)
    return rate


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return math.nan
