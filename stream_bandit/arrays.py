"""Array types and the few grouping idioms that the logic shares."""

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def run_starts(values: NDArray[Any]) -> Bools:
    """Marks each element that differs from the one before it."""
    starts = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def ranks(groups: NDArray[Any]) -> Ints:
    """Each element's number within its run of equal ones."""
    places = np.arange(len(groups))
    return np.asarray(places - np.maximum.accumulate(places * run_starts(groups)))


def hash_order(hashes: NDArray[np.uint64]) -> Ints:
    """`argsort` in half the time, for values whose high bits mostly differ: the low bits carry each one's index."""
    bits = len(hashes).bit_length()
    tagged = hashes >> bits << bits
    tagged |= np.arange(len(hashes), dtype=np.uint64)
    tagged.sort()
    order = tagged.view(np.int64) & (1 << bits) - 1
    ordered = hashes[order]
    return order[ordered.argsort(kind="stable")] if (ordered[1:] < ordered[:-1]).any() else order


def sum_by(index: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(index, values, size).astype(np.float64, copy=False)


def ratio(above: Floats, below: Floats | float) -> Floats:
    """0 where there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(np.broadcast(above, below).shape), where=below > 0)


def stack(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Rows of several tables, the narrower ones padded with zeros."""
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape[1] for part in parts)
    return np.concatenate(
        [
            part if part.shape[1] == width else np.pad(part, [(0, 0), (0, width - part.shape[1])])
            for part in parts
        ]
    )


def sum_by_key(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The distinct keys in order, and the sum of each one's values."""
    order = keys.argsort(kind="stable")
    keys = keys[order]
    firsts = run_starts(keys).nonzero()[0]
    return keys[firsts], np.add.reduceat(values[order], firsts)


def add_by_key(keys: Ints, values: Floats, more_keys: Ints, more_values: Floats) -> tuple[Ints, Floats]:
    """Adds to a table whose keys are in order. The keys within each of the two are distinct."""
    order = more_keys.argsort(kind="stable")
    more_keys, more_values = more_keys[order], more_values[order]
    if not len(keys):
        return more_keys, more_values
    places = keys.searchsorted(more_keys)
    is_new = keys.take(places, mode="clip") != more_keys
    # Each new key moves all later ones up by a place.
    places += is_new.cumsum() - is_new
    is_old = np.ones(len(keys) + np.count_nonzero(is_new), np.bool_)
    is_old[places[is_new]] = False
    merged_keys, merged_values = np.empty(len(is_old), np.int64), np.zeros(len(is_old))
    merged_keys[is_old], merged_values[is_old] = keys, values
    merged_keys[places] = more_keys
    merged_values[places] += more_values
    return merged_keys, merged_values


def renumber(numbers: NDArray[Any], size: int) -> tuple[Ints, NDArray[np.int32]]:
    """The distinct ones of some numbers below `size`, and each one's index among those. Unlike `np.unique`, it does
    not sort."""
    is_used = np.zeros(size, np.bool_)
    is_used[numbers] = True
    used, indexes = is_used.nonzero()[0], np.empty(size, np.int32)
    indexes[used] = np.arange(len(used))
    return used, indexes.take(numbers)


def look_up[Name](
    wanted: Sequence[Name], numbers: Mapping[Name, int], add: Callable[[list[Name]], None]
) -> Ints:
    """Each name's number. `add` is given the names that `numbers` lacks, once each, and must enter them there."""
    found = np.fromiter(map(numbers.get, wanted, repeat(-1)), np.int64, len(wanted))
    if len(unknown := (found < 0).nonzero()[0]):
        names = [wanted[index] for index in unknown.tolist()]
        add(list(dict.fromkeys(names)))
        found[unknown] = [numbers[name] for name in names]
    return found


def expand_ranges(starts: Ints, stops: Ints) -> Ints:
    """The concatenation of `range(start, stop)` for each pair."""
    lengths = stops - starts
    ends = lengths.cumsum()
    expanded: Ints = np.arange(ends[-1] if len(ends) else 0) + (stops - ends).repeat(lengths)
    return expanded


def isin_sorted(values: NDArray[Any], sorted_set: NDArray[Any]) -> Bools:
    """Like `np.isin`, without sorting the set again at each call."""
    if not len(sorted_set):
        return np.zeros(len(values), np.bool_)
    found: Bools = sorted_set.take(sorted_set.searchsorted(values), mode="clip") == values
    return found
