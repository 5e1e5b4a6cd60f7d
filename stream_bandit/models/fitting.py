"""From counts to a posterior."""

import numpy as np

from stream_bandit.counts.columns import IMPRESSIONS
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.models.rewards import REWARDS


def fit(experiment: Experiment, counts: Counts, now: int, previous: Posterior | None = None) -> Posterior:
    """`now` is the streams' progress. `previous` is returned as it is while the experiment is frozen."""
    if experiment.frozen and previous is not None:
        return previous
    fitted = _add(experiment, Posterior.empty(), counts)
    return Posterior(fitted.layout, fitted.parameters, fitted.size_columns, now)


def advance(experiment: Experiment, posterior: Posterior, delta: Counts) -> Posterior:
    """A plain conjugate step, which keeps a posterior fresh between fits."""
    return posterior if experiment.frozen else _add(experiment, posterior, delta)


def _add(experiment: Experiment, posterior: Posterior, delta: Counts) -> Posterior:
    reward = REWARDS[experiment.reward]
    columns = reward.size_columns(experiment)
    sums = np.array([delta.total(column) for column in (reward.events, IMPRESSIONS, *columns)]).T
    sums[:, 1] = reward.rate.beta_of(sums[:, 0], sums[:, 1])
    pairs = [(WHOLE, cell.arm) for cell in delta.cells]
    if segmented := [index for index, cell in enumerate(delta.cells) if cell.segment]:
        pairs += [(cell.segment, cell.arm) for cell in delta.cells if cell.segment]
        sums = np.concatenate([sums, sums[segmented]])
    layout, parameters = posterior.layout, posterior.parameters_for(experiment).copy()
    if added := [pair for pair in dict.fromkeys(pairs) if pair not in layout.rows]:
        layout = layout.extended(added)
        parameters = np.vstack([parameters[:-1], posterior.parameters_of(experiment, added), parameters[-1]])
    np.add.at(parameters, [layout.rows[pair] for pair in pairs], sums)
    borrowing = posterior.levels, posterior.segment_variance
    return Posterior(layout, parameters, columns, posterior.fitted_at, *borrowing)
