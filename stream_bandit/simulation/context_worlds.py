"""The built-in scenarios in which rewards depend on who is visiting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.times import MINUTE, SECOND

ARMS = 10
# Each numeric feature's mean and standard deviation, and each categorical feature's number of values.
NUMERIC = {"age": (40.0, 12.0), "basket": (80.0, 30.0), "scroll": (0.5, 0.15), "width": (1100.0, 300.0)}
CATEGORICAL = {"device": 3, "section": 6}
_BASE_RATE = 0.02


class Visitors(NamedTuple):
    """`numbers` are standard normal here; a policy sees them in their own units."""

    numbers: Floats
    categories: Ints

    def one_hot(self) -> Floats:
        sizes = CATEGORICAL.values()
        return np.hstack(
            [np.eye(size)[column] for column, size in zip(self.categories.T, sizes, strict=True)]
        )


@dataclass(frozen=True)
class ContextWorld:
    # Visitors x arms of the expected reward.
    means: Callable[[Visitors], Floats]
    # For a revenue: how far above or below its mean it falls, by a coin's toss. None for clicks.
    mode_distance: float | None = None
    steps: int = 100
    impressions: int = 2000
    step: int = 10 * MINUTE
    median_delay: int = 30 * SECOND
    window: int = 30 * MINUTE

    def visitors(self, rng: np.random.Generator) -> Visitors:
        numbers = rng.standard_normal((self.impressions, len(NUMERIC)))
        return Visitors(
            numbers, rng.integers(list(CATEGORICAL.values()), size=(self.impressions, len(CATEGORICAL)))
        )

    def rewards(self, means: Floats, rng: np.random.Generator) -> Floats:
        if self.mode_distance is None:
            return (rng.random(len(means)) < means).astype(np.float64)
        modes = rng.choice([-self.mode_distance, self.mode_distance], len(means))
        return np.asarray(rng.normal(means + modes, self.mode_distance / 20).clip(0))


def _linear_effects(rng: np.random.Generator, size: float, arms: int = ARMS) -> Callable[[Visitors], Floats]:
    """Visitors x arms, with a standard deviation of about `size`."""
    weights = rng.normal(
        0, size / (len(NUMERIC) + len(CATEGORICAL)) ** 0.5, (len(NUMERIC) + sum(CATEGORICAL.values()), arms)
    )
    return lambda visitors: np.hstack([visitors.numbers, visitors.one_hot()]) @ weights


def _clicks(relative: Callable[[Visitors], Floats]) -> ContextWorld:
    return ContextWorld(lambda visitors: np.clip(_BASE_RATE * relative(visitors), 0, 1))


def linear(rng: np.random.Generator) -> ContextWorld:
    levels, shared, own = rng.lognormal(0, 0.2, ARMS), _linear_effects(rng, 0.2, 1), _linear_effects(rng, 0.4)
    return _clicks(lambda visitors: levels + shared(visitors) + own(visitors))


def non_linear(rng: np.random.Generator) -> ContextWorld:
    """Each arm's log rate has a linear part, a product of two such parts, and a wave in a third."""
    levels = rng.lognormal(0, 0.2, ARMS)
    straight, one, other, wave = (_linear_effects(rng, size) for size in (0.3, 0.5, 0.5, 2.0))
    return _clicks(
        lambda who: levels * np.exp(straight(who) + one(who) * other(who) + 0.4 * np.cos(wave(who)))
    )


def irrelevant(rng: np.random.Generator) -> ContextWorld:
    levels = rng.lognormal(0, 0.3, ARMS)
    return _clicks(lambda visitors: np.tile(levels, (len(visitors.numbers), 1)))


def two_modes(rng: np.random.Generator) -> ContextWorld:
    """Each visitor spends little or much, for no reason that the context shows. Context shifts both modes."""
    own = _linear_effects(rng, 2.0)
    return ContextWorld(
        lambda visitors: 30 + own(visitors), 20.0, impressions=200, window=5 * MINUTE, median_delay=5 * SECOND
    )


CONTEXT_SCENARIOS = {
    f"context-{each.__name__.replace('_', '-')}": each for each in (linear, non_linear, irrelevant, two_modes)
}
