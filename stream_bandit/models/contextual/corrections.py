"""Corrects arms' levels for the requests that they happened to be shown in, where no feature told those apart.

A decision's gap to its rival is what the context and the predictions make of the two arms. What is left of their
contests compares the arms for the typical visitor, as `models.rivals` does for an experiment without features.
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
from stream_bandit.models.rivals import fit_contests, since_changes

# Besides "the regression is right": the share of its differences between arms that is real, the variance of the log
# level that it leaves unexplained, and the prior odds.
_BIASES = [(0.9, 0.01, 0.1), (0.5, 0.06, 0.05), (0.0, 0.1, 0.05), (0.0, 0.5, 0.02)]
# A reward is not odd unless it is this many times the usual size.
_LARGEST = 4.0


class Typical(NamedTuple):
    """By arm, and last for any other: the regression's reward for the typical visitor, its variance, and the
    impressions behind it. `unit` is the usual size of a reward."""

    mean: Floats
    variance: Floats
    impressions: Floats
    unit: float


def unexplained(
    experiment: Experiment, plain: Posterior, arms: Sequence[str], pairs: Pairs, typical: Typical
) -> tuple[Floats, Floats]:
    """The log of the factor by which `typical` errs on each arm, and the variance that doubt about it adds."""
    pairs, shown, rival = pairs.among(nodes_of((WHOLE, arm) for arm in arms))
    zeros, level = (
        np.zeros(len(arms) + 1),
        ratio(typical.mean @ typical.impressions, typical.impressions.sum()),
    )
    if not (pairs.sums[:, EVENTS].sum() > 0 and level > 0):
        return zeros, zeros

    # 1. The contests, in rewards. Where worth includes bids, an event stands for its arm's mean size instead.
    rewards, squares = pairs.sums[:, WORTH], pairs.sums[:, WORTH_SQUARED]
    if plain.factors.bids:
        sizes = plain.belief(experiment, [*arms, ""], WHOLE).mean_size()[shown]
        rewards, squares = pairs.sums[:, EVENTS] * sizes, pairs.sums[:, EVENTS_SQUARED] * sizes**2
    # The two weights of a pair add up to 1, so on average a click weighs a half.
    wins = 2 * _tamed(pairs.sums[:, CLICKS], rewards, squares, typical.unit) / typical.unit
    gaps, meetings = wins * ratio(pairs.sums[:, GAP], pairs.sums[:, EVENTS]), Meetings.of(shown, rival)
    weights = np.ones(len(wins))
    if experiment.half_life is None:
        weights = since_changes(meetings, wins, gaps, shown, rival, pairs.end, len(zeros))
    contests = meetings.contests(wins * weights, gaps * weights)

    # 2. The regression's levels are the prior, believed as far as each hypothesis says.
    mean = np.maximum(typical.mean, 0.05 * level)
    now, variance = np.log(mean / level), typical.variance / mean**2 + 1e-9
    fits = [fit_contests(contests, real * now, real**2 * variance + more) for real, more, _ in _BIASES]
    unbiased = fit_contests(contests, now, variance).log_evidence
    chances = softmax(
        [unbiased, *(fit.log_evidence + np.log(bias[2]) for fit, bias in zip(fits, _BIASES, strict=True))]
    )

    # 3. Each fit is shifted so that all arms together still expect the reward that they had.
    means, variances = [now], [variance]
    for fit in fits:
        shifted = fit.mean + np.log(
            typical.impressions @ np.exp(now) / (typical.impressions @ np.exp(fit.mean))
        )
        means.append(np.append(shifted[:-1], shifted[:-1].mean()))
        variances.append(np.maximum(np.append(fit.variance[:-1], 0), variance))
    corrected = chances @ means
    spread = np.exp(chances @ np.log(variances)) + chances @ (means - corrected) ** 2
    return corrected - now, np.maximum(spread - variance, 0)


def _tamed(clicks: Floats, rewards: Floats, squares: Floats, unit: float) -> Floats:
    """The entry that holds a lone, outsized reward gets the others' mean instead."""
    odd = lone_outlier(clicks, rewards, squares)
    if odd is None or odd.size < _LARGEST * unit:
        return rewards
    others = np.arange(len(rewards)) != odd.entry
    return np.where(others, rewards, clicks * rewards[others].sum() / clicks[others].sum())
