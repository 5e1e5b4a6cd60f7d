"""Keeps one odd number from ruining sums of products.

Once 1e15 is in a sum of squares, nothing can take it out again. So join sums only the impressions that are plainly
ordinary in their own batch. The others are held as they are, and judged against all the counts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Bools, Floats
from stream_bandit.counts.context_rows import ContextRows

# A batch is judged by at most this many of its impressions, and says nothing of a number that fewer than _FEWEST have.
_MOST_LOOKED_AT, _FEWEST = 512, 16
# A feature is judged for good once it has had this many values.
_ENOUGH = 64
# In standard deviations, as far as decisions follow a number.
_FARTHEST = 6.0
# Times the usual size of a reward, Σ r² / Σ r.
_LARGEST_REWARD = 4.0


class Spread(NamedTuple):
    """Sums over impressions: for each numeric feature, of 1, x and x²; and of the reward and its square."""

    present: Floats
    total: Floats
    squares: Floats
    reward: float
    reward_squared: float


class Bounds(NamedTuple):
    """The range of each numeric feature, and the largest reward. `is_known` marks features with enough values."""

    low: Floats
    high: Floats
    is_known: Bools
    reward: float

    def has_odd_number(self, rows: ContextRows) -> Bools:
        numbers = rows.values[:, : len(self.low)]
        return np.asarray(((numbers < self.low) | (numbers > self.high)).any(1))

    def clip(self, rows: ContextRows) -> ContextRows:
        """The rows with their numbers and rewards cut to these bounds."""
        if not rows.size:
            return rows
        # Far out, a reward has the most leverage, so there it counts as no more than an ordinary one.
        most = self.reward / np.where(self.has_odd_number(rows), _LARGEST_REWARD, 1)
        values, reward, is_odd = rows.values.copy(), rows.reward.clip(-most, most), np.abs(rows.reward) > most
        values[:, : len(self.low)] = values[:, : len(self.low)].clip(self.low, self.high)
        squared = np.where(is_odd, reward * np.abs(reward), rows.reward_squared)
        return rows._replace(values=values, reward=reward, reward_squared=squared)


def stand_out(rows: ContextRows, numeric: int) -> Bools:
    """The rows of the impressions that have a number or a reward that this batch does not show to be ordinary."""
    found = _beyond_the_rest(rows.key, rows.values[:, :numeric])
    paid = rows.reward.nonzero()[0]
    found[paid] |= _beyond_the_rest(rows.key[paid], np.abs(rows.reward[paid, None]))
    return np.isin(rows.key, rows.key[found]) if found.any() else found


def _beyond_the_rest(keys: NDArray[np.uint64], numbers: Floats) -> Bools:
    """Marks the rows of `numbers` (rows x columns) that have one beyond its fences.

    The fences are a column's trimmed range, made twice as wide. With too few values, all are beyond."""
    if not numbers.size:
        return np.zeros(len(keys), np.bool_)
    stride = len(keys) // _MOST_LOOKED_AT + 1
    # An impression that is counted afresh has several rows, and must not vouch for itself.
    ordered = np.sort(numbers[np.unique(keys[::stride], return_index=True)[1] * stride], 0)
    count = np.count_nonzero(~np.isnan(ordered), 0)
    low, high = _inner_range(ordered, count, 3 + count // 100)
    reach = np.where(count < _FEWEST, -np.inf, high - low)
    middle, found = np.nan_to_num((low + high) / 2), np.zeros(len(keys), np.bool_)
    found[np.flatnonzero((numbers < middle - reach) | (numbers > middle + reach)) // numbers.shape[1]] = True
    return found


def bounds_of(held: ContextRows, summed: Spread) -> Bounds:
    """The bounds for winsorising `held`: a value is odd if it is far from the rest and does not recur.

    `held` is netted, and is not in `summed`."""
    # 1. Each feature's range without its few most extreme values: about one in a thousand at each end.
    numbers = held.values[:, : len(summed.present)].reshape(held.size, len(summed.present))
    count = np.count_nonzero(~np.isnan(numbers), 0)
    few = np.minimum(3 + (summed.present + count) // 1000, 64).astype(np.int64)
    low, high = _inner_range(np.sort(numbers, 0), count, few)

    # 2. That range is widened to cover mean ± _FARTHEST deviations, both taken without those extremes.
    weights = ((low <= numbers) & (numbers <= high)) * held.shown[:, None]
    usual, known = np.where(weights != 0, numbers, 0), summed.present + weights.sum(0)
    known = np.where(known > 0, known, np.nan)
    mean = (summed.total + (weights * usual).sum(0)) / known
    reach = _FARTHEST * np.sqrt(np.abs((summed.squares + (weights * usual**2).sum(0)) / known - mean**2))
    low = np.where(known > 0, np.fmin(low, mean - reach), -np.inf)
    high = np.where(known > 0, np.fmax(high, mean + reach), np.inf)

    # 3. Only the largest reward can be odd, so a jackpot counts as soon as it has come twice.
    others = np.sort(np.abs(held.reward))[:-1]
    total, squares = summed.reward + others.sum(), summed.reward_squared + others @ others
    largest = (
        max(_LARGEST_REWARD * squares / total, others.max(initial=0)) if min(total, squares) > 0 else np.inf
    )
    return Bounds(low, high, known >= _ENOUGH, float(largest))


def still_in_doubt(held: ContextRows, bounds: Bounds, is_recent: Bools) -> Bools:
    """Marks the rows that must stay held: recent odd numbers, which may yet recur; values of a feature that has too
    few to judge by; and the two largest rewards, which the next is compared with."""
    kept = bounds.has_odd_number(held) & is_recent
    kept |= (~np.isnan(held.values[:, : len(bounds.low)]) & ~bounds.is_known).any(1)
    largest = np.abs(held.reward).argsort(kind="stable")[-2:]
    kept[largest] |= held.reward[largest] != 0
    return kept


def _inner_range(ordered: Floats, count: NDArray[np.int64], few: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """Each column's lowest and highest value but for `few`, or NaN if it has no more. Missing values come last."""
    padded, columns = np.vstack([ordered, np.full(len(count), np.nan)]), np.arange(len(count))
    low, high = (np.where(few < count, place, -1) for place in (few, count - 1 - few))
    return padded[low, columns], padded[high, columns]
