"""Sums over clicked impressions, by the arm that was shown and its rival. They compare arms request by request,
with no list stored; docs/maths.md has the reasoning."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from stream_bandit.arrays import Bools, Floats, Ints, run_starts, sum_by
from stream_bandit.counts.buckets import FINEST
from stream_bandit.counts.details import LOG_SCALE, Details, arm_key, pair_weights
from stream_bandit.counts.strengths import Contests, fit_strengths

# The columns of `sums`, for a click of weight w with e events, worth y at its bid:
# 1, w e, (w e)², w e x the predictions' gap, w y, (w y)², and w (1 - w) y².
CLICKS, EVENTS, EVENTS_SQUARED, GAP, WORTH, WORTH_SQUARED, WORTH_CROSSED = range(7)
# Stands for a rival of average strength, against which pairs are restated once there are too many to keep.
FIELD = 0
MOST_ENTRIES = 150_000

# A bucket is a power of two times the finest, and at most this part of its age.
_AGE_OVER_WIDTH = 2
_FIELD_WIDTH = 1024 * FINEST
_MOST_FIELD_ENTRIES = 300_000
_TYPES = ["<i8", "<i8", "<i8", "<i8", "<f8"]


def segment_key(segment: str) -> int:
    return xxh32_intdigest(segment.encode("utf-8", "surrogatepass")) if segment else 0


def node_of(arm: Ints, segment: Ints) -> Ints:
    """Each arm in each segment has a key of its own, made from the `arm_key` and the `segment_key`."""
    return np.asarray((arm + segment) & 0xFFFFFFFF)


def nodes_of(named: Iterable[tuple[str, str]]) -> Ints:
    """For names of a segment and an arm."""
    keys = np.array([(arm_key(arm), segment_key(segment)) for segment, arm in named], np.int64)
    return node_of(*keys.reshape(-1, 2).T)


class Meetings(NamedTuple):
    """Entries grouped by pair of arms, whichever of the two was shown."""

    first: Ints
    second: Ints
    # By entry: its pair, and whether the first arm was the one shown.
    pair: Ints
    is_first: Bools

    @classmethod
    def of(cls, shown: Ints, rival: Ints) -> Self:
        """The arguments are indexes, and differ in every entry."""
        keys, pair = np.unique(np.minimum(shown, rival) << 32 | np.maximum(shown, rival), return_inverse=True)
        return cls(keys >> 32, keys & 0xFFFFFFFF, pair, shown < rival)

    def sides(self, values: Floats) -> Floats:
        """Two rows of sums by pair: over the entries of its first arm, and of its second."""
        return sum_by(2 * self.pair + ~self.is_first, values, 2 * len(self.first)).reshape(-1, 2).T

    def contests(self, wins: Floats, gaps: Floats | None = None) -> Contests:
        """A pair's offset is its mean gap. `gaps` are weighted as `wins` are."""
        won, lost = np.maximum(self.sides(wins), 0)
        ahead, behind = np.zeros((2, len(won))) if gaps is None else self.sides(gaps)
        return Contests(self.first, self.second, won, lost, (ahead - behind) / (won + lost + 1e-12))


