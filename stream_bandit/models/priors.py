"""The prior of an arm's rate: fixed by the experiment, or learned from all arms by empirical Bayes."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.experiments.definition import Experiment
from stream_bandit.rewards import REWARDS
from stream_bandit.rewards.rates import Rate

# How far arms differ: the variance of their rates on the natural scale. Its own prior is wide, and centred on
# arms that differ by about a third; it matters only while there are few arms or few clicks.
_VARIANCES = np.geomspace(0.05, 3.2, 13)[:, None] ** 2
_LOG_PRIOR = -0.5 * (np.log(np.sqrt(_VARIANCES[:, 0]) / 0.33) / 0.6) ** 2
_HANDFUL = 50


class RatePrior(NamedTuple):
    alpha: float
    beta: float


def fixed_prior(experiment: Experiment) -> Floats:
    """Alpha, beta and the size columns, with nothing learned: the experiment's `prior`, or a flat one."""
    reward, prior = REWARDS[experiment.reward], experiment.prior
    sizes = reward.size_prior(np.empty((0, len(reward.size_columns(experiment.outcomes)))), learned=False)
    return np.array([*((prior.alpha, prior.beta) if prior else (1.0, 1.0)), *sizes])


def evidence_weights(impressions: Floats) -> Floats:
    """By arm, min(impressions / h, 1)². h is `_HANDFUL`, or a tenth of the busiest arm's impressions if that is less.

    An arm's first handful of impressions are often its makers' own, and luck in them would widen the very prior that
    should shrink it."""
    return np.asarray(np.minimum(impressions / min(_HANDFUL, impressions.max() / 10), 1) ** 2)


def learn_prior(rate: Rate, events: Floats, exposure: Floats) -> RatePrior:
    """The distribution that the arms' rates come from. The arrays are by arm.

    Each variance τ² on a grid gets the mean that suits it, and is weighed by its marginal likelihood."""
    failures = np.maximum(rate.beta_of(events, exposure), 0)
    pooled = rate.mean(np.array(events.sum() + 0.5), np.array(failures.sum() + 0.5))
    information = exposure * pooled / rate.dispersion(pooled)

    # 1. Variances x arms of random-effects weights, 1 / (1 + τ² information). A well-measured arm is still only one
    # sample of the prior, however much traffic it has had.
    weights = 1 / (1 + _VARIANCES * information)
    smoothing = 0.5 * weights.min(1)
    means = rate.mean(weights @ events + smoothing, weights @ failures + smoothing)[:, None]
    mean_variances = 1 / (weights @ information)

    # 2. The marginal likelihood of each τ², with the mean integrated out by Laplace's method.
    alpha, beta = rate.matching(means, _VARIANCES)
    by_arm = rate.log_normaliser(alpha + events, beta + failures) - rate.log_normaliser(alpha, beta)
    log_odds = by_arm.sum(1) + 0.5 * np.log(mean_variances) + _LOG_PRIOR
    chances = np.exp(log_odds - log_odds.max())
    chances /= chances.sum()

    # 3. A new arm's variance is τ² plus that of the mean.
    alpha, beta = rate.matching(chances @ means[:, 0], chances @ (_VARIANCES[:, 0] + mean_variances))
    return RatePrior(float(alpha), float(beta))
