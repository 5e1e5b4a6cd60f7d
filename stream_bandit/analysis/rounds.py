"""Counts regrouped for fair comparison. A round is one time bucket of one stratum: impressions that share their
segment, placement and position, and what their digests say of the holdout.

An impression with propensity p has the weight 1/p. An arm's sum of weights estimates the number of requests for which
it was eligible (Horvitz-Thompson), with the variance Σ (1/p² - 1/p). Comparing that sum with the round's size tells
whether the arm was in every request.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_bandit.arrays import Bools, Floats, Ints, ratio, run_starts, sum_by
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.outliers import lone_outlier
from stream_bandit.counts.places import POOLED
from stream_bandit.counts.retirement import MERGED_ARMS
from stream_bandit.counts.table import OTHER, Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.experiments.fields import FIRST_FLOOR
from stream_bandit.models.factors import arm_values
from stream_bandit.models.policies import even_share

_TIME_BITS = 30
# How many standard deviations a sum of 1/p may stray from the impressions that it stands for.
STRAY = 3.0
_LEAST_FLOOR = 0.001
# A lone propensity below this is left out, since it would be all that a gain or a verdict rests on.
_ODD_PROPENSITY = 0.001


@dataclass
class Rounds:
    """One entry for each arm in each round where it was shown. The sums are those of `counts.columns`, and
    `worth` is the reward at the values of the time."""

    arms: list[str]
    # By round.
    stratum: Ints
    start: Ints
    closed: Bools
    # Its impressions carry a decision's digest.
    decided: Bools
    holdout_eligible: Bools
    # Impressions of many placements or lists, counted together.
    mixed: Bools
    # By entry.
    round: Ints
    arm: Ints
    impressions: Floats
    # Impressions that owe no propensity, such as a sticky unit's repeats.
    kept: Floats
    reward: Floats
    worth: Floats
    values_squared: Floats
    holdout_impressions: Floats
    holdout_worth: Floats
    logged: Floats
    # How many retired arms the entry stands for; 0 for any other.
    merged_arms: Floats
    weight: Floats
    weight_squared: Floats
    weighted_worth: Floats
    weighted_worth_squared: Floats
    eligible: Floats
    even_excess: Floats
    even_spread: Floats
    even_baseline: Floats
    even_gain: Floats
    # The weight of an impression on the floor. A sum of weights may lack a few of those by chance.
    floor_weight: float
    # The mean square of a reward over its mean, which scales variances: 1 for clicks.
    reward_size: float = 1.0
    # A propensity that was left out, and its arm.
    odd_propensity: tuple[float, str] | None = None

    def by_round(self, values: Floats) -> Floats:
        return sum_by(self.round, values, len(self.start))

    def by_arm(self, values: Floats) -> Floats:
        return sum_by(self.arm, values, len(self.arms))

    @cached_property
    def round_size(self) -> Floats:
        """For each entry, the impressions with a propensity in its whole round."""
        return self.by_round(self.logged)[self.round]

    @cached_property
    def value(self) -> Floats:
        """Each entry's root mean square value."""
        return np.sqrt(ratio(self.values_squared, self.impressions))

    @cached_property
    def weight_variance(self) -> Floats:
        return np.maximum(self.weight_squared - self.weight, 0)

    @cached_property
    def arm_in_stratum(self) -> Ints:
        """By entry, a number that is equal for the same arm in the same stratum."""
        return np.asarray(
            np.unique(self.stratum[self.round] * len(self.arms) + self.arm, return_inverse=True)[1]
        )

    @cached_property
    def has_one_list(self) -> Bools:
        """By round: no digest says that some of the stratum's arms were missing from a request."""
        firsts = np.unique(self.arm_in_stratum, return_index=True)[1]
        arms = np.bincount(self.stratum[self.round[firsts]], minlength=self.stratum.max(initial=0) + 1)
        is_whole = self.by_round(self.eligible) >= self.by_round(self.logged) * arms[self.stratum]
        return np.asarray(np.where(self.decided, is_whole, ~self.mixed))

    @cached_property
    def in_every_request(self) -> Bools:
        """Entries whose arm could be chosen in every request of the round.

        This leaves out an arm that was added, paused or ineligible for part of a bucket, however wide that has grown.
        """
        usable = (self.logged > 0) & self.has_one_list[self.round]
        allowed = STRAY * np.sqrt(self.weight_variance) + 1e-6 * self.round_size
        usable &= np.abs(self.weight - self.round_size) <= allowed
        shortfall = self.round_size - self.weight
        return usable & ~falls_short(
            shortfall, self.weight_variance, self.arm_in_stratum, usable, self.floor_weight
        )


