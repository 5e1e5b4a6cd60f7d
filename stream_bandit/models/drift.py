"""Estimates each arm's rate now, when rates may have moved: Bayesian model averaging over state-space models.

History is cut into periods t. With θ for a rate on its natural scale (log-odds or log), arm a follows

    θ[t, a] = centre + level[t] + own[t, a]
    level[t]  = level[t - 1]  + Normal(0, r[t])       shared by all arms
    own[t, a] = own[t - 1, a] + Normal(0, q[t, a])
    events[t, a] ~ Binomial or Poisson(exposure[t, a], rate(θ[t, a]))

A hypothesis sets the step variances. Those for q say that arms stand still, drift at one of several speeds, or
have jumped, and those for r say the same of the level. The counts' likelihood is approximated by a Gaussian, so
that a Kalman filter (`kalman`) gives each pair of hypotheses a marginal likelihood, and

    P(q, r | counts) ∝ P(q) P(r) p(counts | q, r)

weighs their estimates. When the leader's rate falls and nothing yet says whether the other arms fell too, the
hypotheses disagree, the posterior widens, and the policy tries the others again.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from stream_bandit.arrays import Floats, Ints, run_starts
from stream_bandit.models import kalman
from stream_bandit.models.change_points import single_arm_changes
from stream_bandit.models.levels import SHORTEST_PERIOD
from stream_bandit.models.priors import RatePrior
from stream_bandit.rewards.rates import Rate
from stream_bandit.times import DAY

_MOST_PERIODS = 14
_NEWEST_PERIOD_EVENTS = 20
_FEWEST_PERIOD_EVENTS = 3

# Hypotheses for q. Each is the variance that an arm's θ gains over the whole history.
_ARM_DRIFTS = np.array([0.01, 0.05, 0.25, 1.25, 8.0])
# The prior odds of a drift against standing still, which peak at the usual variance a day.
_DRIFT_ODDS, _USUAL_DRIFT = 0.1, 0.05
# The prior odds of a jump anywhere in the history, and the most for one between two given periods.
_JUMP_ODDS_IN_ALL, _MOST_JUMP_ODDS = 0.03, 0.005
# A change between periods is a possible jump once its deviance is this large. Every arm then gains that variance.
_JUMP_DEVIANCE, _JUMP_VARIANCE = 10, 0.1

# Hypotheses for r: the variance that the level gains a day, whether it may jump, and the prior odds.
_LEVEL_DRIFTS = np.array([0, 0.15, 1.2, 0, 1.2])[:, None]
_LEVEL_JUMPS = np.array([0, 0, 0, 1, 1])[:, None]
_LEVEL_ODDS = np.array([1, 0.15, 0.5, 0.005, 0.005])

# A pair of hypotheses is dropped at these odds against the likeliest.
_NEGLIGIBLE_ODDS = 0.003
# Any loser may have risen unseen. Counting all of that variance would have the policy's optimism retry them for
# ever, which is the floor's job. So only this share counts, until the counts make a change this likely.
_UNSEEN_RISE_SHARE, _LIKELY_CHANGE = 0.2, 0.15
_LARGEST_VARIANCE = 4.0
# No period fixes a rate to better than a part in a thousand, which also keeps the algebra well conditioned.
_MOST_PRECISION = 1e6
_TINY = 1e-12


class _PeriodCounts(NamedTuple):
    """Counts by period, the oldest first."""

    events: Floats  # periods x arms
    exposure: Floats  # periods x arms
    rough_rates: Floats  # periods x arms: the arm's lifetime rate times the period's guessed level
    traffic: Floats  # periods: all arms' exposure
    days: Floats  # periods: the time since the period before, 0 for the first

    def average(self, level: Floats) -> Floats:
        """Over the last axis, weighed by traffic."""
        return np.asarray(level @ self.traffic / self.traffic.sum())


class _Hypotheses(NamedTuple):
    """The first hypothesis of each kind is that nothing moves. The steps before period 0 are the prior."""

    arm_steps: Floats  # q: periods x arm hypotheses x arms
    level_steps: Floats  # r: level hypotheses x periods
    prior_odds: Floats  # arm hypotheses x level hypotheses


class _Mixture(NamedTuple):
    """The posterior of each arm's θ now, with a Gaussian component for each likely pair of hypotheses."""

    weights: Floats  # components; they add up to 1
    means: Floats  # components x arms
    variances: Floats  # components x arms
    levels: Floats  # components x periods
    arm_hypothesis: Ints  # components
    level_hypothesis: Ints  # components


