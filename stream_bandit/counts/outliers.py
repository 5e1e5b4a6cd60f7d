"""Finds a single event that outweighs all others, from sums alone."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints

# Among fewer events, nothing says what size is usual.
_FEWEST_OTHERS = 10
# How many times the others' root mean square it must be.
_FAR = 8.0


class Outlier(NamedTuple):
    """`usual` is the root of the sum of squares of the other events in its group: about one standard deviation of
    their total. `typical` is the root mean square of all other events."""

    entry: int
    size: float
    usual: float
    typical: float


def lone_outlier(counts: Floats, sums: Floats, squares: Floats, group: Ints | None = None) -> Outlier | None:
    """The largest event that is far above all others, and holds most of its group's squares by itself. Each entry
    sums some events and their squares. By default all are in one group."""
    # 1. What an event is like, leaving out each entry in turn.
    others, beside = _without_each(counts), np.maximum(counts - 1, 0)
    mean, mean_square = (_without_each(column) / np.maximum(others, 1e-9) for column in (sums, squares))

    # 2. The size that one event would need to explain its entry's squares.
    size = np.minimum(np.sqrt(np.maximum(squares - beside * mean_square, 0)), sums)
    elsewhere = _without_each(squares)
    if group is not None:
        elsewhere = np.minimum(np.bincount(group, squares)[group] - squares, elsewhere)
    usual = np.sqrt(np.maximum(elsewhere, 0) + beside * mean_square)

    # 3. If k like events hold those squares, their sum is √k times that size, so the entry's sum tells if k is 1.
    is_alone = sums - beside * mean < 1.25 * size + 3 * np.sqrt(beside * mean_square)
    is_odd = (others >= _FEWEST_OTHERS) & (size > 1.2 * usual) & (size**2 > _FAR**2 * mean_square) & is_alone
    if not (is_odd := is_odd & (mean_square > 0)).any():
        return None
    entry = int((size * is_odd).argmax())
    return Outlier(entry, float(size[entry]), float(usual[entry]), float(np.sqrt(mean_square[entry])))


def _without_each(values: Floats) -> Floats:
    """Subtracting from the total would lose all digits where one value dwarfs the others."""
    padded = np.pad(values, 1)
    return np.asarray(padded.cumsum()[:-2] + padded[::-1].cumsum()[::-1][2:])
