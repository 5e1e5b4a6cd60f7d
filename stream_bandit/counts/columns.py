"""The columns of counts that every experiment has, and what one impression adds to each.

A reward model adds columns of its own. Every column is a plain sum, so arrival order cannot matter.
"""

import numpy as np

from stream_bandit.arrays import Bools, Floats, Ints
from stream_bandit.counts.details import Details, prediction_parts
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

# Credited conversions, and the sum of their values.
CONVERSIONS = "conversions"
CONVERSION_VALUE = "conversion_value"
# Where conversions are the reward: the impressions that have one. A model reads this in place of CLICKS.
CONVERTED = "converted"
# The clicks of discounted cells once more, so that totals by arm keep them.
DISCOUNTED_CLICKS = "discounted_clicks"

# Over impressions that have a value v, their bid: the sums of v and v², and of r v.
BID = "bid"
BID_SQUARED = "bid_squared"
EARNED = "earned"
# Below, and in the weighted rewards above, r includes that value. An even split among a request's n eligible arms
# would have shown its arm c = 1 / (n p) times as often. The sums of n, 1 - c and ((1 - c) v)²; and of c r and
# (1 - c) r.
ELIGIBLE = "eligible"
EVEN_EXCESS = "even_excess"
EVEN_SPREAD = "even_spread"
EVEN_BASELINE = "even_baseline"
EVEN_GAIN = "even_gain"

# Over impressions with a prediction: their number; the sums of typical x exp(t x edge), for t of 0, 1/2 and 1; and
# the sum of the edges of those that were clicked.
PREDICTED = "predicted"
PREDICTIONS = ["prediction.typical", "prediction.half", "prediction.own"]
CLICKED_EDGE = "prediction.clicked_edge"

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


def of_requests(details: Details, has_value: Bools, propensities: Floats) -> dict[str, Floats]:
    """What impressions add by their details."""
    columns: dict[str, Floats] = {}
    if has_value.any():
        columns |= {BID: details["value"], BID_SQUARED: details["value"] ** 2}
    if details["eligible"].any():
        excess = _even_parts(details, propensities)[1]
        columns[ELIGIBLE] = details["eligible"] * (propensities > 0) * 1.0
        columns |= {EVEN_EXCESS: excess, EVEN_SPREAD: (excess * values_of(details, has_value)) ** 2}
    if details["prediction"].any() or details["typical"].any():
        typical, edge = prediction_parts(details)
        half = np.exp(edge / 2)
        sums = typical, typical * half, typical * half * half
        columns |= {PREDICTED: np.sign(typical), **dict(zip(PREDICTIONS, sums, strict=True))}
    return columns


def of_clicked_requests(
    details: Details, has_value: Bools, rewards: Floats, propensities: Floats
) -> dict[str, Floats]:
    """What clicked impressions add by their details, in place of what `of_clicked` has in the same columns."""
    worth = rewards * values_of(details, has_value)
    weighted, (baseline, gain) = worth * _weights(propensities), _even_parts(details, propensities)
    return {
        EARNED: rewards * details["value"],
        WEIGHTED_REWARD: weighted,
        WEIGHTED_REWARD_SQUARED: weighted * weighted,
        EVEN_BASELINE: baseline * worth,
        EVEN_GAIN: gain * worth,
        CLICKED_EDGE: prediction_parts(details)[1],
    }


def values_of(details: Details, has_value: Bools) -> Floats:
    """A reward without a value stands for itself."""
    return np.where(has_value, details["value"], 1.0)


def _even_parts(details: Details, propensities: Floats) -> tuple[Floats, Floats]:
    """c and 1 - c, or 0 for both where c is not known. An even split gains exactly nothing, despite rounding."""
    even = _weights(propensities * details["eligible"])
    return even, (1 - even) * ((even > 0) & (np.abs(1 - even) > 1e-9))


def of_clicked(delays: Ints, rewards: Floats, propensities: Floats) -> dict[str, Floats]:
    weighted = rewards * _weights(propensities)
    bins = DELAY_EDGES[:-1].searchsorted(delays)
    return {
        CLICKS: np.ones(len(delays)),
        REWARD: rewards,
        WEIGHTED_REWARD: weighted,
        WEIGHTED_REWARD_SQUARED: weighted * weighted,
        **{DELAYS[index]: (bins == index).astype(np.float64) for index in np.bincount(bins).nonzero()[0]},
    }


def _weights(propensities: Floats) -> Floats:
    return np.divide(1.0, propensities, out=np.zeros(len(propensities)), where=propensities > 0)
