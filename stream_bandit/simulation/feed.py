"""Turns a step's decisions into the counts that join would emit, each click in the step that it arrives."""

from typing import NamedTuple

import numpy as np
from scipy import special

from stream_bandit.arrays import Floats, Ints, sum_by_key
from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell, Counts, pack_keys
from stream_bandit.simulation.world import World
from stream_bandit.times import DAY

# Midnight, some time in 2024. Any would do.
START = 20_000 * DAY


class Clicks(NamedTuple):
    """Groups of like clicks. `step` is their impressions', and `kind` indexes `Feed.delays`."""

    cell: Ints
    step: Ints
    kind: Ints
    number: Ints


class Feed:
    """A step's impressions all happen at its middle, and a policy learns at its end.

    Clicks are drawn in groups that join cannot tell apart, so a step costs the same at any volume. A click
    later than the window is not credited."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.world, self.rng = world, rng
        self.cells = [
            Cell(arm, each.segment, each.placement) for each in world.audiences for arm in world.arms
        ]
        step_ends = self.end_of(np.arange(min(world.steps, world.window // world.step + 1))) - self.time_of(0)
        self.delays = np.unique(np.minimum([*columns.DELAY_EDGES, *step_ends], world.window))
        self._waits = step_ends.searchsorted(self.delays)
        with np.errstate(divide="ignore"):
            late = np.log(self.delays / np.float64(world.median_delay))
        below = special.ndtr(late / world.delay_sigma) if world.delay_sigma else (late >= 0) * 1.0
        self._chances = np.diff(below, prepend=0, append=1)
        self._pending = np.empty((len(Clicks._fields), 0), np.int64)

        ones = np.ones(len(self.delays))
        of_clicked = columns.of_clicked(self.delays, ones, ones * np.nan)
        of_clicked = dict.fromkeys(self._of_impressions(0), 0 * ones) | of_clicked
        self._columns, self._of_clicked = list(of_clicked), np.array([*of_clicked.values()])

    def time_of(self, step: Ints | int) -> Ints:
        return np.asarray(START + step * self.world.step + self.world.step // 2)

    def end_of(self, step: Ints | int) -> Ints:
        return np.asarray(START + (step + 1) * self.world.step)

    def show(self, step: int, cell: Ints, impressions: Ints, rates: Floats) -> Clicks:
        """Returns the clicks that arrive in this step, for its impressions and for earlier ones."""
        if self.world.feed_down is None or not self.world.feed_down[step]:
            numbers = self.rng.multinomial(self.rng.binomial(impressions, rates), self._chances)[:, :-1]
            row, kind = numbers.nonzero()
            fresh = [cell[row], np.full(len(row), step), kind, numbers[row, kind]]
            self._pending = np.concatenate([self._pending, fresh], 1)
        due = self._pending[1] + self._waits[self._pending[2]] <= step
        arrived, self._pending = self._pending[:, due], self._pending[:, ~due]
        return Clicks(*arrived)

    def counts(self, step: int, cell: Ints, impressions: Ints, clicks: Clicks) -> Counts:
        shown = np.concatenate([*self._of_impressions(step).values()])[:, None] * impressions
        clicked = self._of_clicked[:, clicks.kind] * clicks.number
        keys, values = [], []
        for table, cells, steps in (
            (shown, cell, np.full(len(cell), step)),
            (clicked, clicks.cell, clicks.step),
        ):
            column, row = table.nonzero()
            keys.append(pack_keys(column, cells[row], self.time_of(steps[row])))
            values.append(table[column, row])
        return Counts(self.cells, self._columns, *sum_by_key(np.concatenate(keys), np.concatenate(values)))

    def _of_impressions(self, step: int) -> dict[str, Floats]:
        return columns.of_impressions(self.time_of(step)[None], np.array([np.nan]))
