"""What the experiment earned beyond an even split and beyond its holdout, round by round.

Each gain is what was earned less an estimate of what the alternative would have earned, summed over the rounds in
which that estimate is fair. It is withheld if those have under half of the impressions that it could have used.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_bandit.analysis.rounds import STRAY, Rounds, falls_short
from stream_bandit.arrays import Bools, Floats, ratio
from stream_bandit.experiments.definition import Experiment

_Z95 = 1.959964
# A holdout is by unit, and units differ in their traffic, so its share of impressions is never exact.
_HOLDOUT_TOLERANCE = 0.05
_FORWARD = "Give `arms` in each request, and forward the decision's `eligible_digest` with its impression."


class Gain(Struct):
    """In clicks, in the reward's unit, or in value. The 95% interval is for one look, unlike a verdict."""

    value: float
    interval: tuple[float, float]
    # What the alternative would have earned from the same impressions.
    baseline: float


class GainOrWarning(NamedTuple):
    """`warning` says why a gain was withheld."""

    gain: Gain | None
    warning: str | None = None


def over_even_split(rounds: Rounds) -> GainOrWarning:
    """By importance sampling. An even split would have shown an impression's arm c times as often, so

        baseline = Σ c worth,    gain = Σ (1 - c) worth,    variance = Σ (1 - c)² E[worth²]

    A digest gives the number n of eligible arms, and c = 1 / (n p) for propensity p. Without one, c is 1 / p scaled to
    a mean of 1, and a round counts only if all of its arms were in all of its requests."""
    size, weight = rounds.by_round(rounds.logged), rounds.by_round(rounds.weight)
    scale = ratio(size, weight)
    plain = ~rounds.decided & (size > 0) & (size == rounds.by_round(rounds.impressions))
    decided = rounds.decided & (size > 0)
    fair_plain, fair_decided = plain & _had_every_arm(rounds, plain), decided & _covers_every_arm(rounds)
    if size @ (fair_plain | fair_decided) < size @ (plain | decided) / 2:
        cause = (
            f"not every arm was in every request, and the impressions do not say which were. {_FORWARD}"
            if size @ plain > size @ decided
            else "some eligible arms have been shown too seldom to tell what they would earn."
        )
        return GainOrWarning(None, f"The gain over an even split is withheld: {cause}")

    baseline = scale * rounds.by_round(rounds.weighted_worth)
    squared_excess = np.maximum(scale**2 * rounds.by_round(rounds.weight_squared) - size, 0)  # Σ (1 - c)²
    return _total(
        used=fair_plain | fair_decided,
        gain=np.where(decided, rounds.by_round(rounds.even_gain), rounds.by_round(rounds.worth) - baseline),
        baseline=np.where(decided, rounds.by_round(rounds.even_baseline), baseline),
        variance=np.where(
            decided,
            rounds.by_round(rounds.even_spread) * _mean_square(rounds, 1.0),
            squared_excess * _mean_square(rounds, rounds.value),
        ),
    )


def over_holdout(experiment: Experiment, rounds: Rounds) -> GainOrWarning:
    """A difference of means, over the requests in which the holdout's arm was eligible. With h impressions held out
    of a round and n others,

        baseline = (n / h) x the holdout's worth,    variance = n E[worth²] + (n² / h) E[worth² in the holdout]
    """
    held = rounds.by_round(rounds.holdout_impressions)
    others = rounds.by_round(rounds.impressions) - held
    both = (held > 0) & (others > 0)
    fair = both & np.where(
        rounds.decided, rounds.holdout_eligible, _had_the_holdout(experiment, rounds, both)
    )
    if held @ fair < held @ both / 2:
        return GainOrWarning(
            None,
            "The gain over the holdout is withheld: its arm was eligible for only some requests, and the "
            f"impressions do not say which. {_FORWARD}",
        )
    baseline = ratio(others, held) * rounds.by_round(rounds.holdout_worth)
    # The holdout's arm may have quite another value than those that win.
    held_values = ratio(rounds.by_round(rounds.holdout_impressions * rounds.value**2), held)
    held_square = np.maximum(_mean_square(rounds, 1.0) * held_values, 0)
    return _total(
        used=fair,
        gain=rounds.by_round(rounds.worth - rounds.holdout_worth) - baseline,
        baseline=baseline,
        variance=others * (_mean_square(rounds, rounds.value) + ratio(others, held) * held_square),
    )


def _had_every_arm(rounds: Rounds, among: Bools) -> Bools:
    """Marks the rounds, `among` some, whose requests all had every arm.

    All arms' sums of 1/p together estimate the impressions times the mean length of their lists."""
    variance = rounds.by_round(rounds.weight_variance)
    arms = np.maximum(np.sign(rounds.logged), rounds.merged_arms)
    shortfall = rounds.by_round(0.99 * rounds.round_size * arms - rounds.weight)
    whole = among & ~rounds.mixed & (shortfall <= STRAY * (np.sqrt(variance) + rounds.floor_weight))
    return whole & ~falls_short(shortfall, variance, rounds.stratum, whole, rounds.floor_weight)


def _covers_every_arm(rounds: Rounds) -> bool:
    """Whether Σ (1 - c) is near 0. It is, unless some eligible arms are never shown, as without a floor."""
    excess, variance = rounds.even_excess.sum(), ratio(rounds.even_spread, rounds.value**2).sum()
    return bool(excess <= max(5 * np.sqrt(variance), 0.05 * (rounds.logged @ rounds.decided[rounds.round])))


def _had_the_holdout(experiment: Experiment, rounds: Rounds, among: Bools) -> Bools:
    """By round: the holdout's arm was shown as often as if every request could have had it."""
    is_its_arm = rounds.holdout_impressions > 0
    size, held = rounds.by_round(rounds.impressions), rounds.by_round(rounds.holdout_impressions)
    share = experiment.holdout.share if experiment.holdout and experiment.holdout.share else ratio(held, size)
    is_logged = rounds.by_round(rounds.logged) == size
    eligible = np.where(is_logged, rounds.by_round(rounds.weight * is_its_arm), ratio(held, share + 0 * held))
    variance = np.where(
        is_logged, rounds.by_round(rounds.weight_variance * is_its_arm), ratio(size, share + 0 * held)
    )
    shortfall = (1 - _HOLDOUT_TOLERANCE) * size - eligible
    whole = among & ~rounds.mixed & (shortfall <= STRAY * np.sqrt(variance))
    return whole & ~falls_short(shortfall, variance, rounds.stratum, whole, 0)


def _mean_square(rounds: Rounds, values: Floats | float) -> Floats:
    """By round, E[(reward x values)²] of one impression. It is pooled, since a rare arm may have had no reward."""
    squares = rounds.by_round(np.abs(rounds.reward) * np.square(values)) * rounds.reward_size
    return ratio(squares, rounds.by_round(rounds.impressions))


def _total(used: Bools, gain: Floats, baseline: Floats, variance: Floats) -> GainOrWarning:
    if not used.any():
        return GainOrWarning(None)
    value, margin = float(gain @ used), _Z95 * float(np.sqrt(variance @ used))
    return GainOrWarning(Gain(value, (value - margin, value + margin), float(baseline @ used)))
