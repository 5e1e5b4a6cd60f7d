"""An experiment as its owner writes it, and as it is kept."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator
from pydantic_core import to_json

from stream_bandit import limits
from stream_bandit.experiments.fields import (
    FIRST_FLOOR,
    ConversionRule,
    Definition,
    Holdout,
    Name,
    Period,
    Prior,
    Share,
    Url,
)
from stream_bandit.rewards import REWARDS
from stream_bandit.times import MINUTE, Duration, Time, format_duration

DEFAULT_WINDOW = 30 * MINUTE

if TYPE_CHECKING:
    RewardName = str
else:
    RewardName = Literal[*REWARDS]


class Arm(Definition):
    name: Name
    payload: JsonValue = None
    url: Url | None = Field(None, description="Where a click on this arm leads.")
    value: float | None = Field(
        None, ge=0, le=limits.REWARD_VALUE, description="What one click on this arm is worth."
    )
    paused: bool = False
    start: Time | None = None
    end: Time | None = None
    min_share: Share = 0.0
    attributes: dict[Name, str | bool | float] = Field({}, max_length=limits.ATTRIBUTES)

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, arm: object) -> object:
        return arm if isinstance(arm, dict | Arm) else {"name": arm}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.start is not None and self.end is not None and self.end <= self.start:
            raise ValueError("end: must be after start")
        if self.payload is not None and len(to_json(self.payload)) > limits.PAYLOAD_BYTES:
            raise ValueError(f"payload: must be at most {limits.PAYLOAD_BYTES} bytes of JSON")
        return self

    def is_live(self, now: int) -> bool:
        started = self.start is None or self.start <= now
        return not self.paused and started and (self.end is None or now < self.end)


class Experiment(Definition):
    name: Name
    arms: Annotated[tuple[Arm, ...], Field(max_length=limits.ARMS)]
    auto_arms: bool = Field(False, description="Serve any arm that a request names; `arms: auto` for short.")
    reward: RewardName = "click"
    outcomes: dict[Name, Annotated[float, Field(ge=0, le=limits.REWARD_VALUE)]] = Field(
        {}, max_length=limits.OUTCOMES
    )
    policy: Literal["thompson", "textbook", "ucb", "epsilon-greedy", "uniform"] = "thompson"
    window: Duration = DEFAULT_WINDOW
    conversions: ConversionRule | None = None
    prior: Prior | None = None
    temperature: float | None = Field(None, gt=0)
    half_life: Duration | None = Field(None, gt=0)
    epsilon: Share = Field(0.1, description="How often `epsilon-greedy` explores.")
    floor: Share | None = Field(None, description="By default 1%, and less as traffic grows.")
    segment_by: tuple[Name, ...] = Field((), max_length=limits.SEGMENT_FIELDS)
    features: dict[Name, Literal["numeric", "categorical"]] = Field({}, max_length=limits.FEATURES)
    model: Literal["linear", "mixture"] | None = None
    holdout: Holdout | None = None
    sticky: Duration | None = None
    frozen: bool = False
    log_eligible: bool = Field(False, description="Keep each request's eligible arms for the joined log.")
    excluded: tuple[Period, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _expand_auto(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("arms") == "auto":
            return {**fields, "arms": (), "auto_arms": True}
        if isinstance(fields, dict) and not isinstance(fields.get("arms", ()), list | tuple):
            raise ValueError("arms: expected a list, such as [blue, green], or `auto`")
        return fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_experiment(self)
        return self

    @property
    def exclusion_edges(self) -> tuple[int, ...]:
        """No bucket of counts may grow across these times."""
        return tuple(edge for period in self.excluded for edge in (period.start, period.end))

    @property
    def conversion_window(self) -> int:
        return self.conversions.window if self.conversions else 0

    @property
    def is_paid_by_conversions(self) -> bool:
        return self.conversions is not None and self.reward != "click"

    @property
    def reward_window(self) -> int:
        """How long after an impression its reward can still change."""
        return self.window + self.conversion_window * self.is_paid_by_conversions

    @cached_property
    def is_contextual(self) -> bool:
        return bool(self.features or self.model or any(arm.attributes for arm in self.arms))

    @cached_property
    def arms_by_name(self) -> dict[str, Arm]:
        return {arm.name: arm for arm in self.arms}

    @cached_property
    def min_shares(self) -> dict[str, float]:
        return {arm.name: arm.min_share for arm in self.arms if arm.min_share}

    @cached_property
    def values(self) -> dict[str, float]:
        """Of the arms that have one."""
        return {arm.name: arm.value for arm in self.arms if arm.value is not None}

    @cached_property
    def largest_payload(self) -> int:
        return max((len(to_json(arm.payload)) for arm in self.arms), default=0)

    def live_arms(self, now: int) -> list[str]:
        """The listed arms that are neither paused nor outside their dates."""
        return [arm.name for arm in self.arms if arm.is_live(now)]

    def usable_arms(self, names: Iterable[str], now: int) -> list[str]:
        """Those of `names` that may be served now, each once."""
        distinct, listed = dict.fromkeys(names), self.arms_by_name
        usable = list(distinct if self.auto_arms else filter(listed.__contains__, distinct))
        if restricted := self._restricted_arms:
            return [name for name in usable if name not in restricted or listed[name].is_live(now)]
        return usable

    @cached_property
    def _restricted_arms(self) -> set[str]:
        return {arm.name for arm in self.arms if arm.paused or arm.start is not None or arm.end is not None}

    def next_scheduled_change(self, now: int) -> float:
        """When an arm next starts or ends; infinity if none will."""
        moments = (moment for arm in self.arms for moment in (arm.start, arm.end) if moment is not None)
        return min((moment for moment in moments if moment > now), default=math.inf)

    def segment_of(self, context: Mapping[str, object] | None) -> str:
        """The segment that a context falls in, such as `device=phone, country=NZ`; empty if unsegmented."""
        context = context or {}
        return ", ".join([f"{field}={_segment_text(context.get(field))}" for field in self.segment_by])


def context_text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _segment_text(value: object) -> str:
    return context_text(value)[: limits.NAME_LENGTH].replace("\\", "\\\\").replace(",", "\\,")


class StoredExperiment(Definition):
    """`generation` names the experiment's counts and `version` this definition. Both are random, so that
    neither is used again after Redis loses writes."""

    definition: Experiment
    generation: str
    version: str
    # When `apply --reset` began this generation; 0 for an experiment's first.
    reset_at: int = 0
    archived: bool = False


def _check_experiment(experiment: Experiment) -> None:
    """Raises ValueError, naming the field."""
    _check_fields(experiment)
    _check_shares(experiment)
    if experiment.is_contextual:
        _check_contextual(experiment)


def _check_fields(experiment: Experiment) -> None:
    if not experiment.arms and not experiment.auto_arms:
        raise ValueError("arms: list at least one arm, or use `arms: auto`")
    for name, times in Counter(arm.name for arm in experiment.arms).items():
        if times > 1:
            raise ValueError(f"arms: {name!r} is listed {times} times")
    if len(to_json([arm.payload for arm in experiment.arms])) > limits.ALL_PAYLOADS_BYTES:
        raise ValueError(f"arms: the payloads must total at most {limits.ALL_PAYLOADS_BYTES} bytes")
    for field, longest in (("window", limits.WINDOW), ("sticky", limits.STICKY)):
        if (duration := getattr(experiment, field)) is not None and not 0 < duration <= longest:
            raise ValueError(f"{field}: must be above 0 and at most {format_duration(longest)}")
    if len(set(experiment.segment_by)) < len(experiment.segment_by):
        raise ValueError("segment_by: a field is listed twice")
    if bool(experiment.outcomes) != (experiment.reward == "outcome"):
        raise ValueError("outcomes: `reward: outcome` needs them, and other rewards take none")


def _check_shares(experiment: Experiment) -> None:
    if (
        experiment.holdout
        and not experiment.auto_arms
        and experiment.holdout.arm not in experiment.arms_by_name
    ):
        raise ValueError(f"holdout.arm: {experiment.holdout.arm!r} is not one of the arms")
    shares = {
        "min_share": sum(arm.min_share for arm in experiment.arms),
        "holdout.share": experiment.holdout.share if experiment.holdout else 0.0,
        # A floor as small as the default gives way, so that a fixed 50/50 split needs no `floor: 0`.
        "floor": experiment.floor if experiment.floor and experiment.floor > FIRST_FLOOR else 0.0,
    }
    if (total := sum(shares.values())) > 1 + 1e-9:
        fields = ", ".join(field for field, share in shares.items() if share)
        raise ValueError(f"{fields}: the shares add up to {total:.6g}, which is more than 1")


def _check_contextual(experiment: Experiment) -> None:
    kind = "an experiment with `features`, `model` or arm `attributes`"
    if experiment.segment_by:
        raise ValueError(f"segment_by: {kind} has no segments; declare a categorical feature instead")
    if experiment.policy != "thompson":
        raise ValueError(f"policy: {kind} uses thompson")
    if experiment.prior:
        raise ValueError(f"prior: {kind} does not take it")
    if len(experiment.arms) > limits.CONTEXTUAL_ARMS:
        raise ValueError(f"arms: {kind} may list at most {limits.CONTEXTUAL_ARMS}")
