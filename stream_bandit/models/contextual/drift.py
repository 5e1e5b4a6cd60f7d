"""Change-point detection for the linear model: discounts the sums from before an arm's weights changed.

Rewards are y = X w + Normal(0, σ²). At a cut between two periods, an arm's weights may take a step:

    w after = w before + δ,    δ ~ Normal(0, σ² Q)

The marginal likelihood of the later sums says whether they did, and how far. The earlier sums are then worth less,

    X'X → (I + X'X Q)⁻¹ X'X,    X'y → (I + X'X Q)⁻¹ X'y

which is a Kalman filter's prediction step in information form. Steady drift shows as several small steps.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from stream_bandit.arrays import Floats, Ints, ratio
from stream_bandit.counts.terms import INTERCEPT, POSITION, split_terms
from stream_bandit.models.contextual.buckets import WeighedBuckets
from stream_bandit.models.contextual.linear import EXPECTED_EFFECT
from stream_bandit.models.contextual.moments import Moments
from stream_bandit.models.levels import period_levels

# A period has at least so many events, and this share of all that came after it.
_PERIOD_EVENTS, _PERIOD_GROWTH = 30, 0.2
# The step sizes that are tried: the variance of the intercept's and of the features', in units of an expected effect's.
_STEP_SIZES = np.array([(1.0, 0.0), (0.02, 0.02), (0.25, 0.25), (3.0, 3.0)])
# The variance of weights before any evidence, in the same units.
_VAGUE = 4.0
# The prior odds of a change anywhere in the history, and the shares of the arms that one may touch.
_CHANGE_ODDS = 0.03
_TOUCHED = np.array([0.1, 0.99])
_LEAST_CHANCE = 0.1
# Changes are looked for in the busiest arms: so many that arms times terms cubed stays under this, within bounds.
_MOST_WORK, _TESTED_ARMS = 4_000_000, (4, 64)


class DiscountedSums(NamedTuple):
    moments: Moments  # by arm: the evidence about its weights now
    mean_gram: Floats  # terms x terms: the mean x x' of all impressions, undiscounted
    changed_at: Ints  # arms: the time of the last likely change, or 0


class _ChangePoint(NamedTuple):
    """Arrays have a row for each tested arm, and a last one for all others."""

    period: int  # the first after the change
    chances: Floats  # that the arm changed there
    step_sizes: Floats  # its mean row of `_STEP_SIZES`, if it did


def discounted_sums(history: WeighedBuckets, arms_move: bool) -> DiscountedSums:
    """Without `arms_move`, only the swings that all arms share are allowed for."""
    buckets, arms = len(history.starts), len(history.arms)
    whole = history.moments(range(buckets))
    changed_at, (mean_reward, reward_size, noise) = np.zeros(arms, np.int64), whole.reward_scale()
    mean_gram = ratio(whole.gram.sum(0), whole.impressions.sum())
    cuts = _period_cuts(history.impressions * mean_reward / reward_size)
    if len(cuts) < 3:
        return DiscountedSums(whole, mean_gram, changed_at)

    # 1. The busiest arms' sums by period, without the swings that all arms share.
    tested = history.busiest[: np.clip(_MOST_WORK // len(mean_gram) ** 3, *_TESTED_ARMS)]
    periods = Moments.stacked([history.moments(range(*span), tested) for span in pairwise(cuts)])
    prior = _StepPrior(history.scaling.terms, mean_reward, noise)
    predicted = (periods.gram[:, :, INTERCEPT] * prior.posterior(periods.total())[0]).sum(2).clip(0)
    # Scaled so that, as in Poisson counts, the variance equals the mean.
    seen, expected = (np.asarray(one.T * mean_reward / noise) for one in (periods.rewards, predicted))
    levels = period_levels(seen, expected, history.starts[cuts[:-1]].astype(np.float64))
    periods = periods._replace(gram=periods.gram * levels[:, None, None, None])
    bucket_levels = levels.repeat(np.diff(cuts))

    def sums_between(first: int, stop: int) -> Moments:
        """Of all arms, over a range of periods."""
        return history.moments(range(cuts[first], cuts[stop]), None, bucket_levels)

    # 2. The likeliest change, then the likeliest since that one, and so on. Each discounts all that came before it.
    row = np.full(arms, -1)
    row[tested] = np.arange(len(tested))
    earlier, first = sums_between(0, 1), 1
    while arms_move and first < len(cuts) - 1:
        change = _likeliest_change(earlier.take(tested), periods.take(slice(first, None)), prior)
        if change.chances.max() < _LEAST_CHANCE:
            break
        period, chances = first + change.period, change.chances[row]
        steps = prior.variances(change.step_sizes[row] * chances[:, None] ** 2)
        earlier = _after_step(earlier.plus(sums_between(first, period)), steps, prior)
        changed_at[chances > 0.5] = history.starts[cuts[period]]
        earlier, first = earlier.plus(sums_between(period, period + 1)), period + 1
    return DiscountedSums(earlier.plus(sums_between(first, len(cuts) - 1)), mean_gram, changed_at)


class _StepPrior:
    """The priors of steps and of weights, for arms that share no effects. Variances are by term, in units of σ²."""

    def __init__(self, terms: Ints, mean_reward: float, noise: float) -> None:
        subject = split_terms(terms)[0]
        features = max(len(np.unique(subject[subject >= 0])), 1)
        # 2 x terms: an expected effect's variance, all on the intercept, or divided among the features.
        self._unit = np.array([terms == INTERCEPT, (subject >= 0) / features])
        self._unit *= (EXPECTED_EFFECT * mean_reward) ** 2 / noise
        self.noise, self._centre = noise, mean_reward * (terms == INTERCEPT)
        self._vague = _VAGUE * (self._unit.sum(0) + self._unit[0, INTERCEPT] * (subject == POSITION))

    def variances(self, step_sizes: Floats) -> Floats:
        """The diagonal of Q, for each row like those of `_STEP_SIZES`."""
        return step_sizes @ self._unit

    def posterior(self, sums: Moments) -> tuple[Floats, Floats]:
        """The mean and covariance of each arm's weights, by ridge regression on its own sums."""
        covariance = np.linalg.inv(sums.gram + np.diag(1 / self._vague)).astype(np.float64, copy=False)
        return np.matvec(covariance, sums.cross + self._centre / self._vague), covariance


