"""Takes periods out of learning, and puts them back. The counts themselves are never changed."""

import numpy as np

from stream_bandit.counts import buckets
from stream_bandit.experiments.changes import with_fields
from stream_bandit.experiments.definition import Experiment
from stream_bandit.times import format_time


def rounded(experiment: Experiment, start: int, end: int, now: int) -> tuple[int, int]:
    """The period widened to whole buckets, since one that has been folded cannot be split again."""
    moments = np.array([start, end - 1])
    widths = (buckets.wide_widths if experiment.is_contextual else buckets.widths)(moments, now)
    first, last = (moments - moments % widths).tolist()
    # Buckets have never grown across the edges of periods that are excluded already.
    edges = [edge for period in experiment.excluded for edge in (period.start, period.end)]
    return (
        max([first, *(edge for edge in edges if edge <= start)]),
        min([last + int(widths[1]), *(edge for edge in edges if edge >= end)]),
    )


def excluding(experiment: Experiment, start: int, end: int) -> Experiment:
    return _with_periods(experiment, [*_outside(experiment, start, end), (start, end)])


def restoring(experiment: Experiment, start: int, end: int) -> Experiment:
    return _with_periods(experiment, _outside(experiment, start, end))


def _outside(experiment: Experiment, start: int, end: int) -> list[tuple[int, int]]:
    before = [
        (period.start, min(period.end, start)) for period in experiment.excluded if period.start < start
    ]
    after = [(max(period.start, end), period.end) for period in experiment.excluded if period.end > end]
    return before + after


def _with_periods(experiment: Experiment, periods: list[tuple[int, int]]) -> Experiment:
    excluded = [{"start": format_time(start), "end": format_time(end)} for start, end in sorted(periods)]
    return with_fields(experiment, excluded=excluded)
