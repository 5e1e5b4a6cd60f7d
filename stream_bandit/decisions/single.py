"""One draw, for a request that is not worth a Lottery. The chances are the same, but only those of the drawn
arms are worked out."""

from collections.abc import Sequence
from random import Random

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.decisions.mixture import Mixture
from stream_bandit.decisions.table import Contest

# Ways to draw. Any other is the index of an arm to pin to the top slot.
_POLICY, _FLOOR = -1, -2


def draw_top(
    contest: Contest, arms: Sequence[str], mixture: Mixture, in_holdout: bool | None, random: Random
) -> tuple[str, float, bool]:
    """An arm, its propensity, and whether it is a holdout."""
    way, is_held = _pick_way(mixture, in_holdout, random)
    if way == _POLICY:
        arm = contest.winner(int(random.random() * contest.rows), arms)
    else:
        arm = random.choice(arms) if way == _FLOOR else arms[way]
    chance = mixture.floor / len(arms) + mixture.policy * contest.wins_of(arm, arms) / contest.rows
    if mixture.pins:
        chance += mixture.pins.get(arms.index(arm), 0.0)
    return arm, chance if chance < 1.0 else 1.0, is_held


def draw_slate(
    scores: Floats, mixture: Mixture, slots: int, in_holdout: bool | None, random: Random
) -> tuple[list[int], list[float], bool]:
    """Arms in order, their propensities, and whether the first is a holdout. `scores` is the eligible arms by
    rows, with no ties."""
    arms, rows = scores.shape
    way, is_held = _pick_way(mixture, in_holdout, random)
    if way == _FLOOR:
        slate = random.sample(range(arms), min(slots, arms))
    else:
        slate = scores[:, int(random.random() * rows)].argsort()[::-1][:slots].tolist()
        if way != _POLICY:
            slate = [way, *(arm for arm in slate if arm != way)][:slots]
    chances = []
    for position, arm in enumerate(slate):
        above = scores > scores[arm]
        places = np.add.reduce(above, 0, np.int16)
        weight = mixture.policy * np.count_nonzero(places == position)
        for pinned, share in mixture.pins.items():
            # An arm drops one place when one below it is pinned.
            moved = np.zeros(rows) if pinned == arm else places + ~above[pinned]
            weight += share * np.count_nonzero(moved == position)
        chances.append(min(mixture.floor / arms + float(weight) / rows, 1.0))
    return slate, chances, is_held


def _pick_way(mixture: Mixture, in_holdout: bool | None, random: Random) -> tuple[int, bool]:
    """And whether it is the holdout. `in_holdout` None leaves that to chance."""
    if mixture.holdout_arm is not None and (
        random.random() < mixture.holdout if in_holdout is None else in_holdout
    ):
        return mixture.holdout_arm, True
    if (lot := random.random() * (1.0 - mixture.holdout) - mixture.policy) < 0.0:
        return _POLICY, False
    for arm, share in mixture.min_shares.items():
        if (lot := lot - share) < 0.0:
            return arm, False
    return _FLOOR, False
