"""A contextual experiment's part of its counts: sums of products of its terms, and a few single impressions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Bools, Floats, Ints
from stream_bandit.counts import buckets, extremes
from stream_bandit.counts.context_rows import NO_IMPRESSIONS, ContextRows
from stream_bandit.counts.products import Products, by_start, folded, product_keys, products_of
from stream_bandit.counts.terms import (
    INTERCEPT,
    MISSING,
    REWARD,
    VALUE,
    Design,
    FeatureShape,
    split_terms,
    term_of,
)
from stream_bandit.times import DAY

# An arm or a category is dropped once the experiment has run this long without it.
IDLE = 30 * DAY
# Twice as many are counted as are fitted, so that a newcomer can earn its place.
_MOST_ARMS, _MOST_CATEGORIES = 2 * limits.CONTEXTUAL_ARMS, 2 * limits.CATEGORIES
# Fewer impressions than this say little about what is common now.
_FEW_IMPRESSIONS = 1_000


class _Encoded(msgspec.Struct):
    arms: list[str]
    terms: list[int]
    shape: FeatureShape
    window: int
    products: list[tuple[int, int, bytes, bytes]]
    held: list[bytes]
    sample: list[bytes]


class _EncodedInLayout1(msgspec.Struct, array_like=True):
    arms: list[str]
    terms: list[int]
    window: int
    products: dict[int, tuple[bytes, bytes]]
    sample: list[bytes]
    sample_width: int


_ARRAY_OF_SIX = 0x96
# The end of layout 1's bucket of all impressions whose windows had closed, until a fold says when that was.
_UNDATED = 0


@dataclass(frozen=True, eq=False)
class ContextCounts:
    """`arms`, `terms` and `products` are sorted. `held` has the impressions that may be odd, and so are not in
    `products` yet. Only the mixture model has a `sample`."""

    arms: list[str]
    terms: Ints
    shape: FeatureShape
    window: int
    products: list[Products]
    held: ContextRows = NO_IMPRESSIONS
    sample: ContextRows = NO_IMPRESSIONS

    @classmethod
    def of(
        cls,
        arms: list[str],
        shape: FeatureShape,
        window: int,
        rows: ContextRows,
        arrival: Ints,
        sampled: Bools,
    ) -> Self:
        """A backfill goes straight into wide buckets, or it would open one for each minute of its past."""
        start = rows.time - rows.time % buckets.wide_widths(rows.time, arrival)
        sample = rows.take(sampled).sampled(window) if sampled.any() else NO_IMPRESSIONS
        held = rows.take(is_held := extremes.stand_out(rows, shape.numeric))
        if held.size:
            rows, start = rows.take(~is_held), start[~is_held]
        design = Design(shape, rows.values, rows.position, rows.reward)
        products = by_start(products_of(rows, design, start))
        return cls(arms, design.terms, shape, window, products, held.netted(), sample)

    @staticmethod
    def sum(parts: Sequence[ContextCounts]) -> ContextCounts:
        if len(parts) == 1:
            return parts[0]
        arms = sorted({arm for part in parts for arm in part.arms})
        terms, window = np.unique(np.concatenate([part.terms for part in parts])), parts[-1].window
        parts = [part._renumbered(arms, terms) for part in parts]
        products = by_start(one for part in parts for one in part.products)
        held = ContextRows.joined([part.held for part in parts])
        sample = ContextRows.joined([part.sample for part in parts])
        if sample.size > parts[0].sample.size:
            sample = sample.sampled(window)
        return ContextCounts(arms, terms, max(part.shape for part in parts), window, products, held, sample)

    @property
    def nbytes(self) -> int:
        sums = sum(one.keys.nbytes + one.values.nbytes for one in self.products)
        return sums + sum(column.nbytes for column in (*self.held, *self.sample))

    def folded(self, now: int, edges: Sequence[int] = ()) -> ContextCounts:
        """Size stays bounded, however many years, arms and categories go by."""
        counts, held = self, self.held.netted()
        if self.products and self.products[0].end == _UNDATED:
            settled = self.products[0]._replace(end=max(now - self.window, _UNDATED))
            counts = replace(self, products=[settled, *self.products[1:]])
        if held.size:
            bounds = extremes.bounds_of(held, self.spread())
            kept = extremes.still_in_doubt(held, bounds, held.time > now - DAY)
            counts = replace(counts, held=held.take(kept))._plus_rows(
                bounds.clip(held.take(~kept)), now, edges
            )
        is_open = counts.sample.time // self.window >= now // self.window - 1
        sample = ContextRows.joined([counts.sample.take(~is_open).newest(), counts.sample.take(is_open)])
        return replace(counts, products=folded(counts.products, now, edges), sample=sample)._without_idle()

    def tamed(self, now: int, edges: Sequence[int]) -> ContextCounts:
        """As a fit reads them: odd numbers are cut down to size and summed, and are left out of the sample."""
        held, sample = self.held.netted(), self.sample
        bounds = extremes.bounds_of(held, self.spread())
        if sample.size:
            sample = sample.take(~bounds.has_odd_number(sample) & (sample.reward <= bounds.reward))
        counts = replace(self, held=NO_IMPRESSIONS, sample=sample)._plus_rows(bounds.clip(held), now, edges)
        return replace(counts, products=folded(counts.products, now, edges))

    def totals(self, first: Ints | int, second: Ints) -> Floats:
        """Buckets x arms x pairs of terms. A term that is not counted has sums of 0."""
        one, other = (self._places(terms) for terms in np.broadcast_arrays(first, second))
        keys = product_keys(np.arange(len(self.arms))[:, None], one, other)
        return np.reshape([bucket.at(keys) for bucket in self.products], (len(self.products), *keys.shape))

    def spread(self, weights: Floats | float = 1.0) -> extremes.Spread:
        """`weights` are buckets x arms."""
        value, missing = (term_of(np.arange(self.shape.numeric), code) for code in (VALUE, MISSING))
        first = np.concatenate([[INTERCEPT, INTERCEPT, REWARD], 0 * missing, 0 * value, value])
        second = np.concatenate([[INTERCEPT, REWARD, REWARD], missing, value, value])
        sums = (self.totals(first, second) * np.asarray(weights)[..., None]).sum((0, 1))
        absent, total, squares = sums[3:].reshape(3, -1)
        return extremes.Spread(sums[0] - absent, total, squares, sums[1], sums[2])

    def ages(self) -> Floats:
        """Of each bucket, from the newest. A gap in traffic counts as a day at most."""
        starts, ends = np.array([one[:2] for one in self.products], np.float64).reshape(-1, 2).T
        steps = np.minimum(starts - np.roll(ends, 1), DAY) + ends - starts
        return np.asarray(steps[::-1].cumsum()[::-1] - steps)

    def busyness(self, impressions: Floats) -> Floats:
        """How common each column of `impressions` is now. Its rows are buckets, and its first column has them all.

        Each doubling of the traffic since counts alike, and less as the days go by."""
        since = np.maximum(impressions[::-1, 0], 0).cumsum()[::-1] + _FEW_IMPRESSIONS
        return np.asarray(1 / (since * (1 + self.ages().clip(0) / DAY)) @ impressions)

    def encode(self) -> bytes:
        products = [(one.start, one.end, one.keys.tobytes(), one.values.tobytes()) for one in self.products]
        rows = self.held.encode(), self.sample.encode()
        return msgspec.msgpack.encode(
            _Encoded(self.arms, self.terms.tolist(), self.shape, self.window, products, *rows)
        )

    @classmethod
    def decode(cls, blob: bytes) -> Self:
        stored = (
            _from_layout_1(blob) if blob[0] == _ARRAY_OF_SIX else msgspec.msgpack.decode(blob, type=_Encoded)
        )
        products = by_start(
            Products(start, end, np.frombuffer(keys, "<i8"), np.frombuffer(values, "<f8"))
            for start, end, keys, values in stored.products
        )
        held, sample = map(ContextRows.decode, (stored.held, stored.sample))
        terms = np.array(stored.terms, np.int64)
        return cls(stored.arms, terms, stored.shape, stored.window, products, held, sample)

    def _plus_rows(self, rows: ContextRows, now: int, edges: Sequence[int]) -> ContextCounts:
        if not rows.size:
            return self
        design = Design(self.shape, rows.values, rows.position, rows.reward)
        products = by_start(
            products_of(rows, design, buckets.fold(rows.time, now, edges, buckets.wide_widths))
        )
        return self.sum([self, ContextCounts(self.arms, design.terms, self.shape, self.window, products)])

    def _without_idle(self) -> ContextCounts:
        is_category = (split_terms(self.terms)[0] >= self.shape.numeric) & bool(self.shape.categorical)
        ages = self.ages()
        is_crowded = len(self.arms) > _MOST_ARMS or np.count_nonzero(is_category) > _MOST_CATEGORIES
        if not is_crowded and ages.max(initial=0) < IDLE:
            return self
        shown = self.totals(INTERCEPT, np.append(INTERCEPT, self.terms[is_category]))
        by_arm, by_category = np.column_stack([shown[..., 0].sum(1), shown[..., 0]]), shown.sum(1)

        def active(impressions: Floats, most: int) -> Bools:
            rank = (-self.busyness(impressions)[1:]).argsort(kind="stable").argsort()
            return np.asarray((rank < most) & (impressions[ages < IDLE, 1:].sum(0) > 0))

        arms, terms = active(by_arm, _MOST_ARMS), ~is_category
        # A new arm may have nothing but impressions that are held.
        arms[self.held.arm] |= ~shown[:, self.held.arm, 0].any(0)
        terms[is_category] = active(by_category, _MOST_CATEGORIES)
        return self._renumbered([self.arms[arm] for arm in arms.nonzero()[0]], self.terms[terms])

    def _places(self, terms: Ints) -> Ints:
        places = np.minimum(self.terms.searchsorted(terms), len(self.terms) - 1)
        return np.where(self.terms[places] == terms, places, -1)

    def _renumbered(self, arms: list[str], terms: Ints) -> ContextCounts:
        """Both are sorted, and either both gain or both lose. What they lack is left out."""
        if len(arms) == len(self.arms) and len(terms) == len(self.terms):
            return self
        counts, indexes = replace(self, arms=arms, terms=terms), {name: at for at, name in enumerate(arms)}
        new_arm, new_term = (
            np.array([indexes.get(arm, -1) for arm in self.arms], np.int64),
            counts._places(self.terms),
        )
        held, sample = (
            rows._replace(arm=new_arm[rows.arm]).take(new_arm[rows.arm] >= 0)
            for rows in (self.held, self.sample)
        )
        products = by_start(one.renumbered(new_arm, new_term) for one in self.products)
        return replace(counts, products=products, held=held, sample=sample)


def _from_layout_1(blob: bytes) -> _Encoded:
    """Its buckets were an eighth of a window wide, and one at time 0 had all whose windows had closed. It did not
    record the features' shape, which the next counts bring."""
    old = msgspec.msgpack.decode(blob, type=_EncodedInLayout1)
    width = -(-old.window // (8 * buckets.FINEST)) * buckets.FINEST
    products = [(start, start + width if start else _UNDATED, *sums) for start, sums in old.products.items()]
    sample = NO_IMPRESSIONS.encode()
    if old.sample:
        *columns, shown, reward, values = old.sample
        # It may hold an integer's bits.
        shown = (1.0 * (np.frombuffer(shown, "<f8") > 0)).tobytes()
        sample = [*columns, shown, reward, (np.frombuffer(reward, "<f8") ** 2).tobytes(), values]
    return _Encoded(
        old.arms, old.terms, FeatureShape(0, 0), old.window, products, NO_IMPRESSIONS.encode(), sample
    )
