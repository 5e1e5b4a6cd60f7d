"""Corrects arms' rates for the requests that they happened to be shown in.

An arm that runs only on a good placement has a good pooled rate. Weighted clicks between an arm and its rival
(`counts.pairs`) have no such bias, but are fewer. They follow a Bradley-Terry model, whose strengths s are log rates:

    P(a click between a and b is a's) = logistic(s[a] - s[b] + offset[a, b])

The pooled log rates, with mean m and variance v, are its prior. Under hypothesis h, only a share of their
differences is real:

    s ~ Normal(real[h] m, real[h]² v + unexplained[h])

Each hypothesis is weighed by its marginal likelihood, as is one more, under which the pooled posterior stands.

A node is a row of the posterior: one arm, in one segment or in all. The last, in the place of the prior's row, is the
field, which is a rival of average strength.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, ratio, sum_by
from stream_bandit.counts.pairs import EVENTS, GAP, Meetings, Pairs, nodes_of
from stream_bandit.counts.strengths import Contests, fit_strengths, laplace_variances
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.observations import table_of
from stream_bandit.models.posterior import Layout, Posterior
from stream_bandit.rewards import REWARDS
from stream_bandit.times import MINUTE

# Each h: real, unexplained, and its prior odds against "the pooled rates are right". Wrongly believing them costs far
# more than wrongly doubting them.
_BIASES = [(0.9, 0.01, 0.1), (0.5, 0.06, 1.5), (0.25, 0.07, 5.0), (0.0, 0.1, 20.0), (0.0, 0.5, 0.5)]
# The pooled rates hold the pairs' own clicks. If they are right, only this share of v separates the two.
_UNSHARED = 0.1
# Pairs tell most where arms are in doubt. Without this factor on variances, a wrong order is seldom contested again.
_WIDENING = 1.5
# The variance of an arm's log rate when nothing is assumed, and that of the field's.
_VAGUE, _FIELD_VARIANCE = 1.0, 10.0
# The variance of a change in an arm's log rate, and a first guess at the share of arms that have had one.
_CHANGE_VARIANCE, _CHANGED = 0.15, 0.01
# A smaller change in a pooled log rate is mostly ignored, and so is a period with far fewer events.
_SLIGHT_CHANGE, _FEW_EVENTS = 0.15, 30


class PooledRates(NamedTuple):
    """What the counts say of each arm, with all of its requests taken together."""

    events: Floats  # arms x buckets
    exposure: Floats  # arms x buckets
    times: Floats  # buckets
    now: Floats  # arms: the rate now
    lifetime: Floats  # arms: the rate over the whole history
    arrived: Floats  # arms: the share of its clicks that have arrived
    won: Floats  # arms: the share that it got of the requests for which it was eligible
    clumping: float  # how many events are worth one independent event

    def past_log_ratios(self, arm: Ints, times: Floats) -> Floats:
        """log(rate then / rate now) for each arm and time, shrunk to 0 unless the change is believed.

        Pairs are slow to show that a leader has fallen, since its rivals are seldom shown. But an arm that gets
        nearly all of its requests has always had the same mix of them, so a change in its pooled rate is real."""
        change = np.log(self.now / self.lifetime) ** 2
        belief = self.won**4 * change / (change + _SLIGHT_CHANGE**2)
        period = _period_of(self.times[-1] - self.times)
        in_period = np.equal.outer(period, np.arange(period.max() + 1))  # buckets x periods
        expected = self.exposure @ in_period * self.now[:, None]
        logs = np.log((self.events @ in_period + _FEW_EVENTS) / (expected + _FEW_EVENTS)) * belief[:, None]
        bucket = np.minimum(self.times.searchsorted(times), len(period) - 1)
        return np.asarray(np.pad(logs, [(0, 1), (0, 0)])[arm, period[bucket]])


class StrengthPosterior(NamedTuple):
    """By node, with variances relative to the other nodes."""

    log_evidence: float
    mean: Floats
    variance: Floats


def with_rivals(experiment: Experiment, posterior: Posterior, pairs: Pairs, pooled: PooledRates) -> Posterior:
    """The corrected posterior. Its first rows must be those of the whole experiment, in the order of its arms."""
    layout, rate, arms = posterior.layout, REWARDS[experiment.reward].rate, len(posterior.layout.arms)
    pairs, shown, rival = pairs.among(nodes_of(layout.rows))
    if not pairs.sums[:, EVENTS].sum() > 0:
        return posterior

    # 1. By node, the pooled log rates now and over its lifetime, relative to the prior's and its segment's level.
    alpha, beta = posterior.parameters[:, :2].T
    levels = np.log([posterior.levels.get(name, 1.0) if name else 1.0 for name in layout.segments])
    origin = np.log(rate.mean(alpha[-1], beta[-1])) + np.append(levels[layout.segment], 0)
    now, variance = np.log(rate.mean(alpha, beta)) - origin, rate.dispersion(rate.mean(alpha, beta)) / alpha
    arm = np.append(layout.arm, arms)
    lifetime = now + np.log(np.append(pooled.lifetime / pooled.now, 1))[arm]

    # 2. The contests between nodes.
    wins, gaps = _wins_and_gaps(pairs, arm[shown], arm[rival], pooled, posterior.factors.trust)
    between_arms = Meetings.of(arm[shown], arm[rival])
    meetings = Meetings.of(shown, rival) if experiment.segment_by else between_arms
    if experiment.half_life is None:
        weights = change_discounts(meetings, wins, gaps, shown, rival, pairs.end, len(now))
        wins, gaps = wins * weights, gaps * weights
    contests = meetings.contests(wins, gaps)

    # 3. The hypotheses. As far as its pooled rate is not real, a segment's row is centred on its arm's strength over
    # all segments.
    base, base_variance = np.zeros((2, len(now)))
    if experiment.segment_by:
        overall = fit_contests(between_arms.contests(wins, gaps), base[: arms + 1], 0.25)
        base, base_variance = overall.mean[arm], overall.variance[arm] * (arm < arms)
    unbiased = max(
        fit_contests(contests, centre, _UNSHARED * variance).log_evidence for centre in (now, lifetime)
    )
    fits = [
        fit_contests(
            contests,
            real * lifetime + (1 - real) * base,
            real**2 * variance + unexplained + (1 - real) * base_variance,
        )
        for real, unexplained, _ in _BIASES
    ]
    chances = _hypothesis_chances([unbiased, *(fit.log_evidence for fit in fits)])
    if chances[0] > 0.99:
        return posterior

    # 4. Their average, turned back into alpha and beta.
    exposure = pooled.exposure.sum(1) + 1e-9
    means, variances = [now], [variance]
    for fit in fits:
        mean, spread = fit.mean.copy(), np.maximum(_WIDENING * fit.variance, variance)
        if experiment.segment_by:
            mean[:arms] = _mean_over_segments(layout, arm, mean, spread)
            spread[:arms] = np.maximum(base_variance, variance)[:arms]
        # Contests fix only differences, so all arms together are made to expect the events that they did before.
        mean += np.log(exposure @ np.exp(now[:arms]) / (exposure @ np.exp(mean[:arms])))
        # The prior for a new arm is the distribution of the others.
        mean[-1], spread[-1] = mean[:arms].mean(), mean[:arms].var() + spread[:arms].mean()
        means.append(mean)
        variances.append(spread)
    mean, spread = average_hypotheses(chances, np.array(means), np.array(variances))

    parameters = posterior.parameters.copy()
    rates = np.minimum(np.exp(mean + origin), rate.ceiling * (1 - 1e-3))
    parameters[:, 0], parameters[:, 1] = rate.matching(rates, spread / rate.dispersion(rates) ** 2)
    return replace(posterior, parameters=parameters)


def _wins_and_gaps(
    pairs: Pairs, shown_arm: Ints, rival_arm: Ints, pooled: PooledRates, trust: float
) -> tuple[Floats, Floats]:
    """By entry: the shown arm's wins, and those times the offset. The offset is the log ratio of the two arms' clicks
    that their strengths now do not explain: predictions, clicks yet to arrive, and changes since."""
    # The two weights of a pair add up to 1, so doubling them makes wins vary about as counts do.
    wins, gaps = pairs.sums[:, EVENTS] * 2 / pooled.clumping, pairs.sums[:, GAP] * 2 / pooled.clumping
    log_arrived, times = np.log(np.append(pooled.arrived, 1)), (pairs.start + pairs.end) / 2
    own, other = (log_arrived[arm] + pooled.past_log_ratios(arm, times) for arm in (shown_arm, rival_arm))
    return wins, gaps * trust + wins * (own - other)


def _mean_over_segments(layout: Layout, arm: Ints, mean: Floats, variance: Floats) -> Floats:
    """By arm, the precision-weighted mean of its nodes in named segments."""
    precisions, size = 1 / variance * (np.append(layout.segment, 0) > 0), len(layout.arms) + 1
    return ratio(sum_by(arm, mean * precisions, size), sum_by(arm, precisions, size))[:-1]


def fit_contests(contests: Contests, centre: Floats, variance: Floats | float) -> StrengthPosterior:
    """The Laplace approximation, under the prior Normal(centre, variance). The last node is the field.

    With Λ for the prior's precision, and H for the log posterior's curvature at its mode s,

        log evidence = log likelihood(s) - ½ ((s - centre)' Λ (s - centre) + log |H| - log |Λ|)
    """
    precision = 1 / np.broadcast_to(variance, len(centre)).copy()
    precision[-1] = 1 / _FIELD_VARIANCE
    mode = fit_strengths(contests, centre, precision)
    variances, log_determinant = laplace_variances(contests, mode, precision)
    penalty = precision @ (mode - centre) ** 2 + log_determinant - np.log(precision).sum()
    return StrengthPosterior(contests.log_likelihood(mode) - penalty / 2, mode, variances)


def _hypothesis_chances(log_evidence: list[float]) -> Floats:
    log_odds = np.array(log_evidence) + np.log([1, *(odds for _, _, odds in _BIASES)])
    odds = np.exp(log_odds - log_odds.max())
    return np.asarray(odds / odds.sum())


def average_hypotheses(chances: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """One Gaussian for each node, from hypotheses x nodes. The variance is the geometric mean of the hypotheses' own,
    plus the variance between their means."""
    mean = chances @ means
    return mean, np.exp(chances @ np.log(variances)) + chances @ (means - mean) ** 2


def _period_of(ages: Floats | Ints) -> Ints:
    """Periods double with age, and are numbered from the newest."""
    return np.unique(np.log2(1 + ages / MINUTE).astype(np.int64), return_inverse=True)[1]


def change_discounts(
    meetings: Meetings, wins: Floats, gaps: Floats, shown: Ints, rival: Ints, times: Ints, nodes: int
) -> Floats:
    """A weight for each entry, which is small if the strength of one of its two nodes has probably changed since.

    This is a score test for a step δ ~ Normal(0, τ) at each cut between periods. With U for a node's wins since the cut
    beyond those that its lifetime strength expects, and I for the Fisher information about δ,

        Bayes factor = exp(½ U² τ / (1 + τ I)) / √(1 + τ I),    I = I_since I_before / (I_since + I_before)
    """
    period = _period_of(times.max() - times)
    if not (cuts := int(period.max())):
        return np.ones(len(wins))

    # 1. Nodes x periods of surplus wins and of information, summed from the newest period back.
    contests = meetings.contests(wins, gaps)
    chance = contests.chances(fit_contests(contests, np.zeros(nodes), _VAGUE).mean)[meetings.pair]
    chance = np.where(meetings.is_first, chance, 1 - chance)
    both, periods, shape = np.append(shown, rival), np.tile(period, 2), (nodes, cuts + 1)
    surplus = table_of(both, periods, np.outer([1, -1], wins * (1 - chance)).ravel(), shape).cumsum(1)
    information = table_of(both, periods, np.tile(wins * chance * (1 - chance), 2), shape).cumsum(1)
    since, before = information[:, :-1], information[:, -1:] - information[:, :-1]
    share_since = ratio(since, information[:, -1:])

    # 2. Nodes x cuts of the chance of a change. The share of nodes that have changed is fitted by EM.
    widening = 1 + _CHANGE_VARIANCE * share_since * before  # 1 + τ I
    score = surplus[:, :-1] - share_since * surplus[:, -1:]  # U
    odds = np.exp(np.minimum(score**2 * _CHANGE_VARIANCE / widening / 2, 50)) / np.sqrt(widening) / cuts
    changed = _CHANGED
    for _ in range(3):
        chances = odds * changed / (1 - changed + changed * odds.sum(1, keepdims=True))
        changed = (chances.sum() + 10 * _CHANGED) / (np.count_nonzero(information[:, -1]) + 10)

    # 3. After a step, what came before it keeps 1 / (1 + τ I_before) of its information.
    lost = (chances * (1 - 1 / (1 + _CHANGE_VARIANCE * before))).cumsum(1)
    kept = np.pad(1 - lost, [(0, 0), (1, 0)], constant_values=1).clip(0)
    return np.asarray(np.minimum(kept[shown, period], kept[rival, period]))
