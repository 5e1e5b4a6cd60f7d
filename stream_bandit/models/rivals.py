"""Corrects arms' rates for the requests that they happened to be shown in.

An arm that runs only on a good placement has a good pooled rate. Clicks in pairs of an arm and its rival have no such
bias, but are fewer. So the pooled rates are the prior of a Bradley-Terry model of the pairs, and each hypothesis
about how far they can be believed is weighed by its marginal likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, ratio, sum_by
from stream_bandit.counts.pairs import EVENTS, GAP, Meetings, Pairs, nodes_of
from stream_bandit.counts.strengths import Contests, doubts, fit_strengths
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.observations import table_of
from stream_bandit.models.posterior import Posterior
from stream_bandit.rewards import REWARDS
from stream_bandit.times import MINUTE

# Besides "the pooled rates are right": the share of their differences that is real, the variance of the log rate
# that they leave unexplained, and the prior odds. Wrongly believing them costs far more than wrongly doubting them.
_BIASES = [(0.9, 0.01, 0.1), (0.5, 0.06, 1.5), (0.25, 0.07, 5.0), (0.0, 0.1, 20.0), (0.0, 0.5, 0.5)]
# The pooled rates hold the pairs' own clicks. If they are right, little of their variance separates the two.
_UNSHARED = 0.1
# Pairs tell most where arms are in doubt. Without this, a wrong order is seldom contested again.
_WIDENING = 1.5
# The variance of an arm's log rate when nothing is assumed, and that of the field's.
_VAGUE, _FIELD_VARIANCE = 1.0, 10.0
# The variance of a change in an arm's log rate, and a first guess at the share of arms that have had one.
_CHANGE_VARIANCE, _CHANGED = 0.15, 0.01
# A smaller change in a pooled log rate is mostly ignored, and so is a period with far fewer events.
_SLIGHT_CHANGE, _FEW_EVENTS = 0.15, 30


class Pooled(NamedTuple):
    """What the pooled counts say of each arm. The tables are arms x buckets, which are at `times`."""

    events: Floats
    exposure: Floats
    times: Floats
    now: Floats
    lifetime: Floats
    # The share of its clicks that have arrived, and of the requests that it was eligible for that it got.
    arrived: Floats
    won: Floats
    # How many events are worth one independent event.
    clumping: float

    def past_leads(self, arm: Ints, times: Floats) -> Floats:
        """The log of each arm's rate at a past time over its rate now.

        Pairs are slow to show that a leader has fallen, since its rivals are seldom shown. But an arm that gets
        nearly all of its requests has always had the same mix of them, so a change in its pooled rate is real."""
        change = np.log(self.now / self.lifetime) ** 2
        belief = self.won**4 * change / (change + _SLIGHT_CHANGE**2)
        period = _period_of(self.times[-1] - self.times)
        sums = np.equal.outer(period, np.arange(period.max() + 1))
        expected = self.exposure @ sums * self.now[:, None]
        leads = np.log((self.events @ sums + _FEW_EVENTS) / (expected + _FEW_EVENTS)) * belief[:, None]
        bucket = np.minimum(self.times.searchsorted(times), len(period) - 1)
        return np.asarray(np.pad(leads, [(0, 1), (0, 0)])[arm, period[bucket]])


class Fit(NamedTuple):
    log_evidence: float
    mean: Floats
    variance: Floats


def with_rivals(experiment: Experiment, posterior: Posterior, pairs: Pairs, pooled: Pooled) -> Posterior:
    """The posterior's first rows are those of the whole experiment, in the order of its arms."""
    layout, rate, arms = posterior.layout, REWARDS[experiment.reward].rate, len(posterior.layout.arms)
    pairs, shown, rival = pairs.among(nodes_of(layout.rows))
    if not pairs.sums[:, EVENTS].sum() > 0:
        return posterior

    # 1. Log rates, relative to the prior's and to their segment's level. The last row is the prior's.
    alpha, beta = posterior.parameters[:, :2].T
    levels = np.log([posterior.levels.get(name, 1.0) if name else 1.0 for name in layout.segments])
    origin = np.log(rate.mean(alpha[-1], beta[-1])) + np.append(levels[layout.segment], 0)
    now, variance = np.log(rate.mean(alpha, beta)) - origin, rate.dispersion(rate.mean(alpha, beta)) / alpha
    arm = np.append(layout.arm, arms)
    lifetime = now + np.log(np.append(pooled.lifetime / pooled.now, 1))[arm]

    # 2. The contests, between arms and then between rows. The index after the last is the field's.
    wins, gaps = _wins(pairs, pooled.clumping)
    lag = np.log(np.append(pooled.arrived, 1))
    own, other = (
        lag[one] + pooled.past_leads(one, (pairs.start + pairs.end) / 2) for one in (arm[shown], arm[rival])
    )
    gaps = gaps * posterior.factors.trust + wins * (own - other)
    between_arms = Meetings.of(arm[shown], arm[rival])
    meetings = Meetings.of(shown, rival) if experiment.segment_by else between_arms
    weights = np.ones(len(wins))
    if experiment.half_life is None:
        weights = since_changes(meetings, wins, gaps, shown, rival, pairs.end, len(now))
    contests = meetings.contests(wins * weights, gaps * weights)

    # 3. Without the pooled rates, an arm in a segment is best guessed at by its contests in all segments.
    base, base_variance = np.zeros((2, len(now)))
    if experiment.segment_by:
        overall = fit_contests(between_arms.contests(wins * weights, gaps * weights), base[: arms + 1], 0.25)
        base, base_variance = overall.mean[arm], overall.variance[arm] * (arm < arms)
    unbiased = max(
        fit_contests(contests, centre, _UNSHARED * variance).log_evidence for centre in (now, lifetime)
    )
    fits = [
        fit_contests(
            contests,
            real * lifetime + (1 - real) * base,
            real**2 * variance + more + (1 - real) * base_variance,
        )
        for real, more, _ in _BIASES
    ]
    chances = _chances([unbiased, *(fit.log_evidence for fit in fits)])
    if chances[0] > 0.99:
        return posterior

    # 4. Each fit is shifted so that all arms together still expect the events that they had.
    exposure = pooled.exposure.sum(1) + 1e-9
    means, variances = [now], [variance]
    for fit in fits:
        mean, spread = fit.mean.copy(), np.maximum(_WIDENING * fit.variance, variance)
        if experiment.segment_by:
            sizes = 1 / spread * (np.append(layout.segment, 0) > 0)
            mean[:arms] = ratio(sum_by(arm, mean * sizes, arms + 1), sum_by(arm, sizes, arms + 1))[:arms]
            spread[:arms] = np.maximum(base_variance, variance)[:arms]
        mean += np.log(exposure @ np.exp(now[:arms]) / (exposure @ np.exp(mean[:arms])))
        mean[-1], spread[-1] = mean[:arms].mean(), mean[:arms].var() + spread[:arms].mean()
        means.append(mean)
        variances.append(spread)
    mean, spread = _mixed(chances, np.array(means), np.array(variances))

    parameters = posterior.parameters.copy()
    rates = np.minimum(np.exp(mean + origin), rate.ceiling * (1 - 1e-3))
    parameters[:, 0], parameters[:, 1] = rate.matching(rates, spread / rate.dispersion(rates) ** 2)
    return replace(posterior, parameters=parameters)


