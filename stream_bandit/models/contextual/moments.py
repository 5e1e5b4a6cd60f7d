"""A regression's sums, and the scale that its terms are put on."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from stream_bandit.arrays import Floats, Ints, ratio
from stream_bandit.counts.extremes import Spread
from stream_bandit.counts.terms import INTERCEPT, MISSING, REWARD, VALUE, term_of

# A spread smaller than this share of a number's size is lost to rounding in its sum of squares.
_ROUNDING = 1e-7


class Scaling(NamedTuple):
    """The terms in use, intercept first. A numeric feature enters as (value - centre) / scale, or 0 if missing."""

    terms: Ints
    centre: Floats
    # Infinite for a feature that has never varied.
    scale: Floats

    @classmethod
    def of(cls, raw_terms: Ints, spread: Spread) -> Self:
        centre = ratio(spread.total, spread.present)
        scale = np.sqrt(np.maximum(ratio(spread.squares, spread.present) - centre**2, 0))
        return cls(
            raw_terms[raw_terms != REWARD], centre, np.where(scale > _ROUNDING * abs(centre), scale, np.inf)
        )

    def matrix(self, raw_terms: Ints) -> Floats:
        """Raw terms x `terms`: the matrix M for which raw rows @ M are the scaled rows."""
        matrix: Floats = (raw_terms[:, None] == self.terms).astype(np.float64)
        for feature, (centre, scale) in enumerate(zip(self.centre, self.scale, strict=True)):
            # A missing value is stored as 0, so scaled = (value - centre x (1 - missing)) / scale.
            column = self.terms == term_of(feature, VALUE)
            shift = (raw_terms == term_of(feature, MISSING)) * centre - (raw_terms == INTERCEPT) * centre
            matrix[:, column] = (matrix[:, column] + shift[:, None]) / scale
        return matrix


class RewardScale(NamedTuple):
    mean: float  # of one impression's reward y
    size: float  # the usual size of a reward, Σ y² / Σ y, which is 1 for clicks
    variance: float  # of y


class Moments(NamedTuple):
    """The sufficient statistics of a regression of rewards y on terms X. Leading axes are arms, or periods x arms."""

    gram: Floats  # X'X: ... x terms x terms
    cross: Floats  # X'y: ... x terms
    squares: Floats  # y'y

    @classmethod
    def stacked(cls, parts: Sequence[Moments]) -> Self:
        return cls._make(map(np.stack, zip(*parts, strict=True)))

    @property
    def impressions(self) -> Floats:
        return self.gram[..., INTERCEPT, INTERCEPT]

    @property
    def rewards(self) -> Floats:
        return self.cross[..., INTERCEPT]

    def take(self, wanted: Ints | slice | int) -> Moments:
        return Moments._make(column[wanted] for column in self)

    def plus(self, other: Moments) -> Moments:
        return Moments._make(map(np.add, self, other, strict=True))

    def total(self) -> Moments:
        return Moments._make(column.sum(0) for column in self)

    def weighed(self, weights: Floats) -> Moments:
        return Moments(
            self.gram * weights[..., None, None], self.cross * weights[..., None], self.squares * weights
        )

    def variance(self) -> Floats:
        """Of one impression's reward."""
        return ratio(self.squares, self.impressions) - ratio(self.rewards, self.impressions) ** 2

    def reward_scale(self) -> RewardScale:
        """Over all arms. One made-up event of the usual size keeps it defined before the first click."""
        impressions, reward, squares = self.impressions.sum(), self.rewards.sum(), self.squares.sum()
        size = squares / reward if min(reward, squares) > 0 else 1.0
        mean = (max(reward, 0) + size) / (impressions + 2)
        return RewardScale(mean, size, max(mean * (size - mean), mean * size / (impressions + 2)))
