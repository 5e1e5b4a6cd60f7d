"""Corrects arms' levels for the requests that they happened to be shown in, where no feature told those apart.

A decision's gap to its rival is what the context and the predictions make of the two arms. What is left of their
contests compares the arms for the typical visitor. The Bradley-Terry model and its hypotheses are as in
`models.rivals`, with the regression's log rewards for that visitor in place of the pooled log rates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from stream_bandit.arrays import Floats, ratio
from stream_bandit.counts.outliers import lone_outlier
from stream_bandit.counts.pairs import (
    CLICKS,
    EVENTS,
    EVENTS_SQUARED,
    GAP,
    WORTH,
    WORTH_SQUARED,
    Meetings,
    Pairs,
    nodes_of,
)
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.models.rivals import average_hypotheses, change_discounts, fit_contests

# Besides "the regression is right": the share of its differences between arms that is real, the variance of the log
# level that it leaves unexplained, and the prior odds.
_BIASES = [(0.9, 0.01, 0.1), (0.5, 0.06, 0.05), (0.0, 0.1, 0.05), (0.0, 0.5, 0.02)]
# A reward is not odd unless it is this many times the usual size.
_LARGEST = 4.0


class TypicalRewards(NamedTuple):
    """What the regression expects of the typical visitor. Arrays are by arm, and last for any other."""

    mean: Floats
    variance: Floats
    impressions: Floats  # those behind the estimate
    reward_size: float  # the usual size of one reward


def level_corrections(
    experiment: Experiment, plain: Posterior, arms: Sequence[str], pairs: Pairs, typical: TypicalRewards
) -> tuple[Floats, Floats]:
    """By arm, and last for any other: the log of the factor that corrects `typical.mean`, and the variance that this
    adds on the log scale. `plain` is the posterior without features."""
    pairs, shown, rival = pairs.among(nodes_of((WHOLE, arm) for arm in arms))
    zeros = np.zeros(len(arms) + 1)
    mean_reward = ratio(typical.mean @ typical.impressions, typical.impressions.sum())
    if not (pairs.sums[:, EVENTS].sum() > 0 and mean_reward > 0):
        return zeros, zeros

    # 1. The contests, in rewards. Where worth includes bids, an event stands for its arm's mean size instead.
    rewards, squares = pairs.sums[:, WORTH], pairs.sums[:, WORTH_SQUARED]
    if plain.factors.bids:
        sizes = plain.belief(experiment, [*arms, ""], WHOLE).mean_size()[shown]
        rewards, squares = pairs.sums[:, EVENTS] * sizes, pairs.sums[:, EVENTS_SQUARED] * sizes**2
    rewards = _without_outlier(pairs.sums[:, CLICKS], rewards, squares, typical.reward_size)
    # The two weights of a pair add up to 1, so doubling them makes wins vary about as counts do.
    wins = 2 * rewards / typical.reward_size
    gaps, meetings = wins * ratio(pairs.sums[:, GAP], pairs.sums[:, EVENTS]), Meetings.of(shown, rival)
    if experiment.half_life is None:
        weights = change_discounts(meetings, wins, gaps, shown, rival, pairs.end, len(zeros))
        wins, gaps = wins * weights, gaps * weights
    contests = meetings.contests(wins, gaps)

    # 2. The hypotheses: strengths ~ Normal(real x logs, real² x variance + unexplained).
    mean = np.maximum(typical.mean, 0.05 * mean_reward)
    logs, variance = np.log(mean / mean_reward), typical.variance / mean**2 + 1e-9
    fits = [
        fit_contests(contests, real * logs, real**2 * variance + unexplained)
        for real, unexplained, _ in _BIASES
    ]
    biased = (fit.log_evidence + np.log(odds) for fit, (_, _, odds) in zip(fits, _BIASES, strict=True))
    chances = softmax([fit_contests(contests, logs, variance).log_evidence, *biased])

    # 3. Their average. Each is first shifted so that all arms together expect the reward that they did before.
    means, variances, expected = [logs], [variance], typical.impressions @ np.exp(logs)
    for fit in fits:
        shifted = fit.mean + np.log(expected / (typical.impressions @ np.exp(fit.mean)))
        means.append(np.append(shifted[:-1], shifted[:-1].mean()))
        variances.append(np.maximum(np.append(fit.variance[:-1], 0), variance))
    corrected, spread = average_hypotheses(chances, np.array(means), np.array(variances))
    return corrected - logs, np.maximum(spread - variance, 0)


def _without_outlier(clicks: Floats, rewards: Floats, squares: Floats, reward_size: float) -> Floats:
    """`rewards`, but the entry that holds a lone, outsized one gets the others' mean for each of its clicks."""
    odd = lone_outlier(clicks, rewards, squares)
    if odd is None or odd.size < _LARGEST * reward_size:
        return rewards
    others = np.arange(len(rewards)) != odd.entry
    return np.where(others, rewards, clicks * rewards[others].sum() / clicks[others].sum())
