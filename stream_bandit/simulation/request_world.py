"""A world in which every request is different: in its visitor, its eligible ads, its bids or its placement."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stream_bandit.arrays import Bools, Floats, Ints
from stream_bandit.times import MINUTE, SECOND


class Requests(NamedTuple):
    """One step's requests. Tables are requests x arms, and None is what the requests do not give."""

    # The expected reward in the top slot, which no policy sees.
    means: Floats
    eligible: Bools | None = None
    placement: Ints | None = None
    values: Floats | None = None
    predictions: Floats | None = None
    contexts: list[dict[str, Any]] | None = None
    # Numbers above 0.
    units: Ints | None = None
    # No policy sees this, and what bots are shown is no part of the regret.
    is_bot: Bools | None = None


@dataclass(frozen=True)
class RequestWorld:
    arms: int
    # Takes the step, the number of requests, and the random numbers to make them from.
    requests: Callable[[int, int, np.random.Generator], Requests]
    # Each slot's factor on the reward.
    positions: tuple[float, ...] = (1.0,)
    features: dict[str, str] = field(default_factory=dict)
    # For a revenue: how far above or below its mean it falls, by a coin's toss. None for clicks.
    mode_distance: float | None = None
    steps: int = 100
    impressions: int = 2000
    step: int = 10 * MINUTE
    median_delay: int = 30 * SECOND
    window: int = 30 * MINUTE

    def rewards(self, means: Floats, rng: np.random.Generator) -> Floats:
        if self.mode_distance is None:
            return (rng.random(means.shape) < means).astype(np.float64)
        modes = rng.choice([-self.mode_distance, self.mode_distance], means.shape)
        return np.asarray(rng.normal(means + modes, self.mode_distance / 20).clip(0))
