"""A contextual posterior as decisions need it: draws of each arm's weights, which score any context."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats
from stream_bandit.counts.terms import MISSING, VALUE, category_code, split_terms, term_of
from stream_bandit.models.contextual.moments import Scaling

# A number further from its mean than this many standard deviations counts as this far.
_FARTHEST = 6.0
_LISTS_REMEMBERED = 256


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
        for value, (column, missing_column, centre, scale) in zip(context, numeric, strict=False):
            if value is None:
                terms[missing_column] = 1.0
            else:
                scaled = (value - centre) / scale
                terms[column] = (
                    _FARTHEST if scaled > _FARTHEST else -_FARTHEST if scaled < -_FARTHEST else scaled
                )
        for value, columns in zip(context[len(numeric) :], categorical, strict=False):
            if value is not None:
                terms[columns.get(category_code(value), -1)] = 1.0
        # The spare last place took the terms that the fit has not seen.
        terms.pop()
        return terms

    def scores(self, terms: Sequence[float] | Floats, arms: Sequence[str]) -> NDArray[np.float32]:
        """Arms x rows of the expected reward."""
        if (places := self._places.get(key := tuple(arms))) is None:
            if len(self._places) > _LISTS_REMEMBERED:
                self._places.clear()
            listed = np.array(self.columns_of(arms), np.intp)
            places = self._places[key] = listed, (listed == len(self.arms)).nonzero()[0].tolist()
        columns, unknown = places
        scores: NDArray[np.float32] = np.array(terms, np.float32).dot(self._flat)
        scores = scores.reshape(len(self.arms) + 1, -1).take(columns, 0)
        # Unknown arms share their draws, so each takes them in another order.
        for place in unknown:
            scores[place] = np.random.default_rng(place).permutation(scores[place])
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

    def columns_of(self, arms: Sequence[str]) -> list[int]:
        known, unknown = self._columns, len(self.arms)
        return [known.get(arm, unknown) for arm in arms]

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
    def _places(self) -> dict[tuple[str, ...], tuple[NDArray[np.intp], list[int]]]:
        """By list of arms: their columns, and the places of the unknown ones."""
        return {}

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {arm: column for column, arm in enumerate(self.arms)}

    @cached_property
    def _plan(self) -> tuple[list[float], list[tuple[int, int, float, float]], list[dict[int, int]]]:
        terms, centres, scales = (array.tolist() for array in self.scaling)
        column = {term: index for index, term in enumerate(terms)}
        numeric = [
            (
                column[int(term_of(feature, VALUE))],
                column.get(int(term_of(feature, MISSING)), -1),
                centre,
                scale,
            )
            for feature, (centre, scale) in enumerate(zip(centres, scales, strict=True))
        ]
        subjects, codes = (array.tolist() for array in split_terms(self.scaling.terms))
        categorical: list[dict[int, int]] = [{} for _ in range(len(numeric), max(subjects) + 1)]
        for index, (subject, code) in enumerate(zip(subjects, codes, strict=True)):
            if subject >= len(numeric):
                categorical[subject - len(numeric)][code] = index
        return [1.0] + [0.0] * len(terms), numeric, categorical
