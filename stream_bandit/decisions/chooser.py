"""Makes the decisions of one experiment, from its newest posterior."""

import struct
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.decisions import kernel
from stream_bandit.decisions.arm_index import ArmIndex
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.draw_table import DrawTable
from stream_bandit.decisions.identity import new_id, unit_fraction
from stream_bandit.decisions.requests import (
    NoUsableArm,
    as_list,
    check_fields,
    checked_placement,
    declared_context,
    declared_features,
    plain_numbers,
)
from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.times import SECOND

# No real segment has this name, since each holds an equals sign.
UNSEEN_SEGMENT = "unseen"

_CHECK_EVERY = 10
_STALE_AT_MOST = SECOND
_IDLE_AFTER = 10 * SECOND
_USES_PER_ROW = 64
_RECORD_BYTES, _read_record = kernel.RECORD.size, kernel.RECORD.unpack_from


@dataclass(slots=True)
class _InUse:
    table: DrawTable
    drawn_at: float
    # Between these times it is used without a second look.
    checked_at: float = 0.0
    check_by: float = 0.0
    uses: int = 0


class Chooser:
    """Safe with threads. A changed definition needs a new Chooser."""

    def __init__(
        self, stored: StoredExperiment, posterior: Posterior, budget: DrawBudget, rng: np.random.Generator
    ) -> None:
        self.stored = stored
        self.experiment = experiment = stored.definition
        # Reading a field of a definition costs several times as much as reading these.
        self._name, self._segment_by, self._is_sticky = (
            experiment.name,
            experiment.segment_by,
            experiment.sticky,
        )
        self._holdout_share = experiment.holdout.share if experiment.holdout else 0.0
        self._payloads = {arm.name: arm.payload for arm in experiment.arms}
        self._features = Features(experiment.features) if experiment.features else None
        self._segment_of = lru_cache(limits.SEGMENTS, typed=True)(lambda **said: experiment.segment_of(said))
        self._budget, self._rng, self._random = budget, rng, Random(rng.bytes(16)).random
        self._arm_index: ArmIndex | None = None
        self._tables: dict[str, _InUse] = {}
        self._drawing = threading.Lock()
        self._logs_eligible = self.experiment.log_eligible
        self.follow(posterior)

    def follow(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._seen_segments = set(posterior.segments)

    def decide(
        self,
        now: float,
        arms: Iterable[str | int] | None = None,
        context: Context | None = None,
        unit: str | int | None = None,
        slots: int = 1,
        count: int = 1,
        placement: str | int | None = None,
        values: Mapping[Any, float] | None = None,
        predictions: Mapping[Any, float] | None = None,
    ) -> list[Decision]:
        """`count` slates of `slots` arms, or of all usable arms if there are fewer. Raises InvalidInput."""
        # 1. The table for the request's segment.
        segment, declared, features = WHOLE, None, b""
        if self._segment_by:
            declared = declared_context(self._segment_by, context or {})
            # Unseen ones all get the same belief, so a field with endless values costs one table.
            if (segment := self._segment_of(**declared)) not in self._seen_segments:
                segment = UNSEEN_SEGMENT
        in_use = self._tables.get(segment)
        if in_use is None or not in_use.checked_at <= now < in_use.check_by:
            in_use = self._check(segment, now)
        in_use.uses += count
        table = in_use.table

        # 2. The request, packed for the kernel.
        arm_index, level, group = table.arm_index, 1.0, kernel.BY_CHANCE
        names = arms if type(arms) is list else arm_index.live if arms is None else as_list(arms)
        try:
            ids = arm_index.live_ids if arms is None else arm_index.pack(names)
            bids = arm_index.pack_numbers(values) if values else b""
            predicted = arm_index.pack_numbers(predictions) if predictions else b""
        except ValueError, TypeError, AttributeError, OverflowError, struct.error:
            ids = b""
        if not 0 < len(ids) <= 8 * limits.ARMS:
            raise self._refusal(None if arms is None else names, values, predictions)
        if self._features:
            picked = declared_features(self._features, context or {})
            features, declared = (
                table.pack_features(msgspec.structs.astuple(picked)),
                self._features.context_of(picked),
            )
        if placement is not None:
            placement = checked_placement(placement)
            level = table.posterior.factors.placements.get(placement, 1.0)
        if unit is not None and self._holdout_share:
            group = kernel.INSIDE if unit_fraction(self._name, unit) < self._holdout_share else kernel.OUTSIDE

        # 3. The draw.
        out = bytearray(_RECORD_BYTES * slots * count)
        slots = kernel.decide(
            table.draws, table.means, table.scaling, table.facts, table.settings,
            ids, bids, predicted, features, level, group, slots, self._random(), out,
        )  # fmt: skip
        if slots <= kernel.NO_USABLE_ARM:
            raise self._refusal(None if arms is None else names, values, predictions)

        # 4. The decisions. Where every request is alike, there is nothing for a digest to tell.
        has_digest, decisions = arms is not None or bids or predicted or self._is_sticky, []
        for number in range(slots * count):
            place, is_held, propensity, rate, value, prediction, digest = _read_record(
                out, number * _RECORD_BYTES
            )
            arm = str(names[place])
            decisions.append(
                Decision(
                    new_id(),
                    self._name,
                    arm,
                    propensity,
                    number % slots,
                    self._payloads.get(arm),
                    is_held == 1,
                    digest.decode() if has_digest else None,
                    declared or None,
                    False,
                    placement,
                    value if value >= 0 else None,
                    prediction if prediction >= 0 else None,
                    rate if rate < table.most_rate else table.most_rate,
                )
            )
        if self._logs_eligible:
            usable = self.experiment.usable_arms(map(str, names), int(now))
            for decision in decisions:
                decision.eligible_arms = usable
        return decisions

    def forget_idle(self, now: int) -> None:
        tables = self._tables.copy().items()
        self._tables = {segment: one for segment, one in tables if now - one.checked_at < _IDLE_AFTER}

    def _refusal(self, arms: list[Any] | None, values: object, predictions: object) -> Exception:
        """Raises InvalidInput if a field is malformed; otherwise none of the arms can be served."""
        check_fields(arms=arms, values=plain_numbers(values), predictions=plain_numbers(predictions))
        return NoUsableArm(self.experiment, arms)

    def _check(self, segment: str, now: float) -> _InUse:
        """The segment's table, drawn afresh if it is out of date."""
        with self._drawing:
            experiment, posterior, arm_index = self.experiment, self.posterior, self._arm_index
            if arm_index is None or not arm_index.since <= now < arm_index.until:
                arm_index = self._arm_index = ArmIndex(experiment, int(now))
            in_use = self._tables.get(segment)
            if (
                in_use is None
                or in_use.table.arm_index is not arm_index
                or self._is_due(in_use, posterior, now)
            ):
                if experiment.auto_arms:
                    arm_index.include(
                        [*posterior.layout.arms, *([experiment.holdout.arm] if experiment.holdout else [])]
                    )
                rows = self._budget.spend(len(arm_index.arms), now)
                in_use = self._tables[segment] = _InUse(
                    DrawTable(arm_index, posterior, segment, rows, self._rng), now
                )
            in_use.checked_at, in_use.check_by = now, float(min(now + _CHECK_EVERY, arm_index.until))
            return in_use

    def _is_due(self, in_use: _InUse, posterior: Posterior, now: float) -> bool:
        must = not 0 <= now - in_use.drawn_at < _STALE_AT_MOST
        if in_use.table.posterior is not posterior:
            return must or self._budget.share_left(now) >= 0
        # Redrawing a worn table comes second to following a new posterior.
        return in_use.uses >= _USES_PER_ROW * in_use.table.rows and (
            must or self._budget.share_left(now) == 1
        )
