"""The YAML file of a scenario that a user writes."""

from pathlib import Path

from pydantic import Field, ValidationError

from stream_bandit import limits
from stream_bandit.errors import InvalidInput, describe_invalid
from stream_bandit.experiments.definition import DEFAULT_WINDOW
from stream_bandit.experiments.fields import Definition
from stream_bandit.simulation.rates_file import read_rates
from stream_bandit.simulation.world import World
from stream_bandit.times import DAY, MINUTE, SECOND, Duration
from stream_bandit.yaml_files import read_yaml

_MOST_IMPRESSIONS_PER_STEP = 10**9
_LONGEST_YEARS = 50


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
