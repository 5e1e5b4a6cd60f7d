"""A Bayesian test of each arm for one change point, at which it alone took on a new rate.

An arm that lost long ago gets only the floor's trickle of traffic. A change in it is too faint to show between
two periods, or to sway a hypothesis about all arms, but it shows in the sum of all periods since. With m for the
conjugate marginal likelihood of some counts, a change before period t has the Bayes factor

    m(counts before t) m(counts from t on) / m(all counts)
"""

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.models.priors import RatePrior
from stream_bandit.rewards.rates import Rate

# The prior odds of a change anywhere in an arm's history, and what the new rate adds to the prior's variance.
_CHANGE_ODDS = 0.02
_CHANGE_VARIANCE = 0.25


def single_arm_changes(
    rate: Rate, events: Floats, exposure: Floats, days: Floats, prior: RatePrior
) -> tuple[Floats, Floats, Floats]:
    """The chance of a change before each period but the first, and the mean and variance of the rate since then, on
    the natural scale. Each is (periods - 1) x arms.

    `events` and `exposure` are periods x arms, and `days` has each period's time since the one before."""
    alpha, beta = np.array(prior)
    new_prior = rate.matching(rate.mean(alpha, beta), rate.natural_variance(alpha, beta) + _CHANGE_VARIANCE)
    events = events.cumsum(0)
    failures = np.maximum(rate.beta_of(events, exposure.cumsum(0)), 0)
    since = (
        new_prior[0] + (events[-1] - events[:-1]),
        new_prior[1] + np.maximum(failures[-1] - failures[:-1], 0),
    )

    # log m = the posterior's log normaliser - the prior's. The old rate's prior cancels.
    until = rate.log_normaliser(alpha + events, beta + failures)
    log_factors = until[:-1] + rate.log_normaliser(*since) - rate.log_normaliser(*new_prior) - until[-1]

    # A change is as likely at any moment. All odds are divided by exp(shift), so that none overflows.
    prior_odds = _CHANGE_ODDS * (days[1:, None] + 1e-9) / (days.sum() + 1e-9)
    shift = np.maximum(log_factors.max(0), 0)
    odds = np.exp(log_factors - shift) * prior_odds
    return odds / (odds.sum(0) + np.exp(-shift)), np.log(since[0] / since[1]), rate.natural_variance(*since)
