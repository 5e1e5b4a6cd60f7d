"""Finds a single event that outweighs all others, from sums alone."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats

# Among fewer events, nothing says what size is usual.
_FEWEST_OTHERS = 10


class Outlier(NamedTuple):
    """`usual` is the root of the sum of squares of all the other events: about one standard deviation of their
    total."""

    entry: int
    size: float
    usual: float


def lone_outlier(counts: Floats, sums: Floats, squares: Floats) -> Outlier | None:
    """Each entry sums some events and their squares. An event that holds most of all the squares is found if it
    is alone: if k like events hold them, their sum is √k times the root of their squares."""
    if not len(squares) or (others := counts.sum() - counts[entry := int(squares.argmax())]) < _FEWEST_OTHERS:
        return None
    elsewhere = np.arange(len(counts)) != entry
    mean, mean_square = sums[elsewhere].sum() / others, squares[elsewhere].sum() / others
    beside = max(counts[entry] - 1, 0)
    size = float(np.sqrt(max(squares[entry] - beside * mean_square, 0)))
    usual = float(np.sqrt((others + beside) * mean_square))
    is_alone = sums[entry] - 3 * beside * mean < 1.2 * size
    return Outlier(entry, min(size, float(sums[entry])), usual) if size > usual > 0 and is_alone else None
