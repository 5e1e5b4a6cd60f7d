"""A report, as `report --json` prints it. docs/reports.md explains each field."""

from typing import Literal

from msgspec import Struct

from stream_bandit.analysis.gains import Gain
from stream_bandit.analysis.verdict import Verdict

FORMAT = 1

ArmState = Literal["live", "paused", "scheduled", "ended", "idle", "unlisted", "archived", "retired", "other"]
# The policy knows nothing of these: arms that have long been idle, and the row for arms that found no place.
UNLEARNED = ("retired", "other")


class ArmResult(Struct):
    arm: str
    impressions: int
    clicks: int
    mean: float
    interval: tuple[float, float]
    p_best: float
    share: float


class ArmReport(ArmResult):
    state: ArmState
    reward: float
    # Reward per impression, as counted.
    rate: float | None
    value: float | None
    outcomes: dict[str, int]
    # The reward at the values of the time; None in an experiment that has had none.
    earned: float | None
    # None in an experiment without `conversions`.
    conversions: int | None = None
    conversion_value: float | None = None
    # Among `clicks`, those that were past what their unit may teach.
    discounted_clicks: int = 0


class SegmentReport(Struct):
    segment: str
    impressions: int
    clicks: int
    arms: list[ArmResult]
    leader: str | None


class FeatureReport(Struct):
    """How far a feature moves all arms' rewards together, and apart, as shares of the mean reward."""

    feature: str
    on_reward: float
    on_choice: float


class Report(Struct):
    format: int
    experiment: str
    archived: bool
    reward: str
    policy: str
    window: str
    # The streams' progress; None before the first event.
    as_of: str | None
    impressions: int
    clicks: int
    arms: list[ArmReport]
    leader: str | None
    winner: str | None
    verdict: Verdict
    gain_over_even_split: Gain | None
    gain_over_holdout: Gain | None
    # The largest of `segment_count`.
    segments: list[SegmentReport]
    segment_count: int
    # Those that matter most to the choice come first.
    features: list[FeatureReport]
    warnings: list[str]
    earned: float | None
    conversions: int | None = None
    conversion_value: float | None = None
    discounted_clicks: int = 0