def current_rates(
    rate: Rate,
    events: Floats,
    exposure: Floats,
    levels: Floats,
    times: Floats,
    prior: RatePrior,
    arms_move: bool,
) -> tuple[Floats, Floats]:
    """Each arm's alpha and beta now, at the average level.

    `events` and `exposure` are arms x buckets. By bucket, `times` are mean times and `levels` are a first guess at
    the factor on all rates. Without `arms_move`, only the level may change."""
    totals = events.sum(1)
    alpha = prior.alpha + totals
    beta = prior.beta + np.maximum(rate.beta_of(totals, exposure.sum(1)), 0)
    # A gap in traffic counts as a day at most, so that an old backfill is still evidence.
    clock = np.minimum(np.diff(times, prepend=times[0]), DAY).cumsum()
    if clock[-1] < SHORTEST_PERIOD or totals.sum() < 1:
        return alpha, beta

    periods = _merge_into_periods(events, exposure, levels, clock)
    mixture = _weigh_hypotheses(rate, periods, _hypotheses(periods, prior, arms_move), prior)
    if mixture.arm_hypothesis[0] == mixture.level_hypothesis[0] == 0:
        # If nothing moves, the conjugate posterior is exact.
        mixture.means[0], mixture.variances[0] = np.log(alpha / beta), rate.natural_variance(alpha, beta)
    mean, variance = _collapse(mixture.weights[:, None], _without_common_shifts(mixture), mixture.variances)
    if arms_move and len(periods.days) > 1:
        mean, variance = _with_change_points(rate, periods, prior, mixture, mean, variance)
    return rate.matching(rate.from_natural(mean.clip(-25, 25)), np.minimum(variance, _LARGEST_VARIANCE))


def _merge_into_periods(events: Floats, exposure: Floats, levels: Floats, clock: Floats) -> _PeriodCounts:
    """Exposure keeps the guessed levels' swings within a period. Those between periods are left to `level`."""
    totals, by_bucket = events.sum(1), exposure.sum(0) + _TINY
    starts = _period_starts(clock[-1] - clock, by_bucket * totals.sum() / by_bucket.sum())
    traffic, time_sums, level_sums = np.add.reduceat(
        [by_bucket, by_bucket * clock, by_bucket * levels], starts, 1
    )
    mean_times = time_sums / traffic
    # With half an event at the overall rate, so that none is 0.
    lifetime_rates = (totals + 0.5) / (exposure @ levels + 0.5 * by_bucket.sum() / totals.sum())
    return _PeriodCounts(
        events=np.add.reduceat(events, starts, 1).T,
        exposure=np.add.reduceat(exposure * levels, starts, 1).T * (traffic / level_sums)[:, None],
        rough_rates=lifetime_rates * (level_sums / traffic)[:, None],
        traffic=traffic,
        days=np.diff(mean_times, prepend=mean_times[0]).clip(0) / DAY,
    )


