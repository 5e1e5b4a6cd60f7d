"""Each arm's rate now, averaged over hypotheses of how rates move.

Arms may stand still, drift at one of several speeds, or have jumped. So may the level that they share. Each
pair is weighed by its marginal likelihood. When the leader's rate falls and nothing yet says whether the other
arms fell too, the hypotheses disagree, the posterior widens, and the policy goes and looks.
"""

import numpy as np
from scipy.special import xlogy

from stream_bandit.arrays import Floats, Ints, run_starts
from stream_bandit.models import kalman
from stream_bandit.models.change_points import lone_changes
from stream_bandit.models.periods import SHORTEST_PERIOD
from stream_bandit.models.priors import RatePrior
from stream_bandit.rewards.rates import Rate
from stream_bandit.times import DAY

_PERIODS = 14
_NEWEST_PERIOD_EVENTS = 20
_FEWEST_PERIOD_EVENTS = 3
# The variance that an arm's rate gains over the whole history, on the natural scale.
_DRIFTS = np.array([0.01, 0.05, 0.25, 1.25, 8.0])
# The prior: odds of drift at all, and the variance a day at which it is most likely.
_DRIFT_ODDS = 0.1
_USUAL_DRIFT = 0.05
# The odds of a jump anywhere in the history, and the most for one between two given periods.
_JUMP_ODDS_IN_ALL, _ARM_JUMP_ODDS = 0.03, 0.005
# A change between periods is a possible jump once its deviance is this large; then every arm gains _JUMP.
_SURPRISE = 10
_JUMP = 0.1
# The shared level: the variance that it gains a day, whether it may jump, and the prior odds.
_LEVEL_DRIFTS = np.array([0, 0.15, 1.2, 0, 1.2])[:, None]
_LEVEL_JUMPS = np.array([0, 0, 0, 1, 1])[:, None]
_LEVEL_ODDS = np.array([1, 0.15, 0.5, 0.005, 0.005])
# Any loser may have risen unseen. Counting all of that doubt would have the policy's optimism retry them for ever,
# which is the floor's job. It counts in full once the counts make a change this likely.
_LONE_CHANGE_DOUBT, _LIKELY_CHANGE = 0.2, 0.15
_WIDEST_PRIOR = 4.0
# No period fixes a rate to better than a part in a thousand, which also keeps the algebra well conditioned.
_MOST_PRECISION = 1e6
_TINY = 1e-12


def current_rates(
    rate: Rate,
    events: Floats,
    exposure: Floats,
    levels: Floats,
    times: Floats,
    prior: RatePrior,
    arms_move: bool,
) -> tuple[Floats, Floats]:
    """Alpha and beta, at the average level. Tables are arms x buckets; `levels` is a first guess by bucket."""
    totals = events.sum(1)
    alpha = prior.alpha + totals
    beta = prior.beta + np.maximum(rate.beta_of(totals, exposure.sum(1)), 0)
    # A gap in traffic counts as a day at most, so that an old backfill is still evidence.
    clock = np.minimum(np.diff(times, prepend=times[0]), DAY).cumsum()
    if clock[-1] < SHORTEST_PERIOD or totals.sum() < 1:
        return alpha, beta

    # Buckets merge into periods that widen with age. Only the guessed levels within a period are kept.
    traffic = exposure.sum(0) + _TINY
    firsts = _period_starts(clock[-1] - clock, traffic * totals.sum() / traffic.sum())
    shown, timed, levelled = np.add.reduceat([traffic, traffic * clock, traffic * levels], firsts, 1)
    guess = (alpha - prior.alpha + 0.5) / (exposure @ levels + 0.5 * traffic.sum() / totals.sum())
    events = np.add.reduceat(events, firsts, 1).T
    exposure = np.add.reduceat(exposure * levels, firsts, 1).T * (shown / levelled)[:, None]
    days = np.diff(timed / shown, prepend=timed[0] / shown[0]).clip(0) / DAY

    centre = np.array(np.log(prior.alpha / prior.beta))
    spread = min(1 / prior.alpha + 1 / prior.beta, _WIDEST_PRIOR)
    observed, precisions = _linearised(rate, events, exposure, guess * (levelled / shown)[:, None])
    arm_jumps, level_jumps = _jumps(events, exposure, days)
    steps, arm_odds = _arm_hypotheses(days, arm_jumps, arms_move)
    # An arm starts to move once it has been shown.
    steps *= (exposure.cumsum(0) > exposure)[:, None]
    steps[0] = spread
    level_steps = np.minimum(_LEVEL_DRIFTS * days, 0.5) + _LEVEL_JUMPS * level_jumps
    level_steps[:, 0] = spread

    filtered = kalman.filter_arms(observed - centre, precisions, steps)
    fit = kalman.log_evidence(filtered, level_steps) + np.log(arm_odds[:, None] * _LEVEL_ODDS)
    odds = np.exp(fit - fit.max())
    of_arms, of_level = (odds > 0.003).nonzero()
    weights = odds[of_arms, of_level] / odds[of_arms, of_level].sum()
    chosen = kalman.Filtered(*(part[of_arms] for part in filtered))
    own, variances, level = kalman.solve(chosen, level_steps[of_level])
    means = centre + own + (level @ shown / shown.sum())[:, None]
    if of_arms[0] == of_level[0] == 0:
        # If nothing moves, the conjugate posterior is exact.
        means[0], variances[0] = np.log(alpha / beta), rate.natural_variance(alpha, beta)
    mean, variance = _mixed(weights[:, None], _aligned(weights, means, variances), variances)
    if arms_move and len(firsts) > 1 and (still := weights[of_arms == 0].sum()):
        level = weights @ level
        factors = np.exp((level - level @ shown / shown.sum()) * rate.dispersion(rate.from_natural(centre)))
        chances, means, variances = lone_changes(rate, events, exposure * factors[:, None], days, prior)
        weights = np.vstack([1 - still * chances.sum(0), still * chances])
        means, variances = np.vstack([mean, means]), np.vstack([variance, variances])
        mean, variance = _mixed(
            weights, means, variances, np.minimum((1 - weights[0]) / _LIKELY_CHANGE, 1) ** 3
        )
    return rate.matching(rate.from_natural(mean.clip(-25, 25)), np.minimum(variance, _WIDEST_PRIOR))


