"""Makes the decisions of an experiment with `features`: each request's context gives it a table of its own."""

from collections.abc import Sequence
from functools import lru_cache, partial

import msgspec
import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.decisions.dealer import is_worth_a_stock
from stream_bandit.decisions.mismatch import describe_mismatch
from stream_bandit.decisions.requests import as_requested, plain_value
from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.decisions.table import Table, Winners
from stream_bandit.errors import InvalidInput
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.models.belief import arm_values
from stream_bandit.models.posterior import Posterior


class ContextualChooser(Chooser):
    def __init__(
        self, stored: StoredExperiment, posterior: Posterior, budget: DrawBudget, rng: np.random.Generator
    ) -> None:
        super().__init__(stored, posterior, budget, rng)
        self._features = Features(stored.definition.features)
        self._values_of = lru_cache(partial(_unequal_values, stored.definition))
        self._has_values = any(arm.value is not None for arm in stored.definition.arms)

    def decide(
        self,
        now: float,
        arms: Sequence[str | int] | None = None,
        context: Context | None = None,
        unit: str | int | None = None,
        slots: int = 1,
        count: int = 1,
    ) -> list[Decision]:
        features = self._pick(context or {})
        if weights := self.posterior.weights:
            eligible = self._lineup_at(now).eligible(as_requested(arms))
            scores = weights.scores(weights.terms_of(msgspec.structs.astuple(features)), eligible.arms)
            if self._has_values and (values := self._values_of(eligible.arms)) is not None:
                scores *= values
            in_holdout = None if unit is None else self._is_in_holdout(unit)
            if count == 1 == slots:
                decisions = [self._dealer.top(Winners(scores), eligible, in_holdout)]
            else:
                asked = Table(eligible.arms, scores.T), eligible, slots, in_holdout
                is_large = is_worth_a_stock(1, slots, count)
                decisions = self._dealer.stock(*asked).take(count) if is_large else self._dealer.slate(*asked)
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


def _unequal_values(experiment: Experiment, arms: Sequence[str]) -> Floats | None:
    values = arm_values(experiment, arms)
    return None if values.min() == values.max() else values[:, None]
