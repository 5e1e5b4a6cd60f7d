"""A Bloom filter, which spares nearly all new ids the search through the held rows."""

import numpy as np

from stream_bandit.arrays import Bools, Ints, run_starts
from stream_bandit.join.rows import Keys

_BITS_PER_KEY = 12
# Three bits of one word for each key, looked up by the key's lowest bits.
_PATTERNS: Keys = np.bitwise_or.reduce(
    np.uint64(1) << np.random.default_rng(0).integers(64, size=(3, 4096), dtype=np.uint64)
)


class KeyFilter:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.added = 0
        self.words = np.zeros(capacity * _BITS_PER_KEY // 64 + 1, np.uint64)

    def add(self, sorted_keys: Keys) -> None:
        word, pattern = self._locate(sorted_keys)
        firsts = run_starts(word).nonzero()[0]
        self.words[word[firsts]] |= np.bitwise_or.reduceat(pattern, firsts)
        self.added += len(sorted_keys)

    def may_hold(self, keys: Keys) -> Bools:
        word, pattern = self._locate(keys)
        found: Bools = self.words[word] & pattern == pattern
        return found

    def _locate(self, keys: Keys) -> tuple[Ints, Keys]:
        # Scaling, unlike a remainder, keeps sorted keys in order, and so walks the words in order.
        word = ((keys >> 32) * len(self.words)) >> 32
        return word.view(np.int64), _PATTERNS[keys.view(np.int64) & (len(_PATTERNS) - 1)]
