"""Keeps one outsized reward from deciding where traffic goes. A size that recurs is left as it is."""

from typing import NamedTuple

import numpy as np

from stream_bandit.counts.columns import CLICKS, REWARD
from stream_bandit.counts.outliers import lone_outlier
from stream_bandit.counts.pairs import EVENTS, EVENTS_SQUARED, GAP, Pairs, nodes_of
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.observations import numbered, observe
from stream_bandit.rewards import REWARDS
from stream_bandit.rewards.base import REWARD_SQUARED


class OddReward(NamedTuple):
    """`start` is its bucket's. `squares` estimates the sum of squares of the other rewards in its cell and bucket."""

    cell: Cell
    start: int
    size: float
    counted_as: float
    squares: float


def odd_reward(counts: Counts) -> OddReward | None:
    """The one reward, if any, that is far above all others and outweighs the rest of its arm's."""
    if not len(counts.column(REWARD_SQUARED).value):
        return None
    entries, arm = observe(counts), numbered(cell.arm for cell in counts.cells)[1]
    clicks, rewards, squares = (entries.of(counts, name) for name in (CLICKS, REWARD, REWARD_SQUARED))
    if (odd := lone_outlier(clicks, rewards, squares, arm[entries.cell])) is None:
        return None
    # It may raise its arm's total by a fraction of what chance does anyway.
    counted_as = max(odd.group_deviation / 4, 2 * odd.usual_size)
    cell, start = counts.cells[entries.cell[odd.entry]], int(entries.buckets.start[entries.bucket[odd.entry]])
    return OddReward(cell, start, odd.size, counted_as, max(clicks[odd.entry] - 1, 0) * odd.usual_size**2)


def with_odd_reward_capped(experiment: Experiment, counts: Counts) -> Counts:
    """The counts as if the odd reward, if there is one, had been its `counted_as`."""
    if (odd := odd_reward(counts)) is None:
        return counts
    counts = counts.copy()
    counts.values = counts.values.copy()
    for name in REWARD, REWARD_SQUARED:
        cell, start, values = counts.column(name)
        at = (cell == counts.cells.index(odd.cell)) & (start == odd.start)
        rest = np.maximum(values[at] - odd.size, 0)
        values[at] = rest + odd.counted_as if name == REWARD else odd.squares + odd.counted_as**2
    if counts.pairs and REWARDS[experiment.reward].events == REWARD:
        counts.pairs = _capped_pairs(counts.pairs, odd)
    return counts


def _capped_pairs(pairs: Pairs, odd: OddReward) -> Pairs:
    """The arm's entry with the largest sum of squares is taken to hold the reward, weighted as that sum's root."""
    own = pairs.sums[:, EVENTS_SQUARED] * (pairs.shown == nodes_of([(odd.cell.segment, odd.cell.arm)]))
    if own.max(initial=0) <= odd.counted_as**2:
        return pairs
    sums, at = pairs.sums.copy(), own.argmax()
    sums[at, [EVENTS, GAP]] *= max(
        1 - np.sqrt(own[at]) * (1 - odd.counted_as / odd.size) / sums[at, EVENTS], 0
    )
    return pairs._replace(sums=sums)