def falls_short(shortfall: Floats, variance: Floats, group: Ints, used: Bools, weight: float) -> Bools:
    """Marks the members of each group whose `used` ones, taken together, lack more than chance explains. Small
    rounds cannot show that one by one. `weight` is the most that one impression adds."""
    size = int(group.max(initial=0)) + 1
    allowed = STRAY * (np.sqrt(sum_by(group, variance * used, size)) + weight)
    return np.asarray((sum_by(group, shortfall * used, size) > allowed)[group])


def rounds_of(experiment: Experiment, counts: Counts) -> Rounds:
    """Leaves out the experiment's excluded periods."""
    # 1. Each cell's arm and stratum.
    arms: dict[str, int] = {}
    strata: dict[tuple[str, str, int, bool, bool], int] = {}
    cells = counts.cells
    arm_of = np.array([arms.setdefault(cell.arm, len(arms)) for cell in cells], np.int64)
    kinds = [(one.segment, one.placement, one.position, one.decided, one.holdout_eligible) for one in cells]
    stratum_of = np.array([strata.setdefault(kind, len(strata)) for kind in kinds], np.int64)

    # 2. Each stored bucket's round. `order` sorts the included ones by entry, and `firsts` has each entry's first.
    cell, start, _ = counts.column(columns.IMPRESSIONS)
    bucket_keys = (cell << _TIME_BITS) | start // buckets.FINEST
    # Partitions fold at their own pace, so the same hour may be stored at two widths.
    start = buckets.fold(start, counts.folded_at, experiment.exclusion_edges)
    included = np.ones(len(start), np.bool_)
    for period in experiment.excluded:
        included &= (start < period.start - period.start % buckets.FINEST) | (start >= period.end)
    round_keys, round_of = np.unique(
        (stratum_of[cell] << _TIME_BITS) | start // buckets.FINEST, return_inverse=True
    )
    entry_keys = round_of * len(arms) + arm_of[cell]
    order = entry_keys.argsort(kind="stable")
    order = order[included[order]]
    firsts = run_starts(entry_keys[order]).nonzero()[0]

    def by_bucket(name: str) -> Floats:
        column = counts.column(name)
        places = bucket_keys.searchsorted((column.cell << _TIME_BITS) | column.start // buckets.FINEST)
        return sum_by(places, column.value, len(cell) + 1)[:-1]

    def summed(values: Floats) -> Floats:
        return np.add.reduceat(values[order], firsts)

    # 3. The sums by entry.
    marks = np.array([(one.holdout, one.kept, bool(one.valued)) for one in cells], np.bool_).reshape(-1, 3)
    held_out, kept, valued = marks[cell].T
    impressions, reward = by_bucket(columns.IMPRESSIONS), by_bucket(columns.REWARD)
    factor = _value_factors(experiment, counts)[cell]
    worth = np.where(valued, by_bucket(columns.EARNED), reward * factor)
    stratum, round_start = round_keys >> _TIME_BITS, (round_keys & ((1 << _TIME_BITS) - 1)) * buckets.FINEST
    width = buckets.widths(round_start, counts.folded_at)
    traits = np.array(
        [(*kind[3:], OTHER in kind[:2] or kind[1] == POOLED) for kind in strata], np.bool_
    ).reshape(-1, 3)[stratum]
    rounds = Rounds(
        arms=list(arms),
        stratum=stratum,
        start=round_start,
        closed=round_start - round_start % width + width + experiment.reward_window < counts.folded_at,
        decided=traits[:, 0],
        holdout_eligible=traits[:, 1],
        mixed=traits[:, 2],
        round=round_of[order[firsts]],
        arm=arm_of[cell[order[firsts]]],
        impressions=summed(impressions),
        kept=summed(impressions * kept),
        reward=summed(reward),
        worth=summed(worth),
        values_squared=summed(np.where(valued, by_bucket(columns.BID_SQUARED), impressions * factor**2)),
        holdout_impressions=summed(impressions * held_out),
        holdout_worth=summed(worth * held_out),
        logged=summed(by_bucket(columns.LOGGED)),
        merged_arms=summed(by_bucket(MERGED_ARMS)),
        weight=summed(by_bucket(columns.WEIGHT)),
        weight_squared=summed(by_bucket(columns.WEIGHT_SQUARED)),
        weighted_worth=summed(by_bucket(columns.WEIGHTED_REWARD) * factor),
        weighted_worth_squared=summed(by_bucket(columns.WEIGHTED_REWARD_SQUARED) * factor**2),
        eligible=summed(by_bucket(columns.ELIGIBLE)),
        even_excess=summed(by_bucket(columns.EVEN_EXCESS)),
        even_spread=summed(by_bucket(columns.EVEN_SPREAD) * factor**2),
        even_baseline=summed(by_bucket(columns.EVEN_BASELINE) * factor),
        even_gain=summed(by_bucket(columns.EVEN_GAIN) * factor),
        floor_weight=len(arms) / max(even_share(experiment, FIRST_FLOOR), _LEAST_FLOOR),
    )
    _leave_out_an_odd_propensity(rounds)
    if experiment.reward != "click":
        rounds.reward_size = _reward_size(rounds, counts)
    return rounds


def _value_factors(experiment: Experiment, counts: Counts) -> Floats:
    """By cell, what its rewards must still be multiplied by. Once any impression has had a value, sums are in
    value, and those that had none add nothing."""
    present = arm_values(experiment.values, [cell.arm for cell in counts.cells]).tolist()
    unvalued = 0.0 if any(cell.valued for cell in counts.cells) else 1.0
    factors = zip(counts.cells, present, strict=True)
    return np.array(
        [now if cell.valued is None else 1.0 if cell.valued else unvalued for cell, now in factors]
    )


def _leave_out_an_odd_propensity(rounds: Rounds) -> None:
    """Gives a lone, outsized weight the mean weight of the others in its entry, in every sum that it is part of."""
    odd = lone_outlier(rounds.logged, rounds.weight, rounds.weight_squared)
    if odd is None or odd.size < max(1 / _ODD_PROPENSITY, 3 * odd.group_deviation):
        return
    at, weight, logged = odd.entry, odd.size, rounds.logged[odd.entry]
    usual = max((rounds.weight[at] - weight) / max(logged - 1, 1), 1)

    # Had the impression been clicked, its (worth x weight)² would be nearly all of the entry's sum of those.
    squares = rounds.weighted_worth_squared[at]
    worth = np.sqrt(squares) / weight
    if squares < 0.5 * rounds.weighted_worth[at] ** 2 or worth * 2 < rounds.value[at]:
        # It was not clicked, unless that sum stands out from all other entries' as its weight does.
        worth *= squares > 9 * np.delete(rounds.weighted_worth_squared, at).sum()

    rounds.weight[at], rounds.weight_squared[at] = usual * logged, usual**2 * logged
    if worth:
        rounds.weighted_worth[at] = max(rounds.weighted_worth[at] - worth * (weight - usual), 0)
        rounds.weighted_worth_squared[at] = rounds.weighted_worth[at] * usual * worth
    if arms := rounds.eligible[at] / logged:
        # These are sums over c = weight / arms.
        rounds.even_excess[at] += (weight - usual) / arms
        rounds.even_spread[at] = logged * (rounds.value[at] * (1 - usual / arms)) ** 2
        rounds.even_gain[at] += worth * (weight - usual) / arms
        rounds.even_baseline[at] -= worth * (weight - usual) / arms
    rounds.odd_propensity = 1 / weight, rounds.arms[rounds.arm[at]]


def _reward_size(rounds: Rounds, counts: Counts) -> float:
    """E[r²] / E[r] for rewards r, as Σ (r/p)² / Σ (rate / p²), and at least the mean reward of a clicked impression."""
    rates = ratio(rounds.by_arm(ratio(rounds.weighted_worth, rounds.value)), rounds.by_arm(rounds.weight))
    expected = np.abs(rates) @ rounds.by_arm(rounds.weight_squared)
    squares = ratio(rounds.weighted_worth_squared, rounds.value**2).sum()
    from_squares = squares / expected if expected > 0 else 0.0
    mean_when_clicked = abs(counts.total(columns.REWARD).sum()) / max(counts.total(columns.CLICKS).sum(), 1)
    return float(max(from_squares, mean_when_clicked)) or 1.0