class Pairs(NamedTuple):
    """An entry is for two nodes and a time bucket from `start` to `end`. Until `folded`, entries may repeat."""

    shown: Ints
    rival: Ints
    start: Ints
    end: Ints
    sums: Floats

    @classmethod
    def of(
        cls,
        arm: Ints,
        segment: Ints,
        time: Ints,
        details: Details,
        events: Floats,
        worth: Floats,
        sign: Floats,
    ) -> Self:
        """One entry for each clicked impression. `arm` and `segment` are keys."""
        weight = pair_weights(details)
        won, earned = weight * events, weight * worth
        gap, crossed = won * details["gap"] / LOG_SCALE, earned * (worth - earned)
        sums = np.stack([np.ones(len(arm)), won, won**2, gap, earned, earned**2, crossed], 1) * sign[:, None]
        start, rival = time // FINEST * FINEST, node_of(details["rival"].astype(np.int64), segment)
        return cls(node_of(arm, segment), rival, start, start + FINEST, sums)

    @classmethod
    def joined(cls, parts: Sequence[Pairs]) -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def decode(cls, blobs: list[bytes]) -> Self:
        pairs = cls._make(map(np.frombuffer, blobs, _TYPES, strict=True))
        return pairs._replace(sums=pairs.sums.reshape(-1, WORTH_CROSSED + 1))

    def encode(self) -> list[bytes]:
        return [column.tobytes() for column in self]

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def take(self, wanted: NDArray[np.bool_] | Ints) -> Pairs:
        return Pairs._make(column[wanted] for column in self)

    def outside(self, periods: Iterable[tuple[int, int]]) -> Pairs:
        """Without the buckets that touch these periods."""
        kept = np.ones(len(self.start), np.bool_)
        for start, end in periods:
            kept &= (self.end <= start - start % FINEST) | (self.start >= end - end % FINEST)
        return self if kept.all() else self.take(kept)

    def among(self, nodes: Ints) -> tuple[Pairs, Ints, Ints]:
        """The entries whose two nodes are in `nodes`, and their indexes there. FIELD comes after the last."""
        nodes = np.append(nodes, FIELD)
        order = nodes.argsort(kind="stable")
        shown, rival = (order.take(nodes[order].searchsorted(keys), mode="clip") for keys in self[:2])
        known = (nodes[shown] == self.shown) & (nodes[rival] == self.rival) & (shown != rival)
        return self.take(known), shown[known], rival[known]

    def folded(self, now: int, edges: Iterable[int] = ()) -> Pairs:
        """Merges buckets as they age, though never across one of `edges`. Size stays bounded, whatever the arms."""
        edges = [edge - edge % FINEST for edge in edges]
        pairs = self._merged(now, edges)
        is_direct = (pairs.shown != FIELD) & (pairs.rival != FIELD)
        if np.count_nonzero(is_direct) > MOST_ENTRIES:
            pairs = pairs.against_field(is_direct & ~pairs._heaviest(is_direct))._merged(now, edges)
        if (excess := len(pairs.start) - MOST_ENTRIES - _MOST_FIELD_ENTRIES) > 0:
            pairs = pairs.take(pairs.start > np.partition(pairs.start, excess)[excess])
        return pairs

    def against_field(self, chosen: Bools) -> Pairs:
        """Restates the chosen entries with FIELD in place of one arm at a time, as a rating system would: a win
        stays the winner's, and counts against the loser as 1 / the winner's strength."""
        nodes, index = np.unique(np.concatenate([[FIELD], self.shown, self.rival]), return_inverse=True)
        shown, rival = index[1:].reshape(2, -1)
        meetings, precision = Meetings.of(shown, rival), np.where(nodes == FIELD, 1e9, 1.0)
        moved = self.take(chosen)
        conceded = moved.sums.copy()
        for column, squares, gaps in (
            (EVENTS, [EVENTS_SQUARED], self.sums[:, GAP]),
            (WORTH, [WORTH_SQUARED, WORTH_CROSSED], None),
        ):
            unit = self.sums[:, column].sum() / self.sums[:, CLICKS].sum() or 1.0
            contests = meetings.contests(self.sums[:, column] / unit, None if gaps is None else gaps / unit)
            factor = np.exp(-fit_strengths(contests, 0 * precision, precision))[shown[chosen]]
            conceded[:, column] *= factor
            conceded[:, squares] *= factor[:, None] ** 2
            if gaps is not None:
                conceded[:, GAP] *= factor
        field = np.full(len(moved.shown), FIELD)
        restated = Pairs.joined([moved._replace(rival=field), moved._replace(shown=field, sums=conceded)])
        return Pairs.joined([self.take(~chosen), restated.take(restated.shown != restated.rival)])

    def _heaviest(self, among: Bools) -> Bools:
        """Half of the room goes to the pairs that met most. Both sides count, so the choice favours neither."""
        nodes = np.unique(np.append(self.shown, self.rival), return_inverse=True)[1]
        pair = Meetings.of(*nodes.reshape(2, -1)).pair
        order = (-np.bincount(pair, self.sums[:, EVENTS] * among)).argsort(kind="stable")
        fits = np.bincount(pair, among)[order].cumsum() <= MOST_ENTRIES // 2
        return np.asarray(fits[order.argsort()][pair])

    def _merged(self, now: int, edges: list[int]) -> Pairs:
        starts, bucket = np.unique(self.start, return_inverse=True)
        widths = FINEST << np.arange(32)
        ages = now - (starts[:, None] // widths + 1) * widths
        width = widths[np.maximum((ages >= _AGE_OVER_WIDTH * widths).sum(1) - 1, 0)][bucket]
        with_field = (self.shown == FIELD) | (self.rival == FIELD)
        width = np.where(with_field, np.maximum(4 * width, _FIELD_WIDTH), width)
        start = self.start - self.start % width
        end = np.maximum(start + width, self.end)
        for edge in edges:
            start[(start < edge) & (edge <= self.start)] = edge
            end[(self.end <= edge) & (edge < end)] = edge

        order = np.lexsort((start, self.shown.view(np.uint64) << 32 | self.rival.view(np.uint64)))
        shown, rival, start = self.shown[order], self.rival[order], start[order]
        firsts = (run_starts(shown) | run_starts(rival) | run_starts(start)).nonzero()[0]
        sums, end = np.add.reduceat(self.sums[order], firsts), np.maximum.reduceat(end[order], firsts)
        merged = Pairs(shown[firsts], rival[firsts], start[firsts], end, sums)
        # Join takes a click back when it counts its impression afresh.
        return merged if sums[:, CLICKS].all() else merged.take(sums[:, CLICKS] != 0)
