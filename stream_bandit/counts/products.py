"""Sums of products of terms, by arm and time bucket."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, add_by_key, run_starts
from stream_bandit.counts import buckets
from stream_bandit.counts.context_rows import ContextRows
from stream_bandit.counts.terms import REWARD, Design
from stream_bandit.times import MINUTE

# By the number of buckets: the most sums that more buckets than that may hold. Past it, neighbours merge early.
MOST_ENTRIES = {8: 2_000_000, 3: 10_000_000}
_ROWS_AT_ONCE = 4_096
_TERM_BITS = 16
_TERM_MASK = (1 << _TERM_BITS) - 1


def product_keys(arm: Ints | int, first: Ints, second: Ints) -> Ints:
    """The three are indexes, and `first` is at most `second`."""
    return (arm << _TERM_BITS | first) << _TERM_BITS | second


class Products(NamedTuple):
    """One bucket. For each arm and pair of terms, the sum over its impressions of the two terms' product. Zeros
    are left out, and `end` is just after its last impression."""

    start: int
    end: int
    keys: Ints
    values: Floats

    def indexes(self) -> tuple[Ints, Ints, Ints]:
        return self.keys >> 2 * _TERM_BITS, self.keys >> _TERM_BITS & _TERM_MASK, self.keys & _TERM_MASK

    def plus(self, other: Products) -> Products:
        sums = add_by_key(self.keys, self.values, other.keys, other.values)
        return Products(min(self.start, other.start), max(self.end, other.end), *sums)

    def at(self, keys: Ints) -> Floats:
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.asarray(self.values[places] * (self.keys[places] == keys))

    def renumbered(self, new_arm: Ints, new_term: Ints) -> Products:
        """Both keep their order. An index of -1 leaves its sums out."""
        arm, first, second = self.indexes()
        keys = product_keys(new_arm[arm], new_term[first], new_term[second])
        return self._replace(keys=keys[keys >= 0], values=self.values[keys >= 0])


def products_of(rows: ContextRows, design: Design, start: Ints) -> Iterator[Products]:
    """One for each arm in each bucket. `start` has each row's bucket."""
    size, order = len(design.terms), np.lexsort((rows.arm, start))
    first, second = np.triu_indices(size)
    keys, places = product_keys(0, first, second), first * size + second
    cuts = [*(run_starts(rows.arm[order]) | run_starts(start[order])).nonzero()[0].tolist(), rows.size]
    for begin, stop in pairwise(cuts):
        sums, own = np.zeros((size, size)), order[begin:stop]
        for at in range(0, len(own), _ROWS_AT_ONCE):
            terms = weighed = design.rows(chunk := own[at : at + _ROWS_AT_ONCE])
            # A matrix times itself takes half the work, and most rows are new impressions.
            if ((shown := rows.shown[chunk]) != 1).any():
                weighed = terms * shown[:, None]
                weighed[:, REWARD] = terms[:, REWARD]
            sums += weighed.T @ terms
        # A row's reward is signed already, so its products are those in which `shown` had no part.
        sums[:, REWARD] = sums[REWARD]
        sums[REWARD, REWARD] = rows.reward_squared[own].sum()
        values = sums.take(places)
        used, arm = values.nonzero()[0], int(rows.arm[own[0]])
        span = int(start[own[0]]), int(rows.time[own].max()) + 1
        yield Products(*span, keys[used] | arm << 2 * _TERM_BITS, values[used])


def by_start(parts: Iterable[Products]) -> list[Products]:
    """Adds up those that start together, and puts them in order."""
    groups: dict[int, list[Products]] = {}
    for part in parts:
        if len(part.keys):
            groups.setdefault(part.start, []).append(part)
    return [_total(groups[start]) for start in sorted(groups)]


def _total(parts: list[Products]) -> Products:
    if len(parts) == 1:
        return parts[0]
    if all(one.keys[-1] < other.keys[0] for one, other in pairwise(parts)):
        starts, ends, keys, values = zip(*parts, strict=True)
        return Products(min(starts), max(ends), np.concatenate(keys), np.concatenate(values))
    return _total(parts[: len(parts) // 2]).plus(_total(parts[len(parts) // 2 :]))


def folded(products: Sequence[Products], now: int, edges: Sequence[int]) -> list[Products]:
    """Merges buckets as they age, though never across one of `edges`."""
    starts = buckets.fold(
        np.array([one.start for one in products], np.int64), now, edges, buckets.wide_widths
    )
    cuts = np.sort(np.array(edges, np.int64) // buckets.FINEST * buckets.FINEST)

    def side(one: Products) -> int:
        return int(cuts.searchsorted(one.start, side="right"))

    merged: list[Products] = []
    for one in by_start(one._replace(start=at) for one, at in zip(products, starts.tolist(), strict=True)):
        # A late click belongs with its impression, in a bucket that may be wider than its age asks.
        is_inside = merged and one.start < merged[-1].end and side(one) == side(merged[-1])
        merged.append(merged.pop().plus(one) if is_inside else one)

    while _is_too_large(merged):
        newest = max(one.end for one in merged) + MINUTE
        age_ratios = {
            place: (newest - one.start) / (newest - other.end)
            for place, (one, other) in enumerate(pairwise(merged))
            if side(one) == side(other)
        }
        if not age_ratios:
            break
        place = min(age_ratios, key=age_ratios.__getitem__)
        merged[place : place + 2] = [merged[place].plus(merged[place + 1])]
    return merged


def _is_too_large(products: list[Products]) -> bool:
    size = sum(len(one.keys) for one in products)
    return any(len(products) > count and size > most for count, most in MOST_ENTRIES.items())
