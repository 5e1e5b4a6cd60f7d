"""Counts built from plain rows, as the join would build them."""

import numpy as np

from stream_bandit.analysis.report import build_report
from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.models.fitting import fit
from stream_bandit.times import DAY, HOUR

MIDNIGHT = 20_000 * DAY


def shown(arm, impressions, clicks, propensity=np.nan, time=MIDNIGHT, delay=0, reward=1.0, **cell):
    """Counts of impressions that are all alike."""
    times, propensities = np.full(1, time), np.full(1, propensity)
    sums = {name: one * impressions for name, one in columns.of_impressions(times, propensities).items()}
    one_click = columns.of_clicked(np.full(1, delay), np.full(1, reward), propensities)
    sums |= {name: one * clicks for name, one in one_click.items()}
    return Counts.of([Cell(arm, **cell)], np.zeros(1, np.int64), times, sums)


def added(parts, now=MIDNIGHT + 2 * HOUR):
    counts = Counts()
    for part in parts:
        counts.add(part)
    counts.fold(now)
    return counts


def stored(archived=False, **definition):
    experiment = Experiment.model_validate({"name": "banner", "arms": ["a", "b"], **definition})
    return StoredExperiment(definition=experiment, generation="g", version="v", archived=archived)


def report_of(parts, now=MIDNIGHT + 2 * HOUR, **definition):
    experiment, counts = stored(**definition), added(parts, now)
    return build_report(experiment, counts, fit(experiment.definition, counts, now), now)