def _period_starts(ages: Floats, events: Floats) -> Ints:
    """`events` are those expected of each bucket, so that no cut follows a run of luck."""
    enough = min(int(events[::-1].cumsum().searchsorted(_NEWEST_PERIOD_EVENTS)), len(ages) - 1)
    newest = max(ages[-1 - enough], ages[-2], SHORTEST_PERIOD)
    growth = max(np.log(ages[0] / newest) / (_PERIODS - 1.001), 0.35)
    cuts = run_starts(np.log(np.maximum(ages / newest, 0.99)) // growth).nonzero()[0]
    # A stray impression makes no period of its own, but joins the next.
    before, starts = events.cumsum() - events, [0]
    for cut in cuts[1:].tolist():
        if before[cut] - before[starts[-1]] >= _FEWEST_PERIOD_EVENTS:
            starts.append(cut)
    return np.array(starts)


def _linearised(rate: Rate, events: Floats, exposure: Floats, guess: Floats) -> tuple[Floats, Floats]:
    """The normal likelihood on the natural scale that has the true one's slope and curvature near the data.

    Where events are few, "near" leans on the guessed rate, since the log of a small count is no guide."""
    rest = np.maximum(rate.beta_of(events, exposure), 0)
    guess = np.minimum(guess, 0.98 * rate.ceiling)
    alpha, beta = rate.matching(guess, np.array(0.5))
    alpha, beta = alpha + events, beta + rest
    mean, exposure = rate.mean(alpha, beta), rate.exposure_of(events, rest)
    precisions = exposure * mean * rate.dispersion(mean)
    return np.log(alpha / beta) + (events - exposure * mean) / (precisions + _TINY), np.minimum(
        precisions, _MOST_PRECISION
    )


def _jumps(events: Floats, exposure: Floats, days: Floats) -> tuple[Floats, Floats]:
    """Where an arm changed by more than chance and the hour explain, the variance of a jump before that period:
    by period and arm, and by period for the level."""
    pooled = (events[1:] + events[:-1] + _TINY) / (exposure[1:] + exposure[:-1] + _TINY)
    after, before = pooled * exposure[1:] + _TINY, pooled * exposure[:-1] + _TINY
    deviances = 2 * (xlogy(events[1:], events[1:] / after) + xlogy(events[:-1], events[:-1] / before))
    weights = after * before / (after + before)
    surprising = deviances > _SURPRISE * (1 + weights * 0.3 * np.minimum(days[1:, None], 0.25))
    arms, level = np.zeros(events.shape), np.zeros(len(days))
    if surprising.any():
        squares = np.log((events[1:] + 0.5) / (after + 0.5) * (before + 0.5) / (events[:-1] + 0.5)) ** 2
        # Whatever moved one arm may have moved the others, which get too little traffic to show it.
        arms[1:] = np.minimum(squares * surprising + _JUMP * surprising.any(1)[:, None], _WIDEST_PRIOR)
        level[1:] = (squares * surprising).max(1)
    return arms, level


def _arm_hypotheses(days: Floats, jumps: Floats, arms_move: bool) -> tuple[Floats, Floats]:
    """Periods x hypotheses x arms of the variance gained, and each hypothesis's prior odds."""
    speeds = np.append(0, _DRIFTS / (days.sum() + _TINY)) if arms_move else np.zeros(1)
    odds = np.append(1, _DRIFT_ODDS / (1 + (np.log(speeds[1:] / _USUAL_DRIFT) / 2) ** 2) ** 2)
    steps = (days[:, None] * speeds)[:, :, None].repeat(jumps.shape[1], 2)
    if arms_move and jumps.any():
        # A jump is as likely at any moment, so a short period's luck is seldom one.
        likely = min(_JUMP_ODDS_IN_ALL * days[jumps.any(1)].max() / (days.sum() + _TINY), _ARM_JUMP_ODDS)
        return np.concatenate([steps, jumps[:, None]], 1), np.append(odds, likely + _TINY)
    return steps, odds


def _aligned(weights: Floats, means: Floats, variances: Floats) -> Floats:
    """Without the shifts between hypotheses that all arms make together, which cannot change who is best."""
    say = (weights @ variances) ** -2
    shifts = means @ say / say.sum()
    return np.asarray(means - (shifts - weights @ shifts)[:, None])


def _mixed(
    weights: Floats, means: Floats, variances: Floats, belief: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """One normal for a mixture. With no `belief`, only a part of the spread above the mean counts.

    Variances are averaged geometrically: a small chance of a very wide hypothesis should not widen every draw."""
    mean, within = (weights * means).sum(0), np.exp((weights * np.log(variances)).sum(0))
    counted = belief + (1 - belief) * _LONE_CHANGE_DOUBT * (means > mean)
    return mean, within + (weights * counted * (means - mean) ** 2).sum(0)
