"""The chance that one arm alone has taken on a new rate.

An arm that lost long ago gets only the floor's trickle of traffic. A change in it is too faint to show between
two periods, or to sway a hypothesis about all arms, but it shows in the sum of all periods since.
"""

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.models.priors import RatePrior
from stream_bandit.rewards.rates import Rate

# The prior odds of a change anywhere in an arm's history, and what the new rate adds to the prior's variance.
_CHANGE_ODDS = 0.02
_CHANGE_VARIANCE = 0.25


def lone_changes(
    rate: Rate, events: Floats, exposure: Floats, days: Floats, prior: RatePrior
) -> tuple[Floats, Floats, Floats]:
    """For a change before each period but the first: its chance, and the rate since, as a mean and a variance on
    the natural scale. Tables are periods x arms, here and in the result; `days` has the gaps between periods."""
    alpha, beta = np.array(prior)
    new_alpha, new_beta = rate.matching(
        rate.mean(alpha, beta), rate.natural_variance(alpha, beta) + _CHANGE_VARIANCE
    )
    events = events.cumsum(0)
    rest = np.maximum(rate.beta_of(events, exposure.cumsum(0)), 0)
    until = rate.log_normaliser(alpha + events, beta + rest)
    since = new_alpha + (events[-1] - events[:-1]), new_beta + np.maximum(rest[-1] - rest[:-1], 0)
    evidence = until[:-1] + rate.log_normaliser(*since) - rate.log_normaliser(new_alpha, new_beta) - until[-1]
    top = np.maximum(evidence.max(0), 0)
    odds = np.exp(evidence - top) * (_CHANGE_ODDS * (days[1:, None] + 1e-9) / (days.sum() + 1e-9))
    return odds / (odds.sum(0) + np.exp(-top)), np.log(since[0] / since[1]), rate.natural_variance(*since)
