"""A table of posterior draws, in the arrays that the kernel reads. A random row is one Thompson sample."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats
from stream_bandit.counts.terms import MISSING, VALUE, category_code, split_terms
from stream_bandit.decisions import kernel
from stream_bandit.decisions.arm_index import ArmIndex, doubles
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.contextual.moments import Scaling
from stream_bandit.models.policies import even_share
from stream_bandit.models.posterior import Posterior
from stream_bandit.rewards import REWARDS

_SPARES = 8


class DrawTable:
    """One segment's draws for the indexed arms. With `arms: auto`, spare columns stand for arms not yet seen."""

    def __init__(
        self, arm_index: ArmIndex, posterior: Posterior, segment: str, rows: int, rng: np.random.Generator
    ) -> None:
        """A contextual posterior brings its own rows."""
        self.arm_index, self.posterior = arm_index, posterior
        experiment, factors = arm_index.experiment, posterior.factors
        # No arm has an empty name, so these get the prior.
        spares = [""] * _SPARES * experiment.auto_arms
        arms = arm_index.arms + spares
        self.facts, self.settings = _facts(experiment, arms), _settings(experiment, posterior, len(spares))
        self.facts[:, kernel.EDGE] = factors.edges_of(arms)
        self.most_rate = REWARDS[experiment.reward].rate.ceiling
        model = posterior.model(experiment, arms, segment)
        scaling, draws, means, self.facts[:, kernel.RATE] = model.scorer(rows, rng)
        self.draws, self.means = _scaled(draws), np.ascontiguousarray(means, np.float32)
        self.scaling, self._categories = _places_of_terms(scaling)
        self.rows = self.draws.shape[2]
        self.settings[kernel.GAP_SCALE] = factors.trust if model.gaps_include_trust else 1
        if not posterior.layout.arms:
            # Nothing is known yet, so a prediction is the best guess there is.
            self.settings[kernel.STANDARD] = self.facts[:, kernel.RATE].max(initial=0)

    def pack_features(self, features: tuple[Any, ...]) -> bytes:
        """`features` has a value or None for each, in the order of `Features.names`."""
        if not (self._categories or len(self.scaling)):
            return b""
        numeric = len(self.scaling)
        terms = [
            -1 if category is None else known.get(category_code(category), -1)
            for known, category in zip(self._categories, features[numeric:])  # noqa: B905
        ]
        numbers, pack = features[:numeric], doubles(numeric + len(terms)).pack
        try:
            return pack(*numbers, *terms)
        except struct.error:
            return pack(*[math.nan if number is None else number for number in numbers], *terms)


def _places_of_terms(scaling: Scaling) -> tuple[Floats, list[dict[int, int]]]:
    """The kernel's row for each numeric feature, and for each categorical one its codes' terms."""
    terms, centres, scales = scaling
    subjects, codes = split_terms(terms)
    by_feature: list[dict[int, int]] = [{} for _ in range(subjects.max() + 1)]
    for term in (subjects >= 0).nonzero()[0].tolist():
        by_feature[subjects[term]][int(codes[term])] = term
    places = np.reshape([(own[VALUE], own.get(MISSING, -1)) for own in by_feature[: len(centres)]], (-1, 2))
    return np.ascontiguousarray(np.column_stack([places, centres, scales])), by_feature[len(centres) :]


def shares(
    experiment: Experiment,
    posterior: Posterior,
    arms: Sequence[str],
    segment: str,
    rng: np.random.Generator,
    now: int,
    rows: int = 4096,
) -> Floats:
    """The chance that each of the distinct eligible `arms` fills the top slot, at its usual value and prediction;
    0 for one that cannot be served."""
    arm_index = ArmIndex(experiment, now, arms)
    if not arm_index.arms:
        return np.zeros(len(arms))
    scores = posterior.scores(experiment, arm_index.arms, segment, rows, rng)
    factors = posterior.usual_factors(experiment, arm_index.arms)
    by_arm = dict(
        zip(arm_index.arms, chances(arm_index, posterior, scores, factors)[0].tolist(), strict=True)
    )
    return np.array([by_arm.get(arm, 0.0) for arm in arms])


def chances(
    arm_index: ArmIndex, posterior: Posterior, scores: Floats, values: Floats | float, slots: int = 1
) -> Floats:
    """Slots x the indexed arms, for scores that are given as arms x rows."""
    facts = _facts(arm_index.experiment, arm_index.arms)
    facts[:, kernel.VALUE] = values
    settings = _settings(arm_index.experiment, posterior, 0)
    return kernel.chances_of(_scaled(scores[:, None]), facts, settings, arm_index.live_ids, slots).clip(0, 1)


def _scaled(draws: NDArray[np.floating[Any]]) -> NDArray[np.float32]:
    """So that single precision serves for rewards of any size."""
    first = draws[:, 0]
    largest = max(float(first.max(initial=0)), -float(first.min(initial=0)), 1e-30)
    return np.ascontiguousarray(draws * (1 / largest), np.float32)


def _facts(experiment: Experiment, arms: list[str]) -> Floats:
    facts = np.zeros((len(arms), len(kernel.FACTS)))
    values, min_shares, holdout = experiment.values, experiment.min_shares, experiment.holdout
    facts[:, kernel.VALUE] = [values.get(arm, math.nan) for arm in arms] if values else math.nan
    if min_shares:
        facts[:, kernel.MIN_SHARE] = [min_shares.get(arm, 0.0) for arm in arms]
    if holdout and holdout.share and holdout.arm in arms:
        facts[arms.index(holdout.arm), kernel.IS_HOLDOUT] = 1
    return facts


def _settings(experiment: Experiment, posterior: Posterior, spares: int) -> Floats:
    factors = posterior.factors
    settings = np.append(np.zeros(kernel.POSITIONS), factors.positions)
    settings[kernel.FLOOR] = even_share(experiment, factors.floor)
    settings[kernel.HOLDOUT] = experiment.holdout.share if experiment.holdout else 0
    settings[kernel.IS_STICKY], settings[kernel.SPARES] = bool(experiment.sticky), spares
    settings[kernel.TRUST], settings[kernel.STANDARD] = factors.trust, factors.standard_prediction
    settings[kernel.GAP_SCALE] = 1
    return settings
