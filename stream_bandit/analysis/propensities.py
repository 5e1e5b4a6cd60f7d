"""Checks that the impressions received fit the propensities that they carry."""

import numpy as np

from stream_bandit.analysis.rounds import Rounds
from stream_bandit.arrays import Floats
from stream_bandit.counts.retirement import STAND_INS
from stream_bandit.times import DAY, HOUR, format_time

# In standard deviations. Every arm and hour is tested, so only a gross excess may count.
_THRESHOLD = 6.0
# Rounded propensities are off by this much, and do no harm.
_TOLERANCE = 0.01


def propensity_warning(rounds: Rounds) -> str | None:
    """Names the arm that was most clearly shown too often, in the latest period in which any was.

    An arm's sum of 1/p estimates the impressions for which it was eligible. A shortfall is therefore normal,
    but the sum cannot much exceed all the impressions that there were.
    """
    if not rounds.logged.any():
        return None
    # A longer period finds a smaller excess, and a shorter one an excess that did not last.
    for period in (HOUR, DAY, 10_000 * DAY):
        if warning := _excess_within(rounds, period):
            return warning
    return None


def _excess_within(rounds: Rounds, period: int) -> str | None:
    periods, period_of = np.unique(rounds.start // period, return_inverse=True)
    group = (rounds.stratum * len(periods) + period_of)[rounds.round]
    arm_count = len(rounds.arms)
    _, group_of = np.unique(group, return_inverse=True)
    _, firsts = np.unique(group_of * arm_count + rounds.arm, return_index=True)
    tested = period_of[rounds.round] * arm_count + rounds.arm
    tests, test_of = np.unique(tested, return_inverse=True)

    def by_test(values: Floats) -> Floats:
        return np.bincount(test_of, values).astype(np.float64, copy=False)

    weight, variance = by_test(rounds.weight), by_test(rounds.weight_squared - rounds.weight)
    size = np.bincount(test_of[firsts], np.bincount(group_of, rounds.logged)[group_of[firsts]], len(tests))
    score = (weight - size * (1 + _TOLERANCE)) / np.sqrt(np.maximum(variance, 1))
    # A stand-in has the sums of many arms.
    score *= np.array([arm not in STAND_INS for arm in rounds.arms])[tests % arm_count]
    if score.max() < _THRESHOLD:
        return None
    latest = (tests // arm_count)[score >= _THRESHOLD].max()
    worst = np.where(tests // arm_count == latest, score, 0).argmax()
    since = format_time(int(rounds.start[rounds.round[test_of == worst]].min()))
    return (
        f"From {since}, {rounds.arms[tests[worst] % arm_count]} was shown {weight[worst] / size[worst]:.2f} "
        "times as often as its propensities say. A cache may be serving one decision to many visitors, or "
        "the ad server may be dropping other arms."
    )
