"""The contexts of contextual experiments' impressions. They are kept beside the rows, so plain rows pay nothing."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, isin_sorted, stack

_CHUNK_ROWS = 1_024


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


class HeldContexts:
    """By the serials of their rows, in chunks."""

    def __init__(self) -> None:
        self._chunks: list[Contexts] = []

    @property
    def nbytes(self) -> int:
        return sum(chunk.place.nbytes + chunk.values.nbytes for chunk in self._chunks)

    def add(self, contexts: Contexts) -> None:
        """Their serials are later than all that are held."""
        if self._chunks and self._chunks[-1].size + contexts.size <= _CHUNK_ROWS:
            self._chunks[-1] = Contexts.merged([self._chunks[-1], contexts])
        elif contexts.size:
            self._chunks.append(contexts)

    def find(self, serials: Ints) -> Floats:
        """Each of them must be held."""
        order = serials.argsort()
        chunks = [(self._chunks[index], wanted) for index, wanted in self._by_chunk(serials[order])]
        found = stack([chunk.values.take(chunk.place.searchsorted(wanted), 0) for chunk, wanted in chunks])
        unsorted = np.empty_like(order)
        unsorted[order] = np.arange(len(order))
        return found.take(unsorted, 0)

    def forget(self, serials: Ints) -> None:
        if not self._chunks or not len(serials):
            return
        for index, unwanted in reversed(list(self._by_chunk(np.sort(serials)))):
            place, values = self._chunks[index]
            kept = ~isin_sorted(place, unwanted)
            if not kept.all():
                self._chunks[index : index + 1] = [Contexts(place[kept], values[kept])] if kept.any() else []

    def _by_chunk(self, sorted_serials: Ints) -> Iterator[tuple[int, Ints]]:
        first = 0
        while first < len(sorted_serials):
            after = max(
                bisect_right(self._chunks, sorted_serials[first], key=lambda chunk: chunk.place[0]), 1
            )
            stop = len(sorted_serials)
            if after < len(self._chunks):
                stop = int(sorted_serials.searchsorted(self._chunks[after].place[0]))
            yield after - 1, sorted_serials[first:stop]
            first = stop