def _wins(pairs: Pairs, clumping: float) -> tuple[Floats, Floats]:
    """Scaled to vary as counts do: the two weights of a pair add up to 1, so on average a click weighs a half."""
    return pairs.sums[:, EVENTS] * 2 / clumping, pairs.sums[:, GAP] * 2 / clumping


def fit_contests(contests: Contests, centre: Floats, variance: Floats | float) -> Fit:
    """The last arm is the field. The evidence is Laplace's."""
    precision = 1 / np.broadcast_to(variance, len(centre)).copy()
    precision[-1] = 1 / _FIELD_VARIANCE
    mean = fit_strengths(contests, centre, precision)
    spread, log_determinant = doubts(contests, mean, precision)
    misfit = precision @ (mean - centre) ** 2 + log_determinant - np.log(precision).sum()
    return Fit(contests.log_likelihood(mean) - misfit / 2, mean, spread)


def _chances(log_evidence: list[float]) -> Floats:
    fit = np.array(log_evidence) + np.log([1, *(odds for _, _, odds in _BIASES)])
    odds = np.exp(fit - fit.max())
    return np.asarray(odds / odds.sum())


def _mixed(chances: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    mean = chances @ means
    return mean, np.exp(chances @ np.log(variances)) + chances @ (means - mean) ** 2


def _period_of(ages: Floats | Ints) -> Ints:
    """Periods double with age, and are numbered from the newest."""
    return np.unique(np.log2(1 + ages / MINUTE).astype(np.int64), return_inverse=True)[1]


def since_changes(
    meetings: Meetings, wins: Floats, gaps: Floats, shown: Ints, rival: Ints, times: Ints, size: int
) -> Floats:
    """A weight for each entry, which is small if one of its arms has probably changed since.

    If an arm changed at the cut between two periods, its wins since then differ from
    those that its lifetime strength expects."""
    # 1. Each arm's surplus of wins, and its information, since each cut and before it.
    period = _period_of(times.max() - times)
    if not (cuts := int(period.max())):
        return np.ones(len(wins))
    contests = meetings.contests(wins, gaps)
    chance = contests.chances(fit_contests(contests, np.zeros(size), _VAGUE).mean)[meetings.pair]
    chance = np.where(meetings.is_first, chance, 1 - chance)
    both, periods, shape = np.append(shown, rival), np.tile(period, 2), (size, cuts + 1)
    surplus = table_of(both, periods, np.outer([1, -1], wins * (1 - chance)).ravel(), shape).cumsum(1)
    # Unlike the likelihood's curvature, this stays honest where a rare arm's lifetime strength fits its few clicks.
    known = table_of(both, periods, np.tile(wins * chance * (1 - chance), 2), shape).cumsum(1)
    since, before = known[:, :-1], known[:, -1:] - known[:, :-1]
    share = ratio(since, known[:, -1:])

    # 2. The odds of a change at each cut. Where many arms have changed, each is likelier to have.
    widening = 1 + _CHANGE_VARIANCE * share * before
    score = surplus[:, :-1] - share * surplus[:, -1:]
    odds = np.exp(np.minimum(score**2 * _CHANGE_VARIANCE / widening / 2, 50)) / np.sqrt(widening) / cuts
    changed = _CHANGED
    for _ in range(3):
        chances = odds * changed / (1 - changed + changed * odds.sum(1, keepdims=True))
        changed = (chances.sum() + 10 * _CHANGED) / (np.count_nonzero(known[:, -1]) + 10)

    # 3. What came before a change is worth no more than the change's own prior.
    lost = (chances * (1 - 1 / (1 + _CHANGE_VARIANCE * before))).cumsum(1)
    kept = np.pad(1 - lost, [(0, 0), (1, 0)], constant_values=1).clip(0)
    return np.asarray(np.minimum(kept[shown, period], kept[rival, period]))
