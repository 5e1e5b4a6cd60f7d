"""Turns the contexts of one experiment's impressions into rows of numbers."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import astuple

from stream_bandit import limits
from stream_bandit.arrays import Floats, Ints
from stream_bandit.consumer.admission import EXEMPT, Admission
from stream_bandit.consumer.memo import Memo
from stream_bandit.counts.terms import category_code
from stream_bandit.events.features import Features
from stream_bandit.events.values import convert_each
from stream_bandit.experiments.definition import StoredExperiment, context_text
from stream_bandit.store.crowding import Quota

_CODE_BITS = 32


class ContextReader:
    """A category without a place counts as missing. A reader lasts as long as the admission's numbers do."""

    def __init__(self, admission: Admission, stored: StoredExperiment, names: dict[int, str]) -> None:
        """`names` gains the category that each code stands for."""
        self._names = names
        self.features = features = Features(stored.definition.features)
        self._admission = admission
        numeric, categorical = features.shape
        each = limits.CATEGORIES // max(categorical, 1)
        self._quotas = [
            Quota(stored.definition.name, stored.generation, f"categories of `{name}`", each)
            for name in features.names[numeric:]
        ]
        self._categories = [Memo(partial(self._find_category, index)) for index in range(categorical)]

    def read(
        self, contexts: list[dict[str, Any] | None], places: Ints, times: Ints
    ) -> tuple[Floats, Ints, dict[int, str]]:
        """A row for each good context, those rows' places, and the reason for each place that has none.

        `times` is indexed by place."""
        picked, places, failures = convert_each(self.features.pick, [one or {} for one in contexts], places)
        width, numeric = len(self.features.names), self.features.shape.numeric
        # Row by row, since a pass over all the structs for each feature would not stay in the CPU's cache.
        cells = list(chain.from_iterable(map(astuple, picked)))
        values = np.empty((len(picked), width))
        for index in range(numeric):
            values[:, index] = np.fromiter(cells[index::width], np.float64, len(picked))
        if picked and self._categories:
            columns = (
                map(known.__getitem__, cells[index::width])
                for index, known in enumerate(self._categories, numeric)
            )
            found = np.concatenate([np.fromiter(column, np.int64, len(picked)) for column in columns])
            numbers = found >> _CODE_BITS
            admitted = self._admission.admit(numbers, np.tile(times[places], len(self._categories)))
            codes = np.where(admitted & (numbers != EXEMPT), found & (1 << _CODE_BITS) - 1, np.nan)
            values[:, numeric:] = codes.reshape(-1, len(picked)).T
        reasons = {place: reason.replace(" - at `", " - at `context.") for place, reason in failures.items()}
        return values, places, reasons

    def _find_category(self, index: int, category: str | int | bool | None) -> int:
        """Its number in the admission, and in the low bits its code."""
        found = EXEMPT << _CODE_BITS
        if category is not None:
            code = category_code(category)
            self._names[code] = context_text(category)
            found = self._admission.number(self._quotas[index], code) << _CODE_BITS | code
        # To a dict, true is 1 and false is 0. As categories they are not.
        if category not in (0, 1):
            self._categories[index][category] = found
        return found
