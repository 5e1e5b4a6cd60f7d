"""The sums that say what the weights are now, where they may have changed.

At a cut between two periods, an arm's weights may take a step:

    w after = w before + δ,    δ ~ Normal(0, Q)

The marginal likelihood of the later sums says whether they did, and how far. The earlier sums are then worth less,

    X'X → (I + X'X Q / σ²)⁻¹ X'X,    X'y → (I + X'X Q / σ²)⁻¹ X'y

which is a Kalman filter's step in information form. Steady drift shows as several small steps.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from stream_bandit.arrays import Floats, Ints, ratio
from stream_bandit.counts.terms import INTERCEPT, POSITION, split_terms
from stream_bandit.models.contextual.buckets import WeighedBuckets
from stream_bandit.models.contextual.effects import EXPECTED_EFFECT
from stream_bandit.models.contextual.moments import Moments
from stream_bandit.models.periods import period_levels

# A period has at least so many events, and this share of all that came after it.
_PERIOD_EVENTS, _PERIOD_GROWTH = 30, 0.2
# The steps that are tried: the variance of the level's and of the features', in units of an expected effect's.
_STEPS = np.array([(1.0, 0.0), (0.02, 0.02), (0.25, 0.25), (3.0, 3.0)])
# The variance of weights before any evidence, in the same units.
_VAGUE = 4.0
# The prior odds of a change anywhere in the history, and the shares of the arms that one may touch.
_CHANGE_ODDS = 0.03
_TOUCHED = np.array([0.1, 0.99])
_LEAST_CHANCE = 0.1
# Changes are looked for in the busiest arms: so many that arms times terms cubed stays under this, within bounds.
_MOST_WORK, _STUDIED_ARMS = 4_000_000, (4, 64)


class Present(NamedTuple):
    """`traffic` is the mean X'X of an impression, and `since` has the time of each arm's last likely change."""

    moments: Moments
    traffic: Floats
    since: Ints


class _Change(NamedTuple):
    """Before `period`. By arm, and last for those not studied: its chance, and its row of `_STEPS` if it happened."""

    period: int
    chances: Floats
    steps: Floats


def present_sums(history: WeighedBuckets, arms_move: bool) -> Present:
    buckets, arms = len(history.starts), len(history.arms)
    whole = history.moments(range(buckets))
    since, (level, unit, noise) = np.zeros(arms, np.int64), whole.overall()
    traffic = ratio(whole.gram.sum(0), whole.impressions.sum())
    cuts = _period_cuts(history.impressions * level / unit)
    if len(cuts) < 3:
        return Present(whole, traffic, since)

    # 1. The busiest arms' sums by period, without the swings that all arms share.
    studied = history.busiest[: np.clip(_MOST_WORK // len(traffic) ** 3, *_STUDIED_ARMS)]
    periods = Moments.stacked([history.moments(range(*span), studied) for span in pairwise(cuts)])
    sizes = _StepSizes(history.scaling.terms, level, noise)
    predicted = (periods.gram[:, :, INTERCEPT] * sizes.first_guess(periods.total())).sum(2).clip(0)
    seen, expected = (np.asarray(one.T * level / noise) for one in (periods.rewards, predicted))
    levels = period_levels(seen, expected, history.starts[cuts[:-1]].astype(np.float64))
    periods = periods._replace(gram=periods.gram * levels[:, None, None, None])
    levels = levels.repeat(np.diff(cuts))

    # 2. The likeliest change, then the likeliest since that one, and so on. Each fades all that came before it.
    place = np.full(arms, -1)
    place[studied] = np.arange(len(studied))
    earlier, first = history.moments(range(cuts[1]), None, levels), 1
    while arms_move and first < len(cuts) - 1:
        change = _likeliest_change(earlier.take(studied), periods.take(slice(first, None)), sizes)
        if change.chances.max() < _LEAST_CHANCE:
            break
        cut, chances = cuts[first + change.period], change.chances[place]
        earlier = earlier.plus(history.moments(range(cuts[first], cut), None, levels))
        earlier = _faded(earlier, sizes.of(change.steps[place] * chances[:, None] ** 2), sizes)
        since[chances > 0.5], first = history.starts[cut], first + change.period + 1
        earlier = earlier.plus(history.moments(range(cut, cuts[first]), None, levels))
    return Present(earlier.plus(history.moments(range(cuts[first], buckets), None, levels)), traffic, since)


class _StepSizes:
    """Variances by term, in units of the noise's."""

    def __init__(self, terms: Ints, level: float, noise: float) -> None:
        subject = split_terms(terms)[0]
        features = max(len(np.unique(subject[subject >= 0])), 1)
        self._by_kind = np.array([terms == INTERCEPT, (subject >= 0) / features])
        self._by_kind *= (EXPECTED_EFFECT * level) ** 2 / noise
        self.noise, self.centre = noise, level * (terms == INTERCEPT)
        self.vague = _VAGUE * (self._by_kind.sum(0) + self._by_kind[0, INTERCEPT] * (subject == POSITION))

    def of(self, steps: Floats) -> Floats:
        return steps @ self._by_kind

    def belief(self, sums: Moments) -> tuple[Floats, Floats]:
        """Each arm's weights by its own sums alone: their mean and covariance."""
        covariance = np.linalg.inv(sums.gram + np.diag(1 / self.vague)).astype(np.float64, copy=False)
        return np.matvec(covariance, sums.cross + self.centre / self.vague), covariance

    def first_guess(self, sums: Moments) -> Floats:
        return self.belief(sums)[0]


