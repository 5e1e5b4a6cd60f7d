"""What decisions and reports ask of a posterior about some arms. The plain and contextual models both answer."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats
from stream_bandit.counts.terms import INTERCEPT
from stream_bandit.models.belief import Belief, Estimates, sampled_estimates
from stream_bandit.models.contextual.moments import Scaling
from stream_bandit.models.contextual.weights import Weights
from stream_bandit.models.policies import POLICIES, untied

_INTERCEPT_ONLY = Scaling(np.array([INTERCEPT]), np.empty(0), np.empty(0))


class Scorer(NamedTuple):
    """For a request with terms x, an arm's scores are x · draws[arm], and its rate is rates[arm] x · means[arm]."""

    scaling: Scaling
    # Arms x terms x rows, and arms x terms.
    draws: NDArray[np.floating[Any]]
    means: Floats
    rates: Floats


class Model(Protocol):
    """Results leave out values and predictions. All but the scorer's are for the typical visitor."""

    @property
    def gaps_include_trust(self) -> bool:
        """Whether a digest's gap to the rival is the whole log ratio that the model expects, trust and context
        included. Otherwise it is that of the raw predictions, and fit applies the trust."""

    def scorer(self, rows: int, rng: np.random.Generator) -> Scorer:
        """By the experiment's policy. A model may bring its own number of rows."""

    def scores(self, rows: int, rng: np.random.Generator) -> Floats:
        """Arms x rows, by the experiment's policy."""

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        """Rows x arms of the reward per impression, whatever the policy."""

    def estimates(self) -> Estimates: ...


class PlainModel(NamedTuple):
    """Without features. Its scorer is that of a regression whose only term is the intercept."""

    belief: Belief
    gaps_include_trust: bool = False

    def scorer(self, rows: int, rng: np.random.Generator) -> Scorer:
        rates = self.belief.mean_rate()
        return Scorer(_INTERCEPT_ONLY, self.scores(rows, rng)[:, None], np.ones((len(rates), 1)), rates)

    def scores(self, rows: int, rng: np.random.Generator) -> Floats:
        return POLICIES[self.belief.experiment.policy](self.belief, rows, rng)

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        return self.belief.draw(rows, rng)

    def estimates(self) -> Estimates:
        return self.belief.estimates()


class ContextualModel(NamedTuple):
    """`belief` gives the click rate, where the weights are those of another reward."""

    belief: Belief
    weights: Weights
    arms: Sequence[str]
    gaps_include_trust: bool = True

    def scorer(self, rows: int, rng: np.random.Generator) -> Scorer:
        weights = self.weights
        means = weights.mean.T[weights.columns_of(self.arms)]
        typical = means @ weights.typical
        # Each arm's means are relative to its own level, so that gaps to rivals say what the context alone does.
        typical = np.maximum(typical, 0.05 * np.abs(typical).max(initial=0) or 1.0)
        is_click = self.belief.experiment.reward == "click"
        rates = typical * weights.corrections_of(self.arms) if is_click else self.belief.mean_rate()
        return Scorer(weights.scaling, weights.draws_of(self.arms, rng), means / typical[:, None], rates)

    def scores(self, rows: int, rng: np.random.Generator) -> Floats:
        scores = self.weights.typical_scores(self.arms, rng)
        return untied(scores[:, rng.integers(scores.shape[1], size=rows)], rng)

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        return self.weights.beliefs(self.arms, rows, rng)

    def estimates(self) -> Estimates:
        return sampled_estimates(self.weights.typical_means(self.arms), self.draw)
