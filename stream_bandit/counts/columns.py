"""The columns of counts that every experiment has, and what one impression adds to each.

A reward model adds columns of its own. Every column is a plain sum, so arrival order cannot matter.
"""

import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.times import DAY, SECOND

IMPRESSIONS = "impressions"
# Milliseconds since midnight. No bucket spans two days, so this gives the mean time of its impressions.
TIME_OF_DAY = "time_of_day"
# Over impressions that carry a propensity p: their number, and the sums of 1/p and 1/p².
LOGGED = "logged"
WEIGHT = "weight"
WEIGHT_SQUARED = "weight_squared"

# Impressions with at least one credited click, whatever the reward.
CLICKS = "clicks"
# Over each impression's whole reward r, which is 1 for a plain click: the sums of r, r/p and (r/p)².
REWARD = "reward"
WEIGHTED_REWARD = "weighted_reward"
WEIGHTED_REWARD_SQUARED = "weighted_reward_squared"
# Credited events that did not fit the experiment's reward, and so were worth 0.
MISFITS = "misfits"

# Bin i counts first clicks with DELAY_EDGES[i - 1] < delay <= DELAY_EDGES[i]; bin 0 has all up to a second.
DELAY_EDGES: Ints = SECOND * 2 ** np.arange(23)
DELAYS = [f"delay.{index}" for index in range(len(DELAY_EDGES))]


def outcome_column(outcome: str) -> str:
    """Counts the impressions whose most valuable outcome is this one."""
    return f"outcome.{outcome}"


def of_impressions(times: Ints, propensities: Floats) -> dict[str, Floats]:
    """A missing propensity is NaN, here and below."""
    # NumPy divides by a constant far sooner than it takes a remainder.
    columns = {IMPRESSIONS: np.ones(len(times)), TIME_OF_DAY: (times - times // DAY * DAY).astype(np.float64)}
    if (logged := propensities > 0).any():
        weights = _weights(propensities)
        columns |= {LOGGED: logged.astype(np.float64), WEIGHT: weights, WEIGHT_SQUARED: weights * weights}
    return columns


def of_clicked(delays: Ints, rewards: Floats, propensities: Floats) -> dict[str, Floats]:
    weighted = rewards * _weights(propensities)
    bins = DELAY_EDGES.searchsorted(delays)
    return {
        CLICKS: np.ones(len(delays)),
        REWARD: rewards,
        WEIGHTED_REWARD: weighted,
        WEIGHTED_REWARD_SQUARED: weighted * weighted,
        **{DELAYS[index]: (bins == index).astype(np.float64) for index in np.bincount(bins).nonzero()[0]},
    }


def _weights(propensities: Floats) -> Floats:
    return np.divide(1.0, propensities, out=np.zeros(len(propensities)), where=propensities > 0)
