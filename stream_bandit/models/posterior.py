"""One experiment's posterior: the small snapshot that fit writes and every decision reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.errors import BanditError
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.belief import Belief, Estimates
from stream_bandit.models.contextual.weights import Weights
from stream_bandit.models.factors import Factors, arm_values
from stream_bandit.models.model import ContextualModel, Model, PlainModel
from stream_bandit.models.priors import fixed_prior
from stream_bandit.rewards import REWARDS
from stream_bandit.versions import Versioned, check_version, version_of

__all__ = ["WHOLE", "Estimates", "Layout", "Posterior"]

FORMAT = 2
# The segment that stands for the whole experiment.
WHOLE = ""


@dataclass(frozen=True, eq=False)
class Layout:
    """Which segment and arm each row of parameters is for. `segments[0]` is WHOLE."""

    segments: list[str]
    arms: list[str]
    segment: Ints
    arm: Ints

    @cached_property
    def rows(self) -> dict[tuple[str, str], int]:
        segments = map(self.segments.__getitem__, self.segment.tolist())
        arms = map(self.arms.__getitem__, self.arm.tolist())
        return dict(zip(zip(segments, arms, strict=True), range(len(self.arm)), strict=True))

    def rows_in(self, segment: str) -> Ints:
        number = self._segment_numbers.get(segment, -1)
        return np.flatnonzero(self.segment == number)

    @cached_property
    def _segment_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.segments)}

    def extended(self, added: Sequence[tuple[str, str]]) -> Layout:
        segments = self._segment_numbers.copy()
        arms = {name: index for index, name in enumerate(self.arms)}
        segment = [segments.setdefault(name, len(segments)) for name, _ in added]
        arm = [arms.setdefault(name, len(arms)) for _, name in added]
        return Layout(list(segments), list(arms), np.append(self.segment, segment), np.append(self.arm, arm))


class _Encoded(Versioned):
    fitted_at: int
    segments: list[str]
    arms: list[str]
    segment: bytes
    arm: bytes
    size_columns: list[str]
    parameters: bytes
    levels: dict[str, float]
    segment_variance: float | None
    weights: bytes | None = None
    factors: Factors = msgspec.field(default_factory=Factors)


@dataclass(frozen=True, eq=False)
class Posterior:
    """`parameters` has alpha, beta and the size columns for each row of `layout`, and last for the prior.

    An arm with no row in a segment borrows from the whole experiment: its rate there times the segment's level,
    with `segment_variance` added on the natural scale. If that is None, it gets the prior.

    A contextual experiment also has `weights`. They answer here for a typical visitor, in place of `parameters`.
    """

    layout: Layout
    parameters: Floats
    size_columns: list[str] = field(default_factory=list)
    fitted_at: int = 0
    levels: dict[str, float] = field(default_factory=dict)
    segment_variance: float | None = None
    weights: Weights | None = None
    factors: Factors = field(default_factory=Factors)

    @classmethod
    def empty(cls) -> Self:
        """Knows nothing, so every arm gets the experiment's own prior."""
        return cls(Layout([WHOLE], [], np.empty(0, np.int64), np.empty(0, np.int64)), np.empty((0, 2)))

    @property
    def segments(self) -> list[str]:
        """The segments that have counts, without WHOLE."""
        return self.layout.segments[1:]

    def model(self, experiment: Experiment, arms: Sequence[str], segment: str) -> Model:
        belief = self.belief(experiment, arms, segment)
        return ContextualModel(belief, self.weights, arms) if self.weights else PlainModel(belief)

    def scores(
        self, experiment: Experiment, arms: Sequence[str], segment: str, rows: int, rng: np.random.Generator
    ) -> Floats:
        """Arms x rows, by the experiment's policy, before values and predictions."""
        return self.model(experiment, arms, segment).scores(rows, rng)

    def usual_factors(self, experiment: Experiment, arms: Sequence[str], with_bids: bool = True) -> Floats:
        """Each arm's value, times what its usual predictions make of its rate. Requests' latest bids stand in
        for a value that is not listed."""
        values = arm_values((self.factors.bids if with_bids else {}) | experiment.values, arms)
        return np.asarray(values * np.exp(self.factors.trust * self.factors.edges_of(arms)))

    def draws(
        self, experiment: Experiment, arms: Sequence[str], segment: str, rows: int, rng: np.random.Generator
    ) -> Floats:
        """Rows x arms of the reward per impression, usual factors included, whatever the policy."""
        return self.model(experiment, arms, segment).draw(rows, rng) * self.usual_factors(experiment, arms)

    def estimates(self, experiment: Experiment, arms: Sequence[str], segment: str) -> Estimates:
        """Of the same quantity as `draws`."""
        found = self.model(experiment, arms, segment).estimates()
        return Estimates(*(np.array(found) * self.usual_factors(experiment, arms)))

    def belief(self, experiment: Experiment, arms: Sequence[str], segment: str) -> Belief:
        parameters = self.parameters_of(experiment, [(segment, arm) for arm in arms])
        known = self.parameters_for(experiment)[self.layout.rows_in(segment)]
        both = np.concatenate([known, parameters]) if len(known) < len(arms) else known
        exposure = float(REWARDS[experiment.reward].rate.exposure_of(both[:, 0], both[:, 1]).sum())
        row = self.layout.rows.get
        trailing = self.factors.trailing_of([row((segment, arm)) or row((WHOLE, arm), -1) for arm in arms])
        return Belief(experiment, parameters, exposure, trailing)

    def parameters_of(self, experiment: Experiment, wanted: Sequence[tuple[str, str]]) -> Floats:
        """A row for each segment and arm, seen or not."""
        known, parameters = self.layout.rows, self.parameters_for(experiment)
        rows = [known.get(pair, -1) for pair in wanted]
        found = parameters[rows]
        if self.segment_variance is not None and -1 in rows:
            unseen = [place for place, row in enumerate(rows) if row < 0 and wanted[place][0] != WHOLE]
            borrowed = parameters[[known.get((WHOLE, wanted[place][1]), -1) for place in unseen]]
            levels = np.array([self.levels.get(wanted[place][0], 1.0) for place in unseen])
            rate, alpha, beta = REWARDS[experiment.reward].rate, borrowed[:, 0], borrowed[:, 1]
            variance = rate.natural_variance(alpha, beta) + self.segment_variance
            borrowed[:, 0], borrowed[:, 1] = rate.matching(rate.mean(alpha * levels, beta), variance)
            found[unseen] = borrowed
        return found

    def parameters_for(self, experiment: Experiment) -> Floats:
        """`parameters` in the experiment's columns: a new definition may be seen before its first fit."""
        columns = REWARDS[experiment.reward].size_columns(experiment.outcomes)
        if len(self.parameters) and columns == self.size_columns:
            return self.parameters
        parameters = np.tile(fixed_prior(experiment), (len(self.layout.arm) + 1, 1))
        if len(self.parameters):
            parameters[:, :2] = self.parameters[:, :2]
            for column in set(columns) & set(self.size_columns):
                stored = self.parameters[:, 2 + self.size_columns.index(column)]
                parameters[:, 2 + columns.index(column)] = stored
        return parameters

    def encode(self) -> bytes:
        layout = self.layout
        return msgspec.msgpack.encode(
            _Encoded(
                format=FORMAT,
                fitted_at=int(self.fitted_at),
                segments=layout.segments,
                arms=layout.arms,
                segment=layout.segment.astype("<u2").tobytes(),
                arm=layout.arm.astype("<u2").tobytes(),
                size_columns=self.size_columns,
                parameters=self.parameters.astype("<f8").tobytes(),
                levels=self.levels,
                segment_variance=self.segment_variance,
                weights=self.weights.encode() if self.weights else None,
                factors=self.factors,
            )
        )

    @classmethod
    def decode(cls, blob: bytes) -> Self:
        """Raises BanditError if the blob is damaged or of another format."""
        try:
            check_version("a posterior", version_of(blob, msgspec.msgpack.decode), FORMAT)
            stored = msgspec.msgpack.decode(blob, type=_Encoded)
            parameters = np.frombuffer(stored.parameters, "<f8").reshape(-1, 2 + len(stored.size_columns))
            segment, arm = (np.frombuffer(b, "<u2").astype(np.int64) for b in (stored.segment, stored.arm))
            weights = Weights.decode(stored.weights) if stored.weights else None
        except (msgspec.DecodeError, ValueError) as error:
            raise BanditError(f"a posterior is damaged: {error}") from None
        layout = Layout(stored.segments, stored.arms, segment, arm)
        borrowing = stored.levels, stored.segment_variance
        return cls(
            layout, parameters, stored.size_columns, stored.fitted_at, *borrowing, weights, stored.factors
        )
