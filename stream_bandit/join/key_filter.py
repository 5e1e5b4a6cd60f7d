"""A Bloom filter in an array of words, which spares nearly all new ids the search through the held rows."""

import numpy as np

from stream_bandit.arrays import Bools, Ints, run_starts
from stream_bandit.join.rows import Keys

_BITS_PER_KEY = 12
# Three bits of one word for each key, looked up by the key's lowest bits.
_PATTERNS: Keys = np.bitwise_or.reduce(
    np.uint64(1) << np.random.default_rng(0).integers(64, size=(3, 4096), dtype=np.uint64)
)


def empty(capacity: int) -> Keys:
    return np.zeros(capacity * _BITS_PER_KEY // 64 + 1, np.uint64)


def add(words: Keys, sorted_keys: Keys) -> None:
    word, pattern = _locate(words, sorted_keys)
    firsts = run_starts(word).nonzero()[0]
    words[word[firsts]] |= np.bitwise_or.reduceat(pattern, firsts)


def may_hold(words: Keys, keys: Keys) -> Bools:
    word, pattern = _locate(words, keys)
    found: Bools = words[word] & pattern == pattern
    return found


def _locate(words: Keys, keys: Keys) -> tuple[Ints, Keys]:
    # Scaling, unlike a remainder, keeps sorted keys in order, and so walks the words in order.
    word = ((keys >> 32) * len(words)) >> 32
    return word.view(np.int64), _PATTERNS[keys.view(np.int64) & (len(_PATTERNS) - 1)]
