"""From counts to a posterior."""

from dataclasses import replace

import numpy as np

from stream_bandit.arrays import Floats, ratio
from stream_bandit.counts.columns import IMPRESSIONS, PREDICTED, PREDICTIONS
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.contextual.buckets import WeighedBuckets
from stream_bandit.models.contextual.fitting import fit_weights
from stream_bandit.models.factors import Factors
from stream_bandit.models.learning import learn
from stream_bandit.models.observations import has_impressions, teaching, weighed
from stream_bandit.models.places import pooled_levels
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.rewards import REWARDS

# The most that an arm's mean reward may be multiplied by in one step between fits.
_LARGEST_RISE = 1.05


def fit(experiment: Experiment, counts: Counts, now: int, previous: Posterior | None = None) -> Posterior:
    """`now` is the streams' progress. A frozen experiment keeps its `previous` posterior."""
    if experiment.frozen and previous is not None:
        return previous
    counts = teaching(experiment, counts)
    kept = weighed(experiment, counts, now)
    if not has_impressions(kept):
        return replace(Posterior.empty(), fitted_at=now)
    if experiment.policy != "thompson":
        return replace(_conjugate_update(experiment, Posterior.empty(), kept), fitted_at=now)
    posterior, exposure = learn(experiment, kept, now)
    if experiment.is_contextual and counts.contexts:
        history = WeighedBuckets(experiment, counts, exposure, now)
        return replace(posterior, weights=fit_weights(experiment, history, posterior, kept.pairs))
    return posterior


def advance(experiment: Experiment, posterior: Posterior, delta: Counts) -> Posterior:
    """A plain conjugate step, which keeps a posterior fresh between fits.

    It equals `fit` for the textbook policies, unless they have a half-life. For `thompson` it fits none of
    the corrections afresh, and learns from the top position only."""
    if experiment.frozen:
        return posterior
    delta = teaching(experiment, delta)
    if experiment.excluded:
        delta = weighed(experiment, delta, posterior.fitted_at)
    return _conjugate_update(experiment, posterior, delta)


def _conjugate_update(experiment: Experiment, posterior: Posterior, delta: Counts) -> Posterior:
    """The conjugate update: each row's alpha gains its events, its beta the rest of its exposure, and its size columns
    their sums."""
    reward, cells, corrected = REWARDS[experiment.reward], delta.cells, experiment.policy == "thompson"
    if not cells:
        return posterior
    columns = reward.size_columns(experiment.outcomes)
    # Cells x parameters.
    sums = np.array([delta.total(column) for column in (reward.events, IMPRESSIONS, *columns)]).T
    sums[:, 1] *= _request_levels(posterior.factors, delta)
    sums[:, 1] = reward.rate.beta_of(sums[:, 0], sums[:, 1])
    if corrected and (lower := [index for index, cell in enumerate(cells) if cell.position]):
        sums[lower] = 0
    # Each cell adds to its arm's row for the whole experiment, and to that for its segment.
    pairs = [(WHOLE, cell.arm) for cell in cells]
    if segmented := [index for index, cell in enumerate(cells) if cell.segment]:
        pairs += [(cell.segment, cell.arm) for cell in cells if cell.segment]
        sums = np.concatenate([sums, sums[segmented]])

    layout, before = posterior.layout, posterior.parameters_for(experiment)
    if added := [pair for pair in dict.fromkeys(pairs) if pair not in layout.rows]:
        layout = layout.extended(added)
        before = np.vstack([before[:-1], posterior.parameters_of(experiment, added), before[-1]])
    parameters = before.copy()
    np.add.at(parameters, [layout.rows[pair] for pair in pairs], sums)
    # A click takes back its impression's failure, which a fit may have discounted already.
    parameters[:, 1] = np.maximum(parameters[:, 1], np.minimum(before[:, 1], before[-1, 1]))
    if corrected and reward.repeats == "add":
        # One outsized reward must not take the traffic even for a moment, so a large rise waits for the next fit.
        now, then = (
            reward.rate.mean(*rows[:, :2].T) * reward.mean_size({}, rows[:, 2:])
            for rows in (parameters, before)
        )
        parameters = np.where((now > _LARGEST_RISE * then)[:, None], before, parameters)
    return replace(posterior, layout=layout, parameters=parameters, size_columns=columns)


def _request_levels(factors: Factors, delta: Counts) -> Floats:
    """By cell, the mean factor of its impressions' placement and predictions, and of a pooled one's positions."""
    levels = np.array([factors.placements.get(cell.placement, 1.0) for cell in delta.cells])
    levels *= pooled_levels(factors, delta)
    if factors.standard_prediction:
        typical, own = (ratio(delta.total(PREDICTIONS[end]), delta.total(PREDICTED)) for end in (0, -1))
        predicted = typical ** (1 - factors.trust) * own**factors.trust
        levels *= np.where(own > 0, predicted / factors.standard_prediction, 1)
    return levels
