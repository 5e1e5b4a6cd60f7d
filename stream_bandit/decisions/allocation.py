"""What an ad server in another language needs to decide by itself. docs/allocations.md specifies it."""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from pydantic import ValidationError

from stream_bandit import limits
from stream_bandit.decisions.arm_index import ArmIndex
from stream_bandit.decisions.chooser import UNSEEN_SEGMENT
from stream_bandit.decisions.draw_table import chances
from stream_bandit.errors import BanditError
from stream_bandit.experiments.definition import Arm, Experiment, StoredExperiment
from stream_bandit.models.policies import even_share
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.versions import check_version, version_of

FORMAT: Literal[1] = 1
_USUAL_CELLS = 10_240
_MOST_CELLS = 650_000
_ROWS = (64, 1_024)
_MOST_POSTERIOR_BYTES = 4 * 1024 * 1024


class AllocatedArm(Struct):
    name: str
    payload: Any
    min_share: float
    paused: bool
    start: int | None
    end: int | None


class AllocatedHoldout(Struct):
    arm: str
    share: float


class Split(Struct):
    shares: dict[str, float]
    rankings: list[list[int]]


class Snapshot(Struct):
    """Only for stream_bandit itself: lets the service start, and `rebuild` work, without Redis."""

    experiment: str
    posterior: bytes


class Allocation(Split, kw_only=True):
    format: Literal[1]
    experiment: str
    version: str
    published_at: int
    archived: bool
    arms: list[AllocatedArm]
    auto_arms: bool
    floor: float
    holdout: AllocatedHoldout | None
    segment_by: list[str]
    segments: dict[str, Split]
    snapshot: Snapshot | None = None


class _WithSnapshot(Struct):
    snapshot: Snapshot


def build_allocation(
    stored: StoredExperiment, posterior: Posterior, now: int, rng: np.random.Generator
) -> Allocation:
    experiment = stored.definition
    arms = [] if stored.archived else _known_arms(experiment, posterior)
    names = [arm.name for arm in arms]
    width = max(len(names), 1)
    segments = posterior.segments[: max(0, _MOST_CELLS // (_ROWS[0] * width) - 1)] if names else []
    rows = min(max(_USUAL_CELLS // (width * (len(segments) // 4 + 1)), _ROWS[0]), _ROWS[1])
    arm_index, values = (
        ArmIndex(experiment, now, names),
        posterior.usual_factors(experiment, names, with_bids=False),
    )
    usable = np.isin(names, arm_index.arms)

    def split(segment: str) -> Split:
        if not names:
            return Split({}, [[]])
        scores = posterior.scores(experiment, names, segment, rows, rng)
        rankings = np.lexsort((-scores, -scores * values[:, None]), 0)
        ranks = -rankings.argsort(0)[usable].astype(np.float64)
        shares = chances(arm_index, posterior, ranks, 1.0)[0].tolist() if arm_index.arms else []
        return Split(dict(zip(arm_index.arms, shares, strict=True)), rankings.T.tolist())

    default = split(UNSEEN_SEGMENT if experiment.segment_by else WHOLE)
    holdout = experiment.holdout
    encoded = posterior.encode()
    return Allocation(
        default.shares,
        default.rankings,
        format=FORMAT,
        experiment=experiment.name,
        version=stored.version,
        published_at=now,
        archived=stored.archived,
        arms=[AllocatedArm(a.name, a.payload, a.min_share, a.paused, a.start, a.end) for a in arms],
        auto_arms=experiment.auto_arms and not stored.archived,
        floor=even_share(experiment, posterior.factors.floor),
        holdout=AllocatedHoldout(holdout.arm, holdout.share) if holdout else None,
        segment_by=list(experiment.segment_by),
        segments={segment: split(segment) for segment in segments},
        snapshot=Snapshot(
            stored.model_dump_json(exclude_defaults=True),
            encoded if len(encoded) <= _MOST_POSTERIOR_BYTES else Posterior.empty().encode(),
        ),
    )


def snapshot_in(allocation: bytes) -> tuple[StoredExperiment, Posterior]:
    """Raises BanditError if the allocation is damaged or of another format."""
    try:
        check_version("an allocation", version_of(allocation), FORMAT)
        snapshot = msgspec.json.decode(allocation, type=_WithSnapshot).snapshot
        return StoredExperiment.model_validate_json(snapshot.experiment), Posterior.decode(snapshot.posterior)
    except (msgspec.DecodeError, ValidationError) as error:
        raise BanditError(f"an allocation is damaged: {error}") from None


def _known_arms(experiment: Experiment, posterior: Posterior) -> list[Arm]:
    arms = list(experiment.arms)
    if experiment.auto_arms:
        seen = [name for name in posterior.layout.arms if name not in experiment.arms_by_name]
        arms += [Arm.model_construct(name=name) for name in seen[: limits.UNLISTED_ARMS]]
    return arms
