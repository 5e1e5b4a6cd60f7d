"""The chances that a table and a mixture give each eligible arm, and draws that follow them exactly."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.decisions.mixture import Mixture
from stream_bandit.decisions.table import Table

_NOT_PINNED = -1


class Draws(NamedTuple):
    """Slates laid end to end. Arms are indices into the eligible list; only a top slot is a holdout."""

    arms: Ints
    propensities: list[float]
    holdouts: list[bool]


class Lottery:
    """`propensities[position, arm]` is the chance that a draw puts the arm in that position.

    A draw is a uniform ordering (the floor), or a random row's ranking. A holdout or `min_share` draw pins
    its arm to the top slot, and the row ranks the others.
    """

    def __init__(self, table: Table, arms: Sequence[str], mixture: Mixture, slots: int = 1) -> None:
        self.arms = arms
        self.mixture = mixture
        self.slots = min(slots, len(arms))
        pins = mixture.pins
        if self.slots == 1:
            chances = table.wins(arms)[None] * (mixture.policy / table.rows)
        else:
            self._rankings = table.rankings(arms, self.slots)
            chances = self._ranked_chances(pins) / table.rows
        chances += mixture.floor / len(arms)
        for arm, share in pins.items():
            chances[0, arm] += share
        self.propensities: Floats = np.minimum(chances, 1.0, out=chances)

    def draw(self, count: int, in_holdout: bool | None, rng: np.random.Generator) -> Draws:
        """`count` slates. `in_holdout` None leaves the holdout to chance."""
        mixture, slots = self.mixture, self.slots
        slates = self._draw_top(count, rng) if slots == 1 else self._draw_slates(count, rng)
        holdouts = [False] * (count * slots)
        if mixture.holdout_arm is not None and in_holdout is not False:
            held = np.ones(count, np.bool_) if in_holdout else rng.random(count) < mixture.holdout
            pinned = np.full(held.sum(), mixture.holdout_arm)
            slates[held] = pinned if slots == 1 else self._draw_ranked(pinned, rng)
            holdouts[::slots] = held.tolist()
        cells = slates if slots == 1 else (slates + len(self.arms) * np.arange(slots)).ravel()
        return Draws(slates.ravel(), self.propensities.take(cells).tolist(), holdouts)

    def _draw_top(self, count: int, rng: np.random.Generator) -> Ints:
        chances = self.propensities[0]
        if (arm := self.mixture.holdout_arm) is not None:
            chances = chances.copy()
            chances[arm] = max(0.0, chances[arm] - self.mixture.holdout)
        return _pick(chances, count, rng)

    def _draw_slates(self, count: int, rng: np.random.Generator) -> Ints:
        mixture = self.mixture
        ways = _pick(np.array([mixture.floor, mixture.policy, *mixture.min_shares.values()]), count, rng)
        slates = self._draw_ranked(np.array([_NOT_PINNED, _NOT_PINNED, *mixture.min_shares])[ways], rng)
        if (uniform := ways == 0).any():
            slates[uniform] = rng.random((uniform.sum(), len(self.arms))).argsort()[:, : self.slots]
        return slates

    def _draw_ranked(self, pinned: Ints, rng: np.random.Generator) -> Ints:
        slates: Ints = self._rankings[rng.integers(len(self._rankings), size=len(pinned))]
        if (moved := pinned != _NOT_PINNED).any():
            rankings, top = slates[moved], pinned[moved, None]
            passed = (rankings[:, :-1] == top).cumsum(1) > 0
            slates[moved] = np.hstack([top, np.where(passed, rankings[:, 1:], rankings[:, :-1])])
        return slates

    def _ranked_chances(self, pins: dict[int, float]) -> Floats:
        """Summed over rows. An arm keeps its place when one above it is pinned, and drops one place when
        one below it is."""
        arms, slots = len(self.arms), self.slots
        cells = (self._rankings + arms * np.arange(slots)).ravel()
        if not pins:
            counts = np.bincount(cells, None, arms * slots).reshape(slots, arms)
            return counts * np.float64(self.mixture.policy)
        shares = np.zeros(arms)
        shares[list(pins)] = list(pins.values())
        own = shares[self._rankings]
        so_far = own.cumsum(1)
        stays, drops = self.mixture.policy + (so_far - own), (shares.sum() - so_far).clip(0)
        chances = np.bincount(cells, stays.ravel(), arms * slots).reshape(slots, arms).astype(np.float64)
        chances[1:] += np.bincount(cells, drops.ravel(), arms * slots).reshape(slots, arms)[:-1]
        return chances


def _pick(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Indices in proportion to `weights`."""
    edges = weights.cumsum()
    picked: Ints = edges[:-1].searchsorted(rng.random(count) * edges[-1], "right")
    return picked
