"""Gives impressions the labels of their segments, a column at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_bandit.arrays import Ints, isin_sorted
from stream_bandit.consumer.memo import Memo
from stream_bandit.experiments.definition import Experiment, context_text

_SEGMENT_BITS = 32
# Producers can make up segments without end, so what is remembered starts afresh at this size.
_MOST_REMEMBERED = 200_000
# A dict tells these apart as segments do. It would take true for 1, and cannot hash a list.
_PLAIN_TYPES = {str, int, type(None)}


class Segmenter:
    """For all experiments with one `segment_by`. `find` gives the label for a label and a segment."""

    _pairs: Ints
    _labels: Ints

    def __init__(self, experiment: Experiment, find: Callable[[int, str], int]) -> None:
        self._experiment = experiment
        self._find = find
        self._forget()

    def labels(self, unsegmented: Ints, contexts: list[dict[str, Any]]) -> Ints:
        if len(self._pairs) > _MOST_REMEMBERED:
            self._forget()
        columns = []
        for field in self._experiment.segment_by:
            values = [context.get(field) for context in contexts]
            columns.append(values if set(map(type, values)) <= _PLAIN_TYPES else map(context_text, values))
        segments = np.fromiter(
            map(self._numbers.__getitem__, zip(*columns, strict=True)), np.int64, len(contexts)
        )
        pairs = unsegmented << _SEGMENT_BITS | segments
        places = self._pairs.searchsorted(pairs)
        if not len(self._pairs) or (self._pairs.take(places, mode="clip") != pairs).any():
            self._learn(np.unique(pairs[~isin_sorted(pairs, self._pairs)]))
            places = self._pairs.searchsorted(pairs)
        return self._labels[places]

    def _learn(self, pairs: Ints) -> None:
        parted = (divmod(pair, 1 << _SEGMENT_BITS) for pair in pairs.tolist())
        labels = [self._find(label, self._segments[segment]) for label, segment in parted]
        places = self._pairs.searchsorted(pairs)
        self._pairs, self._labels = (
            np.insert(self._pairs, places, pairs),
            np.insert(self._labels, places, labels),
        )

    def _number(self, values: tuple[Any, ...]) -> int:
        self._numbers[values] = len(self._segments)
        self._segments.append(
            self._experiment.segment_of(dict(zip(self._experiment.segment_by, values, strict=True)))
        )
        return self._numbers[values]

    def _forget(self) -> None:
        self._numbers = Memo(self._number)
        self._segments: list[str] = []
        self._pairs = np.empty(0, np.int64)
        self._labels = np.empty(0, np.int64)
