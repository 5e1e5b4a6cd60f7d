"""One bit for each row of the log: whether the join still holds it.

A new owner reads the log again and keeps just those rows. It cannot work them out from the log alone: a click
whose impression is forgotten would look like an orphan, and an old duplicate like a new impression.
"""

import zlib
from collections.abc import Iterator, Mapping
from itertools import pairwise

import msgspec
import numpy as np

from stream_bandit.arrays import Bools, Ints, run_starts
from stream_bandit.join.log_position import LogPosition

_PAGE_BITS = 15
_PAGE_ROWS = 1 << _PAGE_BITS


class _Page(msgspec.Struct, array_like=True):
    # An encoded Position, from which reading the log reaches every row of the page.
    start: bytes
    bits: bytes


class HeldBitmap:
    def __init__(self, stored: Mapping[int, bytes]) -> None:
        self._pages = {number: msgspec.msgpack.decode(blob, type=_Page) for number, blob in stored.items()}
        self._changed: set[int] = set()

    @property
    def nbytes(self) -> int:
        return sum(len(page.start) + len(page.bits) for page in self._pages.values())

    def start(self) -> LogPosition | None:
        """Where to begin reading to meet every held row; None if none is held."""
        return _start_of(self._pages[min(self._pages)]) if self._pages else None

    def shifted(self, distance: int) -> dict[int, bytes]:
        """All pages, for a copy of the log whose offsets are this much higher."""
        pages = {}
        for number, page in self._pages.items():
            start = _start_of(page)
            start.shift(distance)
            pages[number] = msgspec.msgpack.encode(
                _Page(zlib.compress(msgspec.msgpack.encode(start), 1), page.bits)
            )
        return pages

    def add(self, serials: Ints, start: bytes) -> None:
        """`start` is the encoded Position from before these rows were read."""
        for number, places in _by_page(np.sort(serials)):
            if number not in self._pages:
                self._pages[number] = _Page(zlib.compress(start, 1), b"")
            self._set(number, places, True)

    def remove(self, serials: Ints) -> None:
        for number, places in _by_page(np.sort(serials)):
            self._set(number, places, False)

    def holds(self, sorted_serials: Ints) -> Bools:
        marks = [self._bits(number)[places] for number, places in _by_page(sorted_serials)]
        return np.concatenate([np.empty(0, np.bool_), *marks])

    def take_changed(self) -> dict[int, bytes]:
        """The pages changed since the last call; empty bytes for one that is gone."""
        changed, self._changed = self._changed, set()
        return {n: msgspec.msgpack.encode(self._pages[n]) if n in self._pages else b"" for n in changed}

    def _bits(self, number: int) -> Bools:
        page = self._pages.get(number)
        if page is None or not page.bits:
            return np.zeros(_PAGE_ROWS, np.bool_)
        return np.unpackbits(np.frombuffer(zlib.decompress(page.bits), np.uint8)).view(np.bool_)

    def _set(self, number: int, places: Ints, held: bool) -> None:
        bits = self._bits(number)
        bits[places] = held
        self._changed.add(number)
        if bits.any():
            self._pages[number].bits = zlib.compress(np.packbits(bits).data, 1)
        else:
            del self._pages[number]


def _start_of(page: _Page) -> LogPosition:
    return msgspec.msgpack.decode(zlib.decompress(page.start), type=LogPosition)


def _by_page(sorted_serials: Ints) -> Iterator[tuple[int, Ints]]:
    pages = sorted_serials >> _PAGE_BITS
    cuts = [*run_starts(pages).nonzero()[0].tolist(), len(pages)]
    for first, stop in pairwise(cuts):
        yield int(pages[first]), sorted_serials[first:stop] & (_PAGE_ROWS - 1)
