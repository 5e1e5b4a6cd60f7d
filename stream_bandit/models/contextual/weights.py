"""A contextual posterior as decisions need it: draws of each arm's weights, which score any context."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts.terms import MISSING, VALUE, category_code, split_terms
from stream_bandit.models.contextual.moments import Scaling

# A number further from its mean than this many standard deviations counts as this far.
_FARTHEST = 6.0

# A feature's index, the columns of its value and of its being missing, its centre and its scale.
_Numeric = tuple[int, int, int, float, float]
# A feature's index, and the column of each category's code.
_Categorical = tuple[int, dict[int, int]]


class Importance(msgspec.Struct, array_like=True):
    """Standard deviations of the expected reward over the contexts seen, as shares of the mean reward."""

    feature: str
    # How much the feature moves all arms together, and how much it moves them apart.
    on_reward: float
    on_choice: float


class _Encoded(msgspec.Struct, array_like=True):
    arms: list[str]
    terms: list[int]
    centre: list[float]
    scale: list[float]
    typical: list[float]
    mean: bytes
    draws: bytes
    temperature: float
    importance: list[Importance]


@dataclass(frozen=True, eq=False)
class Weights:
    """After `arms` comes one more, which stands for any arm that the fit did not know."""

    arms: list[str]
    scaling: Scaling
    # The mean of each term, at the top position.
    typical: Floats
    # Terms x arms, and terms x arms x rows. The draws are `temperature` times as wide as the posterior.
    mean: Floats
    draws: NDArray[np.float32]
    temperature: float
    importance: list[Importance]

    def terms_of(self, context: Sequence[Any]) -> list[float]:
        """`context` has a value or None for each feature, in the order of `Features.names`."""
        blank, numeric, categorical = self._plan
        terms = blank.copy()
        for feature, column, missing_column, centre, scale in numeric:
            if (value := context[feature]) is None:
                terms[missing_column] = 1.0
            elif -_FARTHEST < (scaled := (value - centre) / scale) < _FARTHEST:
                terms[column] = scaled
            else:
                terms[column] = math.copysign(_FARTHEST, scaled)
        for feature, columns in categorical:
            if (value := context[feature]) is not None:
                terms[columns.get(category_code(value), -1)] = 1.0
        # The spare last place took the terms that the fit has not seen.
        terms.pop()
        return terms

    def scores(self, terms: Sequence[float] | Floats, arms: Sequence[str]) -> NDArray[np.float32]:
        """Arms x rows of the expected reward."""
        columns, unknown = self._places_of(tuple(arms))
        vector, rows = np.fromiter(terms, np.float32, len(terms)), self.draws.shape[2]
        # Copying an arm's draws costs a few times as much as scoring them.
        are_few = 4 * len(arms) < len(self.arms)
        draws = self.draws.take(columns, 1).reshape(len(vector), -1) if are_few else self._flat
        scores: NDArray[np.float32] = vector.dot(draws).reshape(-1, rows)
        if not are_few:
            scores = scores.take(columns, 0)
        # Unknown arms share their draws, so each takes them in another order.
        for place in unknown:
            scores[place] = scores[place].take(_order(place, rows))
        return scores

    def beliefs(self, arms: Sequence[str], rows: int, rng: np.random.Generator) -> Floats:
        """Rows x arms of the expected reward over all traffic, at the posterior's own width."""
        mean = (self.typical @ self.mean)[self.columns_of(arms)]
        deviations = (self.scores(self.typical, arms).T - mean) / self.temperature
        # The draws are few, so rows are random blends of them, with the same covariance.
        beliefs: Floats = (
            mean + rng.standard_normal((rows, len(deviations))) @ deviations / len(deviations) ** 0.5
        )
        return beliefs

    def likely_terms(self, count: int, rng: np.random.Generator) -> Floats:
        """Made-up contexts, with each feature drawn by itself as the traffic has it."""
        subject, code = split_terms(self.scaling.terms)
        numeric = len(self.scaling.centre)
        terms = np.tile(self.typical * (subject < numeric), (count, 1))
        numbers = (subject >= 0) & (subject < numeric) & (code == VALUE)
        terms[:, numbers] = rng.standard_normal((count, numeric))
        for feature in np.unique(subject[subject >= numeric]):
            chosen = self.typical[subject == feature].cumsum().searchsorted(rng.random(count))
            terms[:, subject == feature] = chosen[:, None] == np.arange(np.count_nonzero(subject == feature))
        return terms

    def columns_of(self, arms: Sequence[str]) -> Ints:
        return self._places_of(tuple(arms))[0]

    def encode(self) -> bytes:
        lists = (array.tolist() for array in (*self.scaling, self.typical))
        terms, centre, scale, typical = lists
        arrays = self.mean.astype("<f8").tobytes(), self.draws.astype("<f4").tobytes()
        return msgspec.msgpack.encode(
            _Encoded(self.arms, terms, centre, scale, typical, *arrays, self.temperature, self.importance)
        )

    @classmethod
    def decode(cls, blob: bytes) -> Self:
        stored = msgspec.msgpack.decode(blob, type=_Encoded)
        scaling = Scaling(np.array(stored.terms, np.int64), np.array(stored.centre), np.array(stored.scale))
        mean = np.frombuffer(stored.mean, "<f8").reshape(len(stored.terms), -1)
        draws = np.frombuffer(stored.draws, "<f4").reshape(*mean.shape, -1)
        return cls(
            stored.arms, scaling, np.array(stored.typical), mean, draws, stored.temperature, stored.importance
        )

    @cached_property
    def _flat(self) -> NDArray[np.float32]:
        return self.draws.reshape(len(self.draws), -1)

    @cached_property
    def _places_of(self) -> Callable[[tuple[str, ...]], tuple[Ints, list[int]]]:
        """For a list of arms: their columns, and the places of the unknown ones."""
        known, unknown = {arm: column for column, arm in enumerate(self.arms)}, len(self.arms)

        @lru_cache
        def places_of(arms: tuple[str, ...]) -> tuple[Ints, list[int]]:
            columns = np.array([known.get(arm, unknown) for arm in arms], np.int64)
            return columns, [place for place, arm in enumerate(arms) if arm not in known]

        return places_of

    @cached_property
    def _plan(self) -> tuple[list[float], list[_Numeric], list[_Categorical]]:
        terms, centres, scales = (array.tolist() for array in self.scaling)
        columns: defaultdict[int, dict[int, int]] = defaultdict(dict)
        subjects, codes = (array.tolist() for array in split_terms(self.scaling.terms))
        for column, (subject, code) in enumerate(zip(subjects, codes, strict=True)):
            columns[subject][code] = column
        numeric = [
            (feature, columns[feature][VALUE], columns[feature].get(MISSING, -1), centre, scale)
            for feature, (centre, scale) in enumerate(zip(centres, scales, strict=True))
        ]
        categorical = [(feature, by_code) for feature, by_code in columns.items() if feature >= len(numeric)]
        return [1.0] + [0.0] * len(terms), numeric, categorical


@lru_cache(maxsize=1024)
def _order(seed: int, rows: int) -> Ints:
    return np.random.default_rng(seed).permutation(rows)
