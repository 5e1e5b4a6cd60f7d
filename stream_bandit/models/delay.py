"""Delayed feedback: the share of each bucket's clicks that has arrived, by a delay distribution learned so far.

Delays fall into doubling bins j, and arm a has a share f[a, j] of its clicks in each. Young impressions are
right-censored: due[b, j] is the part of bin j that bucket b is old enough to have seen. So

    clicks[a, j] ~ Poisson(rate[a] x f[a, j] x at_risk[a, j]),    at_risk = impressions @ due

and bucket b has had Σ f[a, j] due[b, j] of the arm's clicks. A delay longer than any seen so far is taken not to
happen, so learning starts with the first click.
"""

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


class Arrivals(NamedTuple):
    share: Floats  # arms x buckets: of the clicks that will come
    weight: Floats  # arms x buckets: what the counts are worth, from 0 to 1, given the error in `share`


def arrivals(histogram: Floats, impressions: Floats, buckets: Buckets, now: int, window: int) -> Arrivals:
    """`histogram` is arms x delay bins of clicks, and `impressions` is arms x buckets."""
    used = np.flatnonzero(histogram.any(0))
    complete = Arrivals(np.ones_like(impressions), np.ones_like(impressions))
    if not len(used):
        return complete
    histogram = histogram[:, used]
    due = _due(DELAY_EDGES[used], histogram.sum(0), buckets, now, window)
    if due[-1].min() == 1:
        return complete

    at_risk = impressions @ due
    mean_rate = histogram.sum() / impressions.sum()
    support = 1 / (1 + (_FEW_CLICKS / (mean_rate * at_risk.sum(0))) ** 2)
    histogram = histogram * (support / support.max())
    own, pooled, rates = _fit_distributions(histogram, at_risk, mean_rate)

    share = own @ due.T
    variance = _share_variance(share, own, pooled, histogram, due)
    # The clicks' Poisson variance, over that plus what the error in `share` adds.
    return Arrivals(share, 1 / (1 + rates * impressions * variance / np.maximum(share, 1e-9)))


def _due(edges: Ints, clicks: Floats, buckets: Buckets, now: int, window: int) -> Floats:
    """Buckets x bins: how much of the bin that ends at each edge lies within the bucket's age, on a log scale."""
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


def _fit_distributions(histogram: Floats, at_risk: Floats, mean_rate: float) -> tuple[Floats, Floats, Floats]:
    """f (arms x bins), the pooled f that is its prior (bins), and the rates (arms x 1), each fitted in turn."""
    clicks, by_bin = histogram.sum(1, keepdims=True), histogram.sum(0)

    def rates(f: Floats) -> Floats:
        """With a prior of one click at the mean rate."""
        return np.asarray((clicks + 1) / ((at_risk * f).sum(1, keepdims=True) + 1 / mean_rate))

    pooled = _normalised(by_bin / at_risk.sum(0))
    own = pooled = _normalised(by_bin / (rates(pooled) * at_risk).sum(0))
    for _ in range(2):
        own = _normalised((histogram + _POOLED_CLICKS * pooled) / (rates(own) * at_risk + _POOLED_CLICKS))
    return own, pooled, rates(own)


def _share_variance(share: Floats, own: Floats, pooled: Floats, histogram: Floats, due: Floats) -> Floats:
    """Arms x buckets: roughly the squared error of `share`, as far as it differs between arms."""
    # The histogram does not say where in a bin the clicks fall. That error cancels between arms of like delays.
    binning_error = np.abs(own - pooled) @ ((due > 0) & (due < 1)).T
    # An arm unlike the others, with few clicks of its own this early, owes its share mostly to the prior.
    pooled_share = pooled @ due.T
    difference = np.abs(share - pooled_share) / np.maximum(np.maximum(share, pooled_share), 1e-9)
    return np.asarray(binning_error**2 + (share * difference) ** 2 / (histogram @ due.T + 1) * (share < 1))


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(-1, keepdims=True))