def _period_cuts(events: Floats) -> list[int]:
    """The first bucket of each period, and last the number of buckets. `events` are those expected, so that no
    cut follows a run of luck."""
    cuts, later, inside = [len(events)], 0.0, 0.0
    earlier = events.cumsum() - events
    for bucket in range(len(events) - 1, 0, -1):
        inside += events[bucket]
        if inside >= max(_PERIOD_EVENTS, _PERIOD_GROWTH * later) and earlier[bucket] >= _PERIOD_EVENTS:
            cuts.append(bucket)
            later, inside = later + inside, 0.0
    return [0, *reversed(cuts)]


def _likeliest_change(earlier: Moments, periods: Moments, sizes: _StepSizes) -> _Change:
    # 1. Cuts x arms of the sums on each side. A side that holds a jackpot is noisier, and so says less.
    after = Moments._make(column[::-1].cumsum(0)[::-1] for column in periods)
    before = earlier.plus(Moments._make(column.cumsum(0) - column for column in periods))
    noise = np.maximum(before.plus(after).variance(), sizes.noise)
    before, after = (
        side.weighed(sizes.noise / np.maximum(side.variance(), noise)) for side in (before, after)
    )

    # 2. With w ~ Normal(m, S) and r = X'y - X'X m, the log evidence is ½ r'S (I + X'X S)⁻¹ r / σ² - ½ log |I + X'X S|.
    mean, covariance = sizes.belief(before)
    surprise, identity = after.cross - np.matvec(after.gram, mean), np.eye(mean.shape[-1])

    def log_evidence(step: Floats) -> Floats:
        spread = covariance + np.diag(step)
        widening = identity + after.gram @ spread
        solved = np.linalg.solve(widening, surprise[..., None])[..., 0]
        fit = (np.matvec(spread, surprise) * solved).sum(-1) / sizes.noise
        return np.asarray((fit - np.linalg.slogdet(widening)[1]) / 2)

    gains = np.array([log_evidence(step) for step in sizes.of(_STEPS)]) - log_evidence(0 * sizes.vague)

    # 3. Shares touched x steps x cuts x arms: the odds of each arm's having changed, and then of the whole.
    touched = _TOUCHED[:, None, None, None]
    changed, either = np.log(touched) + gains, np.logaddexp(np.log(touched) + gains, np.log1p(-touched))
    odds = either.sum(-1) + np.log(_CHANGE_ODDS / either[..., 0].size)
    by_cut = logsumexp(odds, (0, 1))
    period, anywhere = int(by_cut.argmax()), float(np.exp(-np.logaddexp(0, -logsumexp(by_cut))))
    by_arm = np.concatenate(
        [np.exp(changed - either)[:, :, period], np.tile(touched[..., 0], (len(_STEPS), 1))], -1
    )
    by_step = (softmax(odds[..., period])[..., None] * by_arm).sum(0).T
    chances = by_step.sum(1)
    return _Change(period, anywhere * chances, ratio(by_step @ _STEPS, chances[:, None]))


def _faded(sums: Moments, steps: Floats, sizes: _StepSizes) -> Moments:
    """`steps` is arms x terms. y'y is set so that the residual variance stays as it was."""
    weights = sizes.first_guess(sums)

    def explained(one: Moments) -> Floats:
        return np.asarray((weights * (2 * one.cross - np.matvec(one.gram, weights))).sum(-1))

    shrinking = np.linalg.inv(np.eye(steps.shape[1]) + sums.gram * steps[:, None])
    gram = shrinking @ sums.gram
    faded = Moments((gram + gram.transpose(0, 2, 1)) / 2, np.matvec(shrinking, sums.cross), sums.squares)
    residuals = np.maximum(sums.squares - explained(sums), 0) * ratio(faded.impressions, sums.impressions)
    return faded._replace(squares=residuals + explained(faded))
