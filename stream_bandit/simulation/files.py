"""Scenarios that users write: a YAML file, and a CSV file of true click rates."""

import csv
import io
import math
from collections import Counter
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import numpy as np
from pydantic import Field, ValidationError

from stream_bandit import limits
from stream_bandit.arrays import Floats
from stream_bandit.errors import InvalidInput, describe_invalid
from stream_bandit.experiments.definition import DEFAULT_WINDOW, Definition
from stream_bandit.simulation.world import World
from stream_bandit.times import DAY, MINUTE, SECOND, Duration
from stream_bandit.yaml_files import read_yaml

_MOST_IMPRESSIONS_PER_STEP = 10**9
_LONGEST_YEARS = 50
_FORM = "the first line must name the arms, with commas between fields and a point in numbers"


class _ClickDelay(Definition):
    median: Duration = 30 * SECOND
    sigma: float = Field(1.0, ge=0)


class _ScenarioFile(Definition):
    rates: Path
    step: Duration = Field(10 * MINUTE, gt=0)
    impressions_per_step: int = Field(2000, gt=0, le=_MOST_IMPRESSIONS_PER_STEP)
    click_delay: _ClickDelay = _ClickDelay()
    window: Duration = Field(DEFAULT_WINDOW, gt=0, le=limits.WINDOW)


def read_world(path: Path) -> World:
    fields = read_yaml(path)
    if not isinstance(fields, dict):
        raise InvalidInput(f"{path}: expected a YAML scenario, with a line such as `rates: rates.csv`")
    try:
        given = _ScenarioFile.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput(f"{path}: {describe_invalid(error)}") from None
    arms, rates = read_rates(path.parent / given.rates)
    if len(rates) * given.step > _LONGEST_YEARS * 365 * DAY:
        raise InvalidInput(f"{path}: step: the steps must add up to at most {_LONGEST_YEARS} years")
    delay = given.click_delay
    timing = given.step, delay.median, delay.sigma, given.window
    return World(arms, rates[:, None], given.impressions_per_step, *timing)


def read_rates(path: Path) -> tuple[list[str], Floats]:
    """The arms, and steps x arms of rates with NaN where an arm is not live."""
    try:
        reader = csv.reader(io.StringIO(path.read_text("utf-8-sig")), skipinitialspace=True)
        lines = [(reader.line_num, [field.strip() for field in row]) for row in reader]
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except (UnicodeDecodeError, csv.Error):
        raise InvalidInput(f"{path}: not UTF-8 text; save it as CSV in UTF-8") from None
    # A blank line is nothing, but a line of empty fields after the header is a step in which no arm is live.
    lines = list(
        dropwhile(lambda line: not any(line[1]), (line for line in lines if line[1] not in ([], [""])))
    )
    if len(lines) < 2:
        raise InvalidInput(f"{path}: expected a line of arm names, and then a line of rates for each step")
    (number, arms), *steps = lines
    try:
        _check_names(arms)
        rates = np.empty((len(steps), len(arms)))
        for step, (number, row) in enumerate(steps):  # noqa: B007
            if len(row) != len(arms):
                raise ValueError(f"has {len(row)} fields and the header has {len(arms)}; {_FORM}")
            rates[step] = list(map(_rate, arms, row))
    except ValueError as error:
        raise InvalidInput(f"{path}, line {number}: {error}") from None
    return arms, rates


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
        return float(text)
    return math.nan
