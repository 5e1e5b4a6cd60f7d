"""Terms: the columns of a contextual experiment's regression, each named by one integer.

A context travels as one number for each feature, numeric features first: the value itself, or a 32-bit code for a
category. NaN stands for a missing value.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from stream_bandit.arrays import Floats, Ints

INTERCEPT = 0
REWARD = 1
_CODE_BITS = 32
_FIRST_ROWS = 256
# The high bits of a term say what it is about: these two, or a feature's index.
CONSTANT, POSITION = -2, -1
# A numeric feature has two terms: its value, with 0 for missing, and whether it is missing.
VALUE, MISSING = 0, 1


class FeatureShape(NamedTuple):
    numeric: int
    categorical: int


@lru_cache(maxsize=4096, typed=True)
def category_code(category: str | int | bool) -> int:
    """`7` is `"7"`, and `true` is `"true"`."""
    return xxh32_intdigest((str(category).lower() if type(category) is bool else str(category)).encode())


def term_of(subject: Ints | int, code: Ints | int) -> Ints:
    return np.asarray((subject - CONSTANT) << _CODE_BITS | code)


def split_terms(terms: Ints) -> tuple[Ints, Ints]:
    """Each term's subject and code."""
    return (terms >> _CODE_BITS) + CONSTANT, terms & ((1 << _CODE_BITS) - 1)


class Design:
    """The terms that some impressions use, and their rows in those terms."""

    def __init__(self, shape: FeatureShape, values: Floats, positions: Ints, rewards: Floats) -> None:
        numbers, codes = values[:, : shape.numeric], values[:, shape.numeric : sum(shape)]
        missing = np.isnan(numbers)
        self._numbers, self._rewards = np.where(missing, 0.0, numbers), rewards
        # Every other term is 0 or 1. Each row lists those that are 1, with the intercept in place of a missing one.
        numeric, categorical = np.arange(shape.numeric), np.arange(shape.numeric, sum(shape))
        ones = np.hstack(
            [
                (term_of(numeric, MISSING) * missing)[:, missing.any(axis=0)],
                np.fmax(codes + term_of(categorical, 0), INTERCEPT).astype(np.int64),
                (term_of(POSITION, positions) * (positions > 0))[:, None],
            ]
        )
        self.terms, self._one_columns = _indexed(
            np.append([INTERCEPT, REWARD], term_of(numeric, VALUE)), ones
        )
        self._number_columns = self.terms.searchsorted(term_of(numeric, VALUE))

    def rows(self, indexes: Ints) -> Floats:
        rows = np.zeros((len(indexes), len(self.terms)))
        places = self._one_columns.take(indexes, 0) + np.arange(len(indexes))[:, None] * len(self.terms)
        rows.ravel()[places] = 1.0
        rows[:, INTERCEPT], rows[:, REWARD] = 1.0, self._rewards[indexes]
        rows[:, self._number_columns] = self._numbers.take(indexes, 0)
        return rows


def _indexed(always: Ints, ones: Ints) -> tuple[Ints, Ints]:
    """All the terms in order, and the index of each of `ones`. The first rows have most terms, which saves a sort."""
    terms = np.union1d(always, ones[:_FIRST_ROWS])
    places = terms.searchsorted(ones)
    if (lacking := terms.take(places, mode="clip") != ones).any():
        known, terms = terms, np.union1d(terms, ones[lacking])
        places = terms.searchsorted(known).take(places, mode="clip")
        places[lacking] = terms.searchsorted(ones[lacking])
    return terms, places
