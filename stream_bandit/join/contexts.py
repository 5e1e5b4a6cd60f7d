"""The contexts of contextual experiments' impressions. They are kept beside the rows, so plain rows pay nothing."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, isin_sorted, stack
from stream_bandit.join.spill import Spill, tail_to_merge

_SMALL_BYTES = 1 << 20


class Contexts(NamedTuple):
    """`values` has a row for each `place`, which are in order. Rows of fewer features are padded."""

    place: Ints
    values: Floats

    @property
    def size(self) -> int:
        return len(self.place)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def renumbered(self, old_places: Ints, new_places: Ints) -> Contexts:
        """Those at `old_places`, each now at the matching one of `new_places`, which are in order."""
        if not self.size:
            return self
        rows = self.place.searchsorted(old_places)
        found = self.place.take(rows, mode="clip") == old_places
        return Contexts(new_places[found], self.values.take(rows[found], 0))

    @staticmethod
    def merged(parts: Sequence[Contexts]) -> Contexts:
        """The parts' own places need not be in order."""
        if not (parts := [part for part in parts if part.size]):
            return NO_CONTEXTS
        place, values = np.concatenate([part.place for part in parts]), stack([part.values for part in parts])
        if (place[1:] > place[:-1]).all():
            return Contexts(place, values)
        order = place.argsort()
        return Contexts(place[order], values[order])


NO_CONTEXTS = Contexts(np.empty(0, np.int64), np.empty((0, 0)))


class _Chunk:
    """It stays whole until the last of its rows is forgotten."""

    def __init__(self, contexts: Contexts, remembered: int, spill: Spill) -> None:
        self.first = int(contexts.place[0])
        self.remembered = remembered
        self.block = spill.hold(contexts)

    @property
    def contexts(self) -> Contexts:
        return Contexts(*self.block.arrays)


class HeldContexts:
    """By the serials of their rows, in chunks."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._chunks: list[_Chunk] = []

    def add(self, contexts: Contexts) -> None:
        """Their serials are later than all that are held."""
        if not contexts.size:
            return
        self._chunks.append(_Chunk(contexts, contexts.size, self._spill))
        sizes = [chunk.block.nbytes for chunk in self._chunks]
        if tail := tail_to_merge(sizes, min(sum(sizes) // 8 + _SMALL_BYTES, self._spill.largest_block)):
            merged = Contexts.merged([chunk.contexts for chunk in self._chunks[tail]])
            remembered = sum(chunk.remembered for chunk in self._chunks[tail])
            self._chunks[tail] = [_Chunk(merged, remembered, self._spill)]

    def take_over(self, later: HeldContexts) -> None:
        self._chunks += later._chunks

    def find(self, serials: Ints) -> Floats:
        """Each of them must be held."""
        order = serials.argsort()
        found = [(chunk.contexts, wanted) for chunk, wanted in self._by_chunk(serials[order])]
        values = stack([one.values.take(one.place.searchsorted(wanted), 0) for one, wanted in found])
        unsorted = np.empty_like(order)
        unsorted[order] = np.arange(len(order))
        return values.take(unsorted, 0)

    def forget(self, serials: Ints) -> None:
        """Each serial once."""
        if not self._chunks or not len(serials):
            return
        for chunk, unwanted in self._by_chunk(np.sort(serials)):
            chunk.remembered -= int(np.count_nonzero(isin_sorted(unwanted, chunk.contexts.place)))
        self._chunks = [chunk for chunk in self._chunks if chunk.remembered]

    def _by_chunk(self, sorted_serials: Ints) -> Iterator[tuple[_Chunk, Ints]]:
        first = 0
        while first < len(sorted_serials):
            after = max(bisect_right(self._chunks, sorted_serials[first], key=lambda chunk: chunk.first), 1)
            stop = len(sorted_serials)
            if after < len(self._chunks):
                stop = int(sorted_serials.searchsorted(self._chunks[after].first))
            yield self._chunks[after - 1], sorted_serials[first:stop]
            first = stop