def _period_starts(ages: Floats, expected_events: Floats) -> Ints:
    """The first bucket of each period. Cuts are evenly spaced in log age, so periods widen geometrically.

    Their sizes go by expected events, and not by those seen, so that no cut follows a run of luck."""
    enough = min(int(expected_events[::-1].cumsum().searchsorted(_NEWEST_PERIOD_EVENTS)), len(ages) - 1)
    newest_width = max(ages[-1 - enough], ages[-2], SHORTEST_PERIOD)
    log_growth = max(np.log(ages[0] / newest_width) / (_MOST_PERIODS - 1.001), 0.35)
    cuts = run_starts(np.log(np.maximum(ages / newest_width, 0.99)) // log_growth).nonzero()[0]
    # A stray impression makes no period of its own, but joins the next.
    before, starts = expected_events.cumsum() - expected_events, [0]
    for cut in cuts[1:].tolist():
        if before[cut] - before[starts[-1]] >= _FEWEST_PERIOD_EVENTS:
            starts.append(cut)
    return np.array(starts)


def _hypotheses(periods: _PeriodCounts, prior: RatePrior, arms_move: bool) -> _Hypotheses:
    arm_jumps, level_jumps = _possible_jumps(periods)
    arm_steps, arm_odds = _arm_hypotheses(periods.days, arm_jumps, arms_move)
    # An arm starts to move once it has been shown.
    arm_steps *= (periods.exposure.cumsum(0) > periods.exposure)[:, None]
    level_steps = np.minimum(_LEVEL_DRIFTS * periods.days, 0.5) + _LEVEL_JUMPS * level_jumps
    arm_steps[0] = level_steps[:, 0] = min(1 / prior.alpha + 1 / prior.beta, _LARGEST_VARIANCE)
    return _Hypotheses(arm_steps, level_steps, arm_odds[:, None] * _LEVEL_ODDS)


def _possible_jumps(periods: _PeriodCounts) -> tuple[Floats, Floats]:
    """The variance of a jump before each period, for q (periods x arms) and for r (periods).

    It is 0 unless a likelihood-ratio test finds that some arm's rate differs from that of the period before."""
    events, exposure = periods.events, periods.exposure
    pooled = (events[1:] + events[:-1] + _TINY) / (exposure[1:] + exposure[:-1] + _TINY)
    expected_after, expected_before = pooled * exposure[1:] + _TINY, pooled * exposure[:-1] + _TINY
    after, before = events[1:], events[:-1]
    # The Poisson deviance, 2 Σ seen log(seen / expected), over the two periods.
    deviances = 2 * (xlogy(after, after / expected_after) + xlogy(before, before / expected_before))
    # Ordinary swings through the day inflate it by 1 + their variance x the precision of the log rate ratio.
    precisions = expected_after * expected_before / (expected_after + expected_before)
    is_jump = deviances > _JUMP_DEVIANCE * (1 + precisions * 0.3 * np.minimum(periods.days[1:, None], 0.25))

    arms, level = np.zeros(events.shape), np.zeros(len(events))
    if is_jump.any():
        rate_ratios = (after + 0.5) / (expected_after + 0.5) * (expected_before + 0.5) / (before + 0.5)
        squared_jumps = np.log(rate_ratios) ** 2 * is_jump
        # Whatever moved one arm may have moved the others, which get too little traffic to show it.
        arms[1:] = np.minimum(squared_jumps + _JUMP_VARIANCE * is_jump.any(1)[:, None], _LARGEST_VARIANCE)
        level[1:] = squared_jumps.max(1)
    return arms, level


def _arm_hypotheses(days: Floats, jumps: Floats, arms_move: bool) -> tuple[Floats, Floats]:
    """q (periods x hypotheses x arms) and the prior odds of: standing still, each drift, and `jumps` if any."""
    speeds = np.append(0, _ARM_DRIFTS / (days.sum() + _TINY)) if arms_move else np.zeros(1)
    odds = np.append(1, _DRIFT_ODDS / (1 + (np.log(speeds[1:] / _USUAL_DRIFT) / 2) ** 2) ** 2)
    steps = (days[:, None] * speeds)[:, :, None].repeat(jumps.shape[1], 2)  # q = days x speed
    if arms_move and jumps.any():
        # A jump is as likely at any moment, so a short period's luck is seldom one.
        jump_odds = min(_JUMP_ODDS_IN_ALL * days[jumps.any(1)].max() / (days.sum() + _TINY), _MOST_JUMP_ODDS)
        return np.concatenate([steps, jumps[:, None]], 1), np.append(odds, jump_odds + _TINY)
    return steps, odds


def _weigh_hypotheses(
    rate: Rate, periods: _PeriodCounts, hypotheses: _Hypotheses, prior: RatePrior
) -> _Mixture:
    centre = np.log(prior.alpha / prior.beta)
    observed, precisions = _gaussian_likelihood(rate, periods)
    filtered = kalman.filter_arms(observed - centre, precisions, hypotheses.arm_steps)
    log_odds = kalman.log_evidence(filtered, hypotheses.level_steps) + np.log(hypotheses.prior_odds)
    odds = np.exp(log_odds - log_odds.max())

    of_arms, of_level = likely = (odds > _NEGLIGIBLE_ODDS).nonzero()
    own, variances, levels = kalman.solve(filtered.take(of_arms), hypotheses.level_steps[of_level])
    means = centre + own + periods.average(levels)[:, None]
    return _Mixture(odds[likely] / odds[likely].sum(), means, variances, levels, of_arms, of_level)


def _gaussian_likelihood(rate: Rate, periods: _PeriodCounts) -> tuple[Floats, Floats]:
    """Periods x arms of an observation of θ and its precision: the working response and weight of a GLM.

    They match the log likelihood's slope and curvature at a rate p. With n for the exposure,

        precision = n p dispersion(p),    observed = θ(p) + (events - n p) / precision

    p is the period's own rate, drawn towards the rough one, since the log of a small count is no guide."""
    events = periods.events
    failures = np.maximum(rate.beta_of(events, periods.exposure), 0)
    alpha, beta = rate.matching(np.minimum(periods.rough_rates, 0.98 * rate.ceiling), np.array(0.5))
    alpha, beta = alpha + events, beta + failures
    p, n = rate.mean(alpha, beta), rate.exposure_of(events, failures)
    precisions = n * p * rate.dispersion(p)
    observed = np.log(alpha / beta) + (events - n * p) / (precisions + _TINY)
    return observed, np.minimum(precisions, _MOST_PRECISION)


def _without_common_shifts(mixture: _Mixture) -> Floats:
    """The means, less the shifts between components that all arms make together. Those cannot change who is best.

    The best-measured arms decide what a component's shift is."""
    arm_weights = (mixture.weights @ mixture.variances) ** -2
    shifts = mixture.means @ arm_weights / arm_weights.sum()
    return np.asarray(mixture.means - (shifts - mixture.weights @ shifts)[:, None])


def _with_change_points(
    rate: Rate, periods: _PeriodCounts, prior: RatePrior, mixture: _Mixture, mean: Floats, variance: Floats
) -> tuple[Floats, Floats]:
    """Mixes `mean` and `variance` with each arm's own change points, as far as arms seem to stand still otherwise."""
    if not (still := mixture.weights[mixture.arm_hypothesis == 0].sum()):
        return mean, variance
    # The level moves into the exposure, by d log(rate) = dispersion x dθ.
    level = mixture.weights @ mixture.levels
    dispersion = rate.dispersion(rate.from_natural(np.log(prior.alpha / prior.beta)))
    exposure = periods.exposure * np.exp((level - periods.average(level)) * dispersion)[:, None]
    chances, means, variances = single_arm_changes(rate, periods.events, exposure, periods.days, prior)

    # Row 0 is for no change, and row t for one before period t.
    weights = np.vstack([1 - still * chances.sum(0), still * chances])
    confidence = np.minimum((1 - weights[0]) / _LIKELY_CHANGE, 1) ** 3
    return _collapse(weights, np.vstack([mean, means]), np.vstack([variance, variances]), confidence)


def _collapse(
    weights: Floats, means: Floats, variances: Floats, confidence: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """One Gaussian for each arm, from components x arms of a mixture:

        mean = Σ w m,    variance = exp(Σ w log v) + Σ w c (m - mean)²

    The mean of v is geometric, so that a small chance of a very wide component does not widen every draw. c is 1
    with full `confidence`. With none, it is `_UNSEEN_RISE_SHARE` above the mean and 0 below."""
    mean, within = (weights * means).sum(0), np.exp((weights * np.log(variances)).sum(0))
    counted = confidence + (1 - confidence) * _UNSEEN_RISE_SHARE * (means > mean)
    return mean, within + (weights * counted * (means - mean) ** 2).sum(0)
