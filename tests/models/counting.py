"""Counts with exactly the clicks that a test states."""

import numpy as np

from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions.draw_table import shares
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.fitting import fit
from stream_bandit.rewards import REWARDS
from stream_bandit.times import DAY, HOUR

NOW = 20_000 * DAY + 12 * HOUR


def experiment(arms="ab", **fields):
    return Experiment.model_validate({"name": "e", "arms": list(arms), **fields})


def seen(arm, impressions, clicks, age=HOUR, delay=0, reward="click", amounts=None, outcome=None, **cell):
    """`amounts` are the whole rewards of the clicked impressions; by default each is 1."""
    cells, time, unknown = [Cell(arm, **cell)], np.array([NOW - age]), np.array([np.nan])
    amounts, numbers = np.unique(amounts, return_counts=True) if amounts else ([1], np.array([clicks]))
    amounts = np.array(amounts, float)
    shown = {name: value * impressions for name, value in columns.of_impressions(time, unknown).items()}
    clicked = columns.of_clicked(np.full(len(amounts), delay), amounts, amounts * unknown)
    clicked |= REWARDS[reward].statistics(amounts)
    if outcome:
        clicked[columns.outcome_column(outcome)] = np.ones(len(amounts))
    sums = {name: np.array([value @ numbers]) for name, value in clicked.items()}
    return Counts.of(cells, np.array([0]), time, shown | sums)


def summed(*parts, edges=()):
    counts = Counts()
    for part in parts:
        counts.add(part)
    counts.fold(NOW, edges)
    return counts


def fitted(definition, *parts):
    return fit(definition, summed(*parts), NOW)


def means(definition, posterior, segment=""):
    return posterior.estimates(definition, list(definition.arms_by_name), segment).mean


def traffic(definition, posterior, segment=""):
    return shares(
        definition, posterior, list(definition.arms_by_name), segment, np.random.default_rng(0), NOW
    )
