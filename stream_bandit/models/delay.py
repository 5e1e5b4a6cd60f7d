"""How much of each bucket's clicks has arrived, by a delay distribution learned from the clicks so far."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts.columns import DELAY_EDGES
from stream_bandit.models.observations import Buckets

# An arm's own delays count as much as all arms' once it has this many clicks.
_POOLED_CLICKS = 20.0
# A bin counts in full only if its impressions would have had well over this many clicks in all. Otherwise a click
# on one stray old impression would say that nearly all clicks are still to come.
_FEW_CLICKS = 3.0


class Arrived(NamedTuple):
    """Arms x buckets: the share of clicks that have arrived, and the weight that the estimate deserves."""

    share: Floats
    weight: Floats


def arrived(histogram: Floats, impressions: Floats, buckets: Buckets, now: int, window: int) -> Arrived:
    """`histogram` is arms x delay bins, and `impressions` is arms x buckets.

    A delay longer than any that has been seen is taken not to happen, so learning starts with the first click.
    """
    used = np.flatnonzero(histogram.any(0))
    complete = Arrived(np.ones_like(impressions), np.ones_like(impressions))
    if not len(used):
        return complete
    histogram = histogram[:, used]
    due = _due(DELAY_EDGES[used], histogram.sum(0), buckets, now, window)
    if due[-1].min() == 1:
        return complete
    # Each bin's clicks are set against only the impressions that are old enough to have had them.
    at_risk = impressions @ due
    mean_rate = histogram.sum() / impressions.sum()
    backing = 1 / (1 + (_FEW_CLICKS / (mean_rate * at_risk.sum(0))) ** 2)
    histogram = histogram * (backing / backing.max())
    clicks, by_bin = histogram.sum(1, keepdims=True), histogram.sum(0)

    def rates(shares: Floats) -> Floats:
        return np.asarray((clicks + 1) / ((at_risk * shares).sum(1, keepdims=True) + 1 / mean_rate))

    pooled = _normalised(by_bin / at_risk.sum(0))
    shares = pooled = _normalised(by_bin / (rates(pooled) * at_risk).sum(0))
    for _ in range(2):
        shares = _normalised(
            (histogram + _POOLED_CLICKS * pooled) / (rates(shares) * at_risk + _POOLED_CLICKS)
        )
    share = shares @ due.T
    # The histogram does not say where in a bin the clicks fall. That error cancels between arms of like delays.
    doubt = np.abs(shares - pooled) @ ((due > 0) & (due < 1)).T
    # An arm unlike the others, with few clicks of its own this early, has only the prior's word for its share.
    usual = pooled @ due.T
    unlike = np.abs(share - usual) / np.maximum(np.maximum(share, usual), 1e-9)
    variance = doubt**2 + (share * unlike) ** 2 / (histogram @ due.T + 1) * (share < 1)
    return Arrived(share, 1 / (1 + rates(shares) * impressions * variance / np.maximum(share, 1e-9)))


def _due(edges: Ints, clicks: Floats, buckets: Buckets, now: int, window: int) -> Floats:
    """Buckets x bins: how much of the bin that ends at each edge lies within the bucket's age."""
    ages = now - buckets.time
    latest = edges[::-1][clicks[::-1].cumsum().searchsorted(min(_FEW_CLICKS, clicks.sum() / 2))]
    if now - buckets.start[0] < latest / 2:
        # Several clicks this late show that the stream is further on than `now` says.
        ages += latest - ages[0]
    ages = np.maximum(ages, 1)
    ends = np.minimum(edges, min(window, ages[0]))
    starts = np.minimum(edges / 2, ends / 1.5)
    due = np.clip(np.log(ages[:, None] / starts) / np.log(ends / starts), 0, 1)
    due[:, edges == DELAY_EDGES[0]] = 1
    return np.asarray(due)


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(-1, keepdims=True))
