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
    """A one-sided z-test for each arm in each period of this length, over the strata in which it was shown:

    z = (Σ 1/p - (1 + _TOLERANCE) x those strata's impressions) / √Σ (1/p² - 1/p)
    """
    arm_count = len(rounds.arms)
    periods, period_of = np.unique(rounds.start // period, return_inverse=True)
    # By entry: its group, which is one stratum in one period, and its test.
    _, group_of = np.unique((rounds.stratum * len(periods) + period_of)[rounds.round], return_inverse=True)
    tests, test_of = np.unique(period_of[rounds.round] * arm_count + rounds.arm, return_inverse=True)
    test_period, test_arm = np.divmod(tests, arm_count)

    def by_test(values: Floats) -> Floats:
        return np.bincount(test_of, values).astype(np.float64, copy=False)

    weight, variance = by_test(rounds.weight), by_test(rounds.weight_squared - rounds.weight)
    # A group's impressions count once for each of its arms.
    _, firsts = np.unique(group_of * arm_count + rounds.arm, return_index=True)
    size = np.bincount(test_of[firsts], np.bincount(group_of, rounds.logged)[group_of[firsts]], len(tests))
    score = (weight - size * (1 + _TOLERANCE)) / np.sqrt(np.maximum(variance, 1))
    # A stand-in has the sums of many arms.
    score *= np.array([arm not in STAND_INS for arm in rounds.arms])[test_arm]
    if score.max() < _THRESHOLD:
        return None
    latest = test_period[score >= _THRESHOLD].max()
    worst = np.where(test_period == latest, score, 0).argmax()
    since = format_time(int(rounds.start[rounds.round[test_of == worst]].min()))
    return (
        f"From {since}, {rounds.arms[test_arm[worst]]} was shown {weight[worst] / size[worst]:.2f} "
        "times as often as its propensities say. A cache may be serving one decision to many visitors, or "
        "the ad server may be dropping other arms."
    )