def _period_cuts(expected_events: Floats) -> list[int]:
    """The first bucket of each period, and last the number of buckets.

    Sizes go by expected events, and not by those seen, so that no cut follows a run of luck."""
    cuts, later, inside = [len(expected_events)], 0.0, 0.0
    earlier = expected_events.cumsum() - expected_events
    for bucket in range(len(expected_events) - 1, 0, -1):
        inside += expected_events[bucket]
        if inside >= max(_PERIOD_EVENTS, _PERIOD_GROWTH * later) and earlier[bucket] >= _PERIOD_EVENTS:
            cuts.append(bucket)
            later, inside = later + inside, 0.0
    return [0, *reversed(cuts)]


def _likeliest_change(earlier: Moments, periods: Moments, prior: _StepPrior) -> _ChangePoint:
    """Each arm is touched by a change with some chance π, so at one cut and step size the odds of a change are

    prior odds x Π over arms (π x its Bayes factor + 1 - π)
    """
    touched = _TOUCHED[:, None, None, None]
    # Shares touched x step sizes x cuts x arms.
    changed = np.log(touched) + _log_bayes_factors(earlier, periods, prior)
    either = np.logaddexp(changed, np.log1p(-touched))
    log_odds = either.sum(-1) + np.log(_CHANGE_ODDS / either[..., 0].size)
    by_cut = logsumexp(log_odds, (0, 1))
    period, anywhere = int(by_cut.argmax()), float(np.exp(-np.logaddexp(0, -logsumexp(by_cut))))

    # Given a change at that cut, each arm's chance of being touched. That of an untested arm is π.
    untested = np.tile(touched[..., 0], (len(_STEP_SIZES), 1))
    by_arm = np.concatenate([np.exp(changed - either)[:, :, period], untested], -1)
    by_size = (softmax(log_odds[..., period])[..., None] * by_arm).sum(0).T  # arms x step sizes
    chances = by_size.sum(1)
    return _ChangePoint(period, anywhere * chances, ratio(by_size @ _STEP_SIZES, chances[:, None]))


def _log_bayes_factors(earlier: Moments, periods: Moments, prior: _StepPrior) -> Floats:
    """Step sizes x cuts x arms, for a step just before each of `periods` against none.

    The sums before the cut and the step give w ~ Normal(m, σ² S). With r = X'y - X'X m from the sums after it,

        log evidence = ½ r'S (I + X'X S)⁻¹ r / σ² - ½ log |I + X'X S| + a constant
    """
    after = Moments._make(column[::-1].cumsum(0)[::-1] for column in periods)
    before = earlier.plus(Moments._make(column.cumsum(0) - column for column in periods))
    # A side that holds a jackpot is noisier, and so says less.
    noise = np.maximum(before.plus(after).variance(), prior.noise)
    before, after = (
        side.weighed(prior.noise / np.maximum(side.variance(), noise)) for side in (before, after)
    )
    mean, covariance = prior.posterior(before)
    residual, identity = after.cross - np.matvec(after.gram, mean), np.eye(mean.shape[-1])

    def log_evidence(step: Floats) -> Floats:
        stepped = covariance + np.diag(step)  # S
        widening = identity + after.gram @ stepped
        solved = np.linalg.solve(widening, residual[..., None])[..., 0]
        explained = (np.matvec(stepped, residual) * solved).sum(-1) / prior.noise
        return np.asarray((explained - np.linalg.slogdet(widening)[1]) / 2)

    no_step = log_evidence(np.zeros(len(identity)))
    return np.asarray(np.array([log_evidence(step) for step in prior.variances(_STEP_SIZES)]) - no_step)


def _after_step(sums: Moments, steps: Floats, prior: _StepPrior) -> Moments:
    """The discounted sums. `steps` is arms x terms, the diagonals of Q. y'y is set to keep the residual variance."""
    weights = prior.posterior(sums)[0]

    def explained(one: Moments) -> Floats:
        """y'y - |y - X w|² = 2 w'X'y - w'X'X w"""
        return np.asarray((weights * (2 * one.cross - np.matvec(one.gram, weights))).sum(-1))

    shrinking = np.linalg.inv(np.eye(steps.shape[1]) + sums.gram * steps[:, None])  # (I + X'X Q)⁻¹
    gram = shrinking @ sums.gram
    faded = Moments((gram + gram.transpose(0, 2, 1)) / 2, np.matvec(shrinking, sums.cross), sums.squares)
    residuals = np.maximum(sums.squares - explained(sums), 0) * ratio(faded.impressions, sums.impressions)
    return faded._replace(squares=residuals + explained(faded))
