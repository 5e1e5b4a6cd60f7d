"""Counts regrouped for fair comparison. A round is one time bucket of one segment, placement and position."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_bandit.arrays import Bools, Floats, Ints, run_starts
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.belief import arm_values

_TIME_BITS = 30
# How many standard deviations an arm's weights may stray from a round's size before it counts as absent.
_STRAY = 3.0


@dataclass
class Rounds:
    """One entry for each arm in each round where it was shown. The sums are those of `counts.columns`."""

    arms: list[str]
    # By round.
    stratum: Ints
    start: Ints
    closed: Bools
    # By entry.
    round: Ints
    arm: Ints
    impressions: Floats
    reward: Floats
    holdout_impressions: Floats
    holdout_reward: Floats
    logged: Floats
    weight: Floats
    weight_squared: Floats
    weighted_reward: Floats
    weighted_reward_squared: Floats
    # What one unit of each arm's reward is worth.
    values: Floats
    # The mean square of a reward over its mean, which scales variances: 1 for clicks.
    reward_size: float

    def by_round(self, values: Floats) -> Floats:
        return np.bincount(self.round, values, len(self.start)).astype(np.float64, copy=False)

    def by_arm(self, values: Floats) -> Floats:
        return np.bincount(self.arm, values, len(self.arms)).astype(np.float64, copy=False)

    @cached_property
    def size(self) -> Floats:
        """For each entry, the impressions with a propensity in its whole round."""
        return self.by_round(self.logged)[self.round]

    @cached_property
    def present(self) -> Bools:
        """Entries whose arm could be chosen throughout the round.

        An arm's sum of 1/p estimates the number of impressions for which it was in the draw. So this finds
        an arm that was added, paused or ineligible for part of a bucket, however wide the bucket has grown.
        """
        spread = np.sqrt(np.maximum(self.weight_squared - self.weight, 0))
        return (self.logged > 0) & (np.abs(self.weight - self.size) <= _STRAY * spread + 1e-6 * self.size)


def rounds_of(experiment: Experiment, counts: Counts) -> Rounds:
    """Leaves out the experiment's excluded periods."""
    arms: dict[str, int] = {}
    strata: dict[tuple[str, str, int], int] = {}
    cells = counts.cells
    arm_of = np.array([arms.setdefault(cell.arm, len(arms)) for cell in cells], np.int64)
    stratum_of = np.array(
        [strata.setdefault((cell.segment, cell.placement, cell.position), len(strata)) for cell in cells],
        np.int64,
    )
    held_out = np.array([cell.holdout for cell in cells], np.bool_)

    cell, start, _ = counts.column(columns.IMPRESSIONS)
    bucket_keys = (cell << _TIME_BITS) | start // buckets.FINEST
    # Partitions fold at their own pace, so the same hour may be stored at two widths.
    start = buckets.fold(start, counts.folded_at, experiment.exclusion_edges)
    kept = np.ones(len(start), np.bool_)
    for period in experiment.excluded:
        kept &= (start < period.start - period.start % buckets.FINEST) | (start >= period.end)
    round_keys, round_of = np.unique(
        (stratum_of[cell] << _TIME_BITS) | start // buckets.FINEST, return_inverse=True
    )
    entry_keys = round_of * len(arms) + arm_of[cell]
    order = entry_keys.argsort(kind="stable")
    order = order[kept[order]]
    firsts = run_starts(entry_keys[order]).nonzero()[0]

    def by_bucket(name: str) -> Floats:
        column = counts.column(name)
        places = bucket_keys.searchsorted((column.cell << _TIME_BITS) | column.start // buckets.FINEST)
        return np.bincount(places, column.value, len(cell) + 1)[:-1].astype(np.float64, copy=False)

    def summed(values: Floats) -> Floats:
        return np.add.reduceat(values[order], firsts)

    impressions, reward = by_bucket(columns.IMPRESSIONS), by_bucket(columns.REWARD)
    round_start = (round_keys & ((1 << _TIME_BITS) - 1)) * buckets.FINEST
    width = buckets.widths(round_start, counts.folded_at)
    rounds = Rounds(
        arms=list(arms),
        stratum=round_keys >> _TIME_BITS,
        start=round_start,
        closed=round_start - round_start % width + width + experiment.window < counts.folded_at,
        round=round_of[order[firsts]],
        arm=arm_of[cell[order[firsts]]],
        impressions=summed(impressions),
        reward=summed(reward),
        holdout_impressions=summed(impressions * held_out[cell]),
        holdout_reward=summed(reward * held_out[cell]),
        logged=summed(by_bucket(columns.LOGGED)),
        weight=summed(by_bucket(columns.WEIGHT)),
        weight_squared=summed(by_bucket(columns.WEIGHT_SQUARED)),
        weighted_reward=summed(by_bucket(columns.WEIGHTED_REWARD)),
        weighted_reward_squared=summed(by_bucket(columns.WEIGHTED_REWARD_SQUARED)),
        values=arm_values(experiment, list(arms)),
        reward_size=1.0,
    )
    if experiment.reward != "click":
        rounds.reward_size = _reward_size(rounds, counts)
    return rounds


def ratio(above: Floats, below: Floats) -> Floats:
    """0 where there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(np.broadcast(above, below).shape), where=below > 0)


def _reward_size(rounds: Rounds, counts: Counts) -> float:
    rates = ratio(rounds.by_arm(rounds.weighted_reward), rounds.by_arm(rounds.weight))
    expected = np.abs(rates) @ rounds.by_arm(rounds.weight_squared)
    from_squares = rounds.weighted_reward_squared.sum() / expected if expected > 0 else 0.0
    mean_when_clicked = abs(counts.total(columns.REWARD).sum()) / max(counts.total(columns.CLICKS).sum(), 1)
    return float(max(from_squares, mean_when_clicked)) or 1.0
