"""Turns the contexts of one experiment's impressions into rows of numbers."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import astuple

from stream_bandit import limits
from stream_bandit.arrays import Floats, Ints
from stream_bandit.consumer.memo import Memo
from stream_bandit.counts.terms import category_code
from stream_bandit.events.decoding import convert_each
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.store.connection import Store
from stream_bandit.store.quotas import Quota

_NO_CATEGORY = -1


class ContextReader:
    """A category past its feature's quota counts as missing."""

    def __init__(self, store: Store, stored: StoredExperiment) -> None:
        self.features = features = Features(stored.definition.features)
        numeric, categorical = features.shape
        each = limits.CATEGORIES // max(categorical, 1)
        self._quotas = [
            Quota(store, stored.generation, f"feature-{numeric + n}", each) for n in range(categorical)
        ]
        self._codes = [Memo(partial(self._find_code, index)) for index in range(categorical)]

    def read(
        self, contexts: list[dict[str, Any] | None], places: Ints
    ) -> tuple[Floats, Ints, dict[int, str]]:
        """A row for each good context, those rows' places, and the reason for each place that has none."""
        picked, places, failures = convert_each(self.features.pick, [one or {} for one in contexts], places)
        width, numeric = len(self.features.names), self.features.shape.numeric
        # Row by row, since a pass over all the structs for each feature would not stay in the CPU's cache.
        cells = list(chain.from_iterable(map(astuple, picked)))
        values = np.empty((len(picked), width))
        for index in range(width):
            column = cells[index::width]
            if index < numeric:
                values[:, index] = np.fromiter(column, np.float64, len(picked))
            else:
                codes = np.fromiter(
                    map(self._codes[index - numeric].__getitem__, column), np.int64, len(picked)
                )
                values[:, index] = np.where(codes == _NO_CATEGORY, np.nan, codes)
        reasons = {place: reason.replace(" - at `", " - at `context.") for place, reason in failures.items()}
        return values, places, reasons

    def _find_code(self, index: int, category: str | int | bool | None) -> int:
        code = _NO_CATEGORY if category is None else category_code(category)
        if category is not None and not self._quotas[index].admits(str(code)):
            return _NO_CATEGORY
        # To a dict, true is 1 and false is 0. As categories they are not.
        if category not in (0, 1):
            self._codes[index][category] = code
        return code
