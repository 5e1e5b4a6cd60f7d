"""Notices impressions that name an experiment's arms in another way than its definition does."""

import numpy as np

from stream_bandit.counts.columns import IMPRESSIONS
from stream_bandit.counts.retirement import STAND_INS
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.times import DAY, HOUR

_NAMED = 5


def unlisted_warning(experiment: Experiment, counts: Counts) -> str | None:
    """By the newest hour of traffic, if that is within a day of the streams' progress."""
    cell, start, shown = counts.column(IMPRESSIONS)
    newest = start.max(initial=0)
    if experiment.auto_arms or newest < counts.folded_at - DAY:
        return None
    recent = np.unique(cell[(start > newest - HOUR) & (shown > 0)]).tolist()
    return describe_unlisted(experiment, {counts.cells[index].arm for index in recent} - set(STAND_INS))


def describe_unlisted(experiment: Experiment, arms: set[str]) -> str | None:
    """`arms` are those that recent impressions name."""
    listed = experiment.arms_by_name
    if experiment.auto_arms or not (unlisted := arms - listed.keys()):
        return None
    if unlisted == arms:
        return (
            f"All recent impressions name arms that are not listed: {_some(unlisted)}. The listed ones, "
            f"{_some(set(listed))}, learn nothing from them."
        )
    # An arm that was taken off the list still has a few impressions, which is no typo.
    by_spelling = {_loosely(name): name for name in listed}
    if typos := {name for name in unlisted if _loosely(name) in by_spelling}:
        meant = {by_spelling[_loosely(name)] for name in typos}
        return f"Impressions name {_some(typos)}, where the experiment lists {_some(meant)}. Names must match exactly."
    return None


def _loosely(name: str) -> str:
    return name.strip().casefold().removesuffix(".0")


def _some(names: set[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:_NAMED])) + " and more" * (len(names) > _NAMED)
