"""What the experiment earned beyond an even split and beyond its holdout, round by round."""

import numpy as np
from msgspec import Struct

from stream_bandit.analysis.rounds import Rounds, ratio
from stream_bandit.arrays import Bools, Floats

_Z95 = 1.959964


class Gain(Struct):
    """In clicks, or in the reward's unit. The 95% interval is for one look, unlike a verdict."""

    value: float
    interval: tuple[float, float]
    # What the alternative would have earned from the same impressions.
    baseline: float


def over_even_split(rounds: Rounds) -> Gain | None:
    """None unless some round has a propensity on every impression."""
    values = rounds.values[rounds.arm]
    size, weight = rounds.by_round(rounds.logged), rounds.by_round(rounds.weight)
    scale = ratio(size, weight)
    return _gain(
        rounds,
        used=(size > 0) & (size == rounds.by_round(rounds.impressions)),
        earned=rounds.by_round(rounds.reward * values),
        baseline=scale * rounds.by_round(rounds.weighted_reward * values),
        squared_weights=np.maximum(scale**2 * rounds.by_round(rounds.weight_squared) - size, 0),
    )


def over_holdout(rounds: Rounds) -> Gain | None:
    """None unless some round has impressions both in and out of the holdout."""
    values = rounds.values[rounds.arm]
    held = rounds.by_round(rounds.holdout_impressions)
    others = rounds.by_round(rounds.impressions) - held
    return _gain(
        rounds,
        used=(held > 0) & (others > 0),
        earned=rounds.by_round((rounds.reward - rounds.holdout_reward) * values),
        baseline=ratio(others, held) * rounds.by_round(rounds.holdout_reward * values),
        squared_weights=others * (1 + ratio(others, held)),
    )


def _gain(
    rounds: Rounds, used: Bools, earned: Floats, baseline: Floats, squared_weights: Floats
) -> Gain | None:
    """A gain is a weighted sum of rewards. Their variance is pooled, as a rare arm may show none itself."""
    if not used.any():
        return None
    squares = rounds.by_round(np.abs(rounds.reward) * rounds.values[rounds.arm] ** 2) * rounds.reward_size
    variance = (squared_weights * ratio(squares, rounds.by_round(rounds.impressions))) @ used
    value, margin = float((earned - baseline) @ used), _Z95 * float(np.sqrt(variance))
    return Gain(value, (value - margin, value + margin), float(baseline @ used))
