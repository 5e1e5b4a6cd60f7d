"""An experiment as its owner writes it, and as it is kept."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from stream_bandit import limits
from stream_bandit.times import MINUTE, Duration, Time

DEFAULT_WINDOW = 30 * MINUTE


def _integer_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH), BeforeValidator(_integer_as_text)]
Share = Annotated[float, Field(ge=0, le=1)]


class Definition(BaseModel):
    """Immutable. Build a changed one with `model_validate`: `model_copy` would keep cached properties."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Arm(Definition):
    name: Name
    payload: JsonValue = None
    value: float | None = Field(None, ge=0, description="What one click on this arm is worth.")
    paused: bool = False
    start: Time | None = None
    end: Time | None = None
    min_share: Share = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, arm: object) -> object:
        return arm if isinstance(arm, dict | Arm) else {"name": arm}


class Prior(Definition):
    alpha: float = Field(gt=0)
    beta: float = Field(gt=0)


class Holdout(Definition):
    arm: Name
    share: Share


class Period(Definition):
    start: Time
    end: Time


class Experiment(Definition):
    name: Name
    arms: Annotated[tuple[Arm, ...], Field(max_length=limits.ARMS)]
    auto_arms: bool = Field(False, description="Serve any arm that a request names; `arms: auto` for short.")
    reward: Literal["click", "revenue", "count", "outcome"] = "click"
    outcomes: dict[Name, Annotated[float, Field(ge=0)]] = Field({}, max_length=limits.OUTCOMES)
    policy: Literal["thompson", "textbook", "ucb", "epsilon-greedy", "uniform"] = "thompson"
    window: Duration = Field(DEFAULT_WINDOW, gt=0, le=limits.WINDOW)
    prior: Prior | None = None
    temperature: float | None = Field(None, gt=0)
    half_life: Duration | None = Field(None, gt=0)
    epsilon: Share = Field(0.1, description="How often `epsilon-greedy` explores.")
    floor: Share = 0.01
    segment_by: tuple[Name, ...] = ()
    holdout: Holdout | None = None
    sticky: Duration | None = Field(None, gt=0)
    frozen: bool = False
    excluded: tuple[Period, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _expand_auto(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("arms") == "auto":
            return {**fields, "arms": (), "auto_arms": True}
        return fields

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if not self.arms and not self.auto_arms:
            raise ValueError("arms: list at least one arm, or use `arms: auto`")
        for name, times in Counter(arm.name for arm in self.arms).items():
            if times > 1:
                raise ValueError(f"arms: {name!r} is listed {times} times")
        if bool(self.outcomes) != (self.reward == "outcome"):
            raise ValueError("outcomes: `reward: outcome` needs them, and other rewards take none")
        return self

    @cached_property
    def arms_by_name(self) -> dict[str, Arm]:
        return {arm.name: arm for arm in self.arms}

    def segment_of(self, context: Mapping[str, object] | None) -> str:
        """The segment that a context falls in, such as `device=phone, country=NZ`; empty if unsegmented."""
        context = context or {}
        return ", ".join([f"{field}={_segment_text(context.get(field))}" for field in self.segment_by])


def _segment_text(value: object) -> str:
    if value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text[: limits.NAME_LENGTH].replace("\\", "\\\\").replace(",", "\\,")


class StoredExperiment(Definition):
    """`generation` names the experiment's counts and `version` this definition. Both are random, so that
    neither is used again after Redis loses writes."""

    definition: Experiment
    generation: str
    version: str
    archived: bool = False
