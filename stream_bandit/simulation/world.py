"""The truth that a simulation runs against, and that no policy sees."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Bools, Floats, Ints
from stream_bandit.times import MINUTE, SECOND

SEGMENT_FIELD = "segment"


class Audience(NamedTuple):
    """A part of the traffic. `placement` stands for the digest of its eligible list."""

    share: float = 1.0
    segment: str = ""
    placement: str = ""


@dataclass(frozen=True)
class World:
    """`rates` is steps x audiences x places, and NaN where a place's arm is not live for an audience.

    Each of `arms` has a place of its own, unless `occupants` (steps x places) says which arm holds each."""

    arms: list[str]
    rates: Floats
    impressions: int = 2000
    step: int = 10 * MINUTE
    median_delay: int = 30 * SECOND
    delay_sigma: float = 1.0
    window: int = 30 * MINUTE
    audiences: tuple[Audience, ...] = (Audience(),)
    occupants: Ints | None = None
    # By step: whether its clicks are lost on the way.
    feed_down: Bools | None = None

    @property
    def steps(self) -> int:
        return len(self.rates)

    def live(self, step: int, audience: int) -> tuple[Ints, Floats]:
        """The live arms, as indexes into `arms`, and their click rates."""
        rates = self.rates[step, audience]
        places = np.isfinite(rates).nonzero()[0]
        return places if self.occupants is None else self.occupants[step, places], rates[places]
