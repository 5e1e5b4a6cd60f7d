"""Changes over time that all arms share: swings through the day, and outages of the click feed.

Tables are arms x buckets. Each arm is compared only with itself at other times, so arms that ran at different
times are never explained away as a change of period.
"""

import numpy as np

from stream_bandit.arrays import Bools, Floats
from stream_bandit.times import MINUTE

# Anything shorter is one moment: a burst of events is learned from as it stands.
SHORTEST_PERIOD = MINUTE
# A silence is an outage once this many clicks are missing, which chance does about once in 160,000 times.
_MISSING_CLICKS = 12
_TINY = 1e-12


def outages(events: Floats, exposure: Floats, times: Floats) -> Bools:
    """The buckets in long runs with no event on any arm."""
    heard: Bools = events.sum(0) > 0
    if heard.all():
        return ~heard
    run = heard.cumsum()
    missing = np.bincount(run, _expected(events, exposure, np.ones(len(times))) * ~heard)
    firsts = run.searchsorted(np.arange(len(missing) + 1))
    lengths = times[np.maximum(firsts[1:] - 1, 0)] - times[firsts[:-1]]
    return np.asarray(((missing > _MISSING_CLICKS) & (lengths >= SHORTEST_PERIOD))[run] & ~heard)


def period_levels(events: Floats, exposure: Floats, times: Floats) -> Floats:
    """Each bucket's factor on all rates, shrunk to 1 by as much as chance can explain."""
    levels, seen = np.ones(len(times)), events.sum(0)
    if times[-1] - times[0] < SHORTEST_PERIOD:
        return levels
    for _ in range(3):
        expected = _expected(events, exposure, levels)
        variance = ((seen - expected) ** 2 - seen).sum() / (expected @ expected + _TINY)
        if variance <= 0:
            break
        levels = (seen * variance + 1) / (expected * variance + 1)
        levels *= expected.sum() / (expected @ levels)
    return levels


def _expected(events: Floats, exposure: Floats, levels: Floats) -> Floats:
    """Each bucket's events at level 1."""
    return np.asarray(events.sum(1) / (exposure @ levels + _TINY) @ exposure)
