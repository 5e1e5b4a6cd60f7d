"""Makes the decisions of an experiment with `features`: each request's context gives it a table of its own."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.decisions.mismatch import describe_mismatch
from stream_bandit.decisions.requests import (
    Eligible,
    Requested,
    as_requested,
    eligible_among,
    not_names,
    plain_value,
)
from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.decisions.table import Table, Winners
from stream_bandit.errors import InvalidInput
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.belief import arm_values
from stream_bandit.models.posterior import Posterior

_ARMS_REMEMBERED = 100_000


class _Lists:
    """What each list of arms comes to, until an arm starts or ends. Values are None if all are alike."""

    def __init__(self, since: int, until: float) -> None:
        self.since, self.until = since, until
        self.known: dict[Requested, tuple[Eligible, Floats | None]] = {}
        self.arms = 0


class ContextualChooser(Chooser):
    def __init__(
        self, stored: StoredExperiment, posterior: Posterior, budget: DrawBudget, rng: np.random.Generator
    ) -> None:
        super().__init__(stored, posterior, budget, rng)
        self._features = Features(stored.definition.features)
        self._lists = _Lists(0, 0)

    def decide(
        self,
        now: int,
        arms: Sequence[str | int] | None = None,
        context: Context | None = None,
        unit: str | int | None = None,
        slots: int = 1,
        count: int = 1,
    ) -> list[Decision]:
        features = self._pick(context or {})
        if weights := self.posterior.weights:
            eligible, values = self._eligible(as_requested(arms), now)
            scores = weights.scores(weights.terms_of(msgspec.structs.astuple(features)), eligible.arms)
            if values is not None:
                scores *= values
            in_holdout = None if unit is None else self._is_in_holdout(unit)
            if count == slots == 1:
                decisions = [self._draw_once(Winners(scores), eligible, in_holdout)]
            else:
                decisions = self._new_stock(Table(eligible.arms, scores.T), eligible, slots, in_holdout).take(
                    count
                )
        else:
            decisions = super().decide(now, arms, None, unit, slots, count)
        declared = msgspec.to_builtins(features) or None
        for decision in decisions:
            decision.context = declared
        return decisions

    def _pick(self, context: Context) -> msgspec.Struct:
        try:
            return self._features.pick(context)
        except msgspec.ValidationError:
            plain = {name: plain_value(context.get(name)) for name in self._features.names}
        try:
            return self._features.pick(plain)
        except msgspec.ValidationError as error:
            raise InvalidInput(describe_mismatch(error, "context")) from None

    def _eligible(self, requested: Requested, now: int) -> tuple[Eligible, Floats | None]:
        lists = self._lists
        if not lists.since <= now < lists.until or lists.arms > _ARMS_REMEMBERED:
            lists = self._lists = _Lists(now, self.experiment.next_scheduled_change(now))
        try:
            known = lists.known.get(requested)
        except TypeError:
            raise not_names() from None
        if known is None:
            eligible = eligible_among(self.experiment, requested, now)
            values = arm_values(self.experiment, eligible.arms)
            known = lists.known[requested] = (
                eligible,
                None if len(set(values.tolist())) == 1 else values[:, None],
            )
            lists.arms += len(requested or eligible.arms)
        return known
