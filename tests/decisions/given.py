"""Experiments, posteriors and choosers for tests and benchmarks."""

import numpy as np

from stream_bandit.counts.columns import CLICKS, IMPRESSIONS, REWARD
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY

NOW = 20_000 * DAY


def stored_experiment(**fields):
    definition = parse_experiment({"name": "ads", "arms": list("abcd")} | fields)
    return StoredExperiment(definition=definition, generation="g", version="v")


def posterior_after(experiment, clicks, impressions=1000):
    """`clicks` is by arm, or by arm and segment; every window has closed."""
    cells = [Cell(*key) if isinstance(key, tuple) else Cell(key) for key in clicks]
    clicked = np.array(list(clicks.values()), float)
    columns = {IMPRESSIONS: np.full(len(cells), float(impressions)), CLICKS: clicked, REWARD: clicked}
    counts = Counts.of(cells, np.arange(len(cells)), np.full(len(cells), NOW - DAY), columns)
    return fit(experiment, counts, NOW)


def chooser_for(clicks=None, seed=0, **fields):
    stored = stored_experiment(**fields)
    posterior = posterior_after(stored.definition, clicks) if clicks else Posterior.empty()
    return Chooser(stored, posterior, DrawBudget(), np.random.default_rng(seed))
