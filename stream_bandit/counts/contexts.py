"""A contextual experiment's counts: sums of products of its terms, and for the mixture model a sample of rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats, Ints, add_by_key, run_starts
from stream_bandit.counts.buckets import FINEST

# The start of the bucket of all impressions whose window has closed.
SETTLED = 0
SAMPLE_ROWS_PER_ARM = 2_000
_BUCKETS_PER_WINDOW = 8
_TERM_BITS = 16
_TERM_MASK = (1 << _TERM_BITS) - 1


def bucket_width(window: int) -> int:
    return -(-window // (_BUCKETS_PER_WINDOW * FINEST)) * FINEST


class Products(NamedTuple):
    """For each arm and pair of terms, the sum over impressions of the two terms' product. Zeros are left out."""

    keys: Ints
    values: Floats

    @classmethod
    def of(cls, arm: Ints | int, first: Ints, second: Ints, values: Floats) -> Self:
        """The three are indexes, and `first` is at most `second`."""
        return cls((arm << _TERM_BITS | first) << _TERM_BITS | second, values)

    def indexes(self) -> tuple[Ints, Ints, Ints]:
        return self.keys >> 2 * _TERM_BITS, self.keys >> _TERM_BITS & _TERM_MASK, self.keys & _TERM_MASK


class Sample(NamedTuple):
    """Each arm's impressions with the smallest id hashes. That is a fair sample, whatever their order of arrival."""

    arm: Ints
    key: NDArray[np.uint64]
    time: Ints
    position: Ints
    # A row that only brings a reward for its impression has 0 here.
    shown: Floats
    reward: Floats
    values: Floats

    def take(self, indexes: NDArray[np.intp]) -> "Sample":
        return Sample._make(column[indexes] for column in self)

    def reduced(self) -> "Sample":
        """One row for each impression, and no more than the sample holds."""
        order = np.lexsort((self.time, self.key, self.arm))
        arm = self.arm[order]
        firsts = (run_starts(arm) | run_starts(self.key[order]) | run_starts(self.time[order])).nonzero()[0]
        shown, reward = (np.add.reduceat(column[order], firsts) for column in (self.shown, self.reward))
        live = ((shown != 0) | (reward != 0)).nonzero()[0]
        arm = arm[firsts[live]]
        kept = live[np.arange(len(live)) - arm.searchsorted(arm) < SAMPLE_ROWS_PER_ARM]
        return self.take(order[firsts[kept]])._replace(shown=shown[kept], reward=reward[kept])


_SAMPLE_TYPES = ["<i8", "<u8", "<i8", "<i8", "<f8", "<f8", "<f8"]


class _Encoded(msgspec.Struct, array_like=True):
    arms: list[str]
    terms: list[int]
    window: int
    products: dict[int, tuple[bytes, bytes]]
    sample: list[bytes]
    sample_width: int


@dataclass(frozen=True, eq=False)
class ContextCounts:
    """`arms` and `terms` are sorted. Open impressions are kept apart by time, since their clicks are still coming."""

    arms: list[str]
    terms: Ints
    window: int
    products: dict[int, Products]
    sample: Sample | None = None

    @property
    def nbytes(self) -> int:
        return sum(
            array.nbytes for arrays in (*self.products.values(), self.sample or ()) for array in arrays
        )

    def plus(self, other: "ContextCounts") -> "ContextCounts":
        arms, terms = sorted({*self.arms, *other.arms}), np.union1d(self.terms, other.terms)
        one, other = self._renumbered(arms, terms), other._renumbered(arms, terms)
        products = dict(one.products)
        for start, more in other.products.items():
            _add(products, start, more)
        sample = one.sample or other.sample
        if one.sample and other.sample:
            sample = Sample._make(map(np.concatenate, zip(one.sample, other.sample, strict=True))).reduced()
        return ContextCounts(arms, terms, other.window, products, sample)

    def folded(self, now: int) -> "ContextCounts":
        products: dict[int, Products] = {}
        for start, sums in sorted(self.products.items()):
            _add(products, SETTLED if start + bucket_width(self.window) + self.window < now else start, sums)
        return replace(self, products=products)

    def encode(self) -> bytes:
        products = {
            start: (keys.tobytes(), values.tobytes()) for start, (keys, values) in self.products.items()
        }
        sample = [column.tobytes() for column in self.sample or ()]
        width = self.sample.values.shape[1] if self.sample else 0
        return msgspec.msgpack.encode(
            _Encoded(self.arms, self.terms.tolist(), self.window, products, sample, width)
        )

    @classmethod
    def decode(cls, blob: bytes) -> Self:
        stored = msgspec.msgpack.decode(blob, type=_Encoded)
        products = {
            start: Products(np.frombuffer(keys, "<i8"), np.frombuffer(values, "<f8"))
            for start, (keys, values) in stored.products.items()
        }
        sample = None
        if stored.sample:
            sample = Sample._make(map(np.frombuffer, stored.sample, _SAMPLE_TYPES))
            sample = sample._replace(values=sample.values.reshape(len(sample.key), stored.sample_width))
        return cls(stored.arms, np.array(stored.terms, np.int64), stored.window, products, sample)

    def _renumbered(self, arms: list[str], terms: Ints) -> "ContextCounts":
        """Both lists are sorted and only grow, so keys stay in order."""
        if len(arms) == len(self.arms) and len(terms) == len(self.terms):
            return self
        indexes = {name: index for index, name in enumerate(arms)}
        new_arm, new_term = (
            np.array([indexes[name] for name in self.arms], np.int64),
            terms.searchsorted(self.terms),
        )
        products = {}
        for start, sums in self.products.items():
            arm, first, second = sums.indexes()
            products[start] = Products.of(new_arm[arm], new_term[first], new_term[second], sums.values)
        sample = self.sample._replace(arm=new_arm[self.sample.arm]) if self.sample else None
        return ContextCounts(arms, terms, self.window, products, sample)


def _add(products: dict[int, Products], start: int, more: Products) -> None:
    products[start] = Products(*add_by_key(*products[start], *more)) if start in products else more
