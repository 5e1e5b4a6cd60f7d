"""Finds a single event that outweighs all others, from sums alone."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints

# Among fewer events, nothing says what size is usual.
_FEWEST_OTHERS = 10
# How many times the others' root mean square it must be.
_FAR = 8.0


class Outlier(NamedTuple):
    entry: int
    size: float
    # The root of the sum of squares of the other events in its group: about one standard deviation of their total.
    group_deviation: float
    # The root mean square of the events in all other entries.
    usual_size: float


def lone_outlier(counts: Floats, sums: Floats, squares: Floats, group: Ints | None = None) -> Outlier | None:
    """The largest event that is far above all others, and holds most of its group's squares by itself. By entry,
    the arrays have a number of events, Σ size and Σ size². By default all entries are in one group."""
    # 1. What an event is like, leaving out each entry in turn.
    others, rest = _without_each(counts), np.maximum(counts - 1, 0)
    mean, mean_square = (_without_each(column) / np.maximum(others, 1e-9) for column in (sums, squares))

    # 2. The size that one event would need if the rest of its entry were usual: size² = Σ size² - rest x mean square.
    size = np.minimum(np.sqrt(np.maximum(squares - rest * mean_square, 0)), sums)
    elsewhere = _without_each(squares)
    if group is not None:
        elsewhere = np.minimum(np.bincount(group, squares)[group] - squares, elsewhere)
    deviation = np.sqrt(np.maximum(elsewhere, 0) + rest * mean_square)

    # 3. If k like events hold those squares, their sum is √k times that size, so the entry's sum tells if k is 1.
    is_alone = sums - rest * mean < 1.25 * size + 3 * np.sqrt(rest * mean_square)
    is_odd = (
        (others >= _FEWEST_OTHERS) & (size > 1.2 * deviation) & (size**2 > _FAR**2 * mean_square) & is_alone
    )
    if not (is_odd := is_odd & (mean_square > 0)).any():
        return None
    entry = int((size * is_odd).argmax())
    return Outlier(entry, float(size[entry]), float(deviation[entry]), float(np.sqrt(mean_square[entry])))


def _without_each(values: Floats) -> Floats:
    """The sum of all values but each one. Subtracting from the total would lose all digits if one dwarfs the rest."""
    padded = np.pad(values, 1)
    return np.asarray(padded.cumsum()[:-2] + padded[::-1].cumsum()[::-1][2:])
