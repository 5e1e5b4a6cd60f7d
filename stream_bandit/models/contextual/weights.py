"""A contextual posterior as decisions need it: draws of each arm's weights, which score any context."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts.terms import VALUE, split_terms
from stream_bandit.models.contextual.moments import Scaling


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
    corrections: list[float] = []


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
    # By arm: the factor by which its contests correct it (`corrections.py`). `draws` include it, and `mean` does not.
    corrections: Floats

    def draws_of(self, arms: Sequence[str], rng: np.random.Generator) -> NDArray[np.float32]:
        """Arms x terms x rows. Unknown arms share their draws, so each takes them in another order."""
        columns = self.columns_of(arms)
        draws: NDArray[np.float32] = self.draws.transpose(1, 0, 2)[columns]
        for place in (columns == len(self.arms)).nonzero()[0]:
            draws[place] = draws[place][:, rng.permutation(draws.shape[2])]
        return draws

    def corrections_of(self, arms: Sequence[str]) -> Floats:
        return self.corrections[self.columns_of(arms)]

    def typical_scores(self, arms: Sequence[str], rng: np.random.Generator) -> Floats:
        """Arms x rows of the expected reward, for the typical visitor."""
        return np.asarray(self.typical @ self.draws_of(arms, rng))

    def typical_means(self, arms: Sequence[str]) -> Floats:
        return np.asarray((self.typical @ self.mean * self.corrections)[self.columns_of(arms)])

    def beliefs(self, arms: Sequence[str], rows: int, rng: np.random.Generator) -> Floats:
        """Rows x arms of the expected reward over all traffic, at the posterior's own width."""
        mean = self.typical_means(arms)
        deviations = (self.typical_scores(arms, rng).T - mean) / self.temperature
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
        return np.array([self._columns.get(arm, len(self.arms)) for arm in arms], np.int64)

    def encode(self) -> bytes:
        lists = (array.tolist() for array in (*self.scaling, self.typical))
        terms, centre, scale, typical = lists
        arrays = self.mean.astype("<f8").tobytes(), self.draws.astype("<f4").tobytes()
        stored = _Encoded(
            self.arms, terms, centre, scale, typical, *arrays, self.temperature, self.importance
        )
        stored.corrections = self.corrections.tolist()
        return msgspec.msgpack.encode(stored)

    @classmethod
    def decode(cls, blob: bytes) -> Self:
        stored = msgspec.msgpack.decode(blob, type=_Encoded)
        scaling = Scaling(np.array(stored.terms, np.int64), np.array(stored.centre), np.array(stored.scale))
        mean = np.frombuffer(stored.mean, "<f8").reshape(len(stored.terms), -1)
        draws = np.frombuffer(stored.draws, "<f4").reshape(*mean.shape, -1)
        rest = stored.temperature, stored.importance, np.array(stored.corrections or [1.0] * mean.shape[1])
        return cls(stored.arms, scaling, np.array(stored.typical), mean, draws, *rest)

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {arm: column for column, arm in enumerate(self.arms)}
