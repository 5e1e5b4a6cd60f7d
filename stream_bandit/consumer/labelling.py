"""Gives each event its label, from the experiments as they are defined now."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Ints
from stream_bandit.consumer.context_reader import ContextReader
from stream_bandit.consumer.memo import Memo
from stream_bandit.consumer.segmenter import Segmenter
from stream_bandit.counts.table import Cell
from stream_bandit.events.shapes import Click, Impression
from stream_bandit.experiments.definition import DEFAULT_WINDOW, StoredExperiment
from stream_bandit.join.labels import Kind, Label
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.quotas import Quota

OTHER_SEGMENT = "(other)"
IGNORED, DEAD_LETTER = 0, 1
_UNLISTED_OUTCOMES = 1_000

_Owner = TypeVar("_Owner")


class _Quotas(NamedTuple):
    arms: Quota
    segments: Quota
    placements: Quota


class Labeller:
    """A label is its index in `encoded`, which only grows. Methods raise Unavailable if Redis is."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.encoded: list[bytes] = []
        self.longest_window = DEFAULT_WINDOW
        self._settings = settings
        self._store = store
        self._experiments = watch_experiments(store)
        self._numbers: dict[bytes, int] = {}
        self._quotas: dict[str, _Quotas] = {}
        self._readers: dict[str, ContextReader] = {}
        self._reader_of_label: dict[int, ContextReader] = {}
        self._listed_outcomes: set[str] = set()
        self._unsegmented: dict[int, Label] = {}
        self._segmenters: dict[tuple[str, ...], Segmenter] = {}
        self._segmenter_of_label: dict[int, Segmenter] = {}
        self._impressions = Memo(self._find_impression)
        self._clicks = Memo(self._find_click)
        for kind in (Kind.IGNORED, Kind.DEAD_LETTER):
            self._number(Label(kind))

    def refresh(self) -> None:
        """Call this after messages are fetched, so that no experiment defined before them is called unknown."""
        if self._experiments.refresh():
            definitions = [stored.definition for stored in self._experiments.current.values()]
            live = [stored.definition for stored in self._experiments.current.values() if not stored.archived]
            self.longest_window = max((one.window for one in live or definitions), default=DEFAULT_WINDOW)
            self._listed_outcomes = {outcome for one in definitions for outcome in one.outcomes}
            self._impressions.clear()
            self._clicks.clear()

    def of_impressions(self, events: list[Impression]) -> Ints:
        known = self._impressions
        found = [known[e.experiment, e.arm, e.position, e.holdout, e.eligible_digest] for e in events]
        labels = np.fromiter(found, np.int64, len(found))
        for segmenter, indexes in _grouped(labels, self._segmenter_of_label):
            contexts = [events[index].context or {} for index in indexes.tolist()]
            labels[indexes] = segmenter.labels(labels[indexes], contexts)
        return labels

    def of_clicks(self, events: list[Click]) -> Ints:
        known = self._clicks
        return np.fromiter([known[event.outcome] for event in events], np.int64, len(events))

    def context_readers(self, labels: Ints) -> list[tuple[ContextReader, Ints]]:
        """The reader of each contextual experiment among these labels, and the indexes of its labels."""
        return _grouped(labels, self._reader_of_label)

    def why_refused(self, event: Impression) -> str:
        if str(event.experiment) not in self._experiments.current:
            return f"unknown experiment {str(event.experiment)!r}"
        return f"experiment {str(event.experiment)!r} has more than {limits.UNLISTED_ARMS} arms that it does not list"

    def _find_impression(self, key: tuple[str | int, str | int, int | None, bool | None, str | None]) -> int:
        name, arm, position, holdout, placement = key
        stored = self._experiments.current.get(str(name))
        if stored is None:
            return IGNORED if self._settings.unknown_experiments == "ignore" else DEAD_LETTER
        experiment, quotas = stored.definition, self._quotas_of(stored.generation)
        if placement and not quotas.placements.admits(placement):
            return self._impressions[name, arm, position, holdout, None]
        if str(arm) not in experiment.arms_by_name and not quotas.arms.admits(str(arm)):
            return DEAD_LETTER
        reader = self._reader_of(stored) if experiment.is_contextual else None
        label = Label(
            Kind.IMPRESSION,
            lifetime=experiment.window + self._settings.grace,
            generation=stored.generation,
            cell=Cell(str(arm), "", placement or "", position or 0, bool(holdout)),
            window=experiment.window,
            reward=experiment.reward,
            outcomes=experiment.outcomes,
            features=reader.features.shape if reader else None,
            is_sampled=experiment.model == "mixture",
        )
        number = self._impressions[key] = self._number(label)
        if reader:
            self._reader_of_label[number] = reader
        if experiment.segment_by:
            self._unsegmented[number] = label
            segmenter = Segmenter(experiment, self._find_segment)
            self._segmenter_of_label[number] = self._segmenters.setdefault(experiment.segment_by, segmenter)
        return number

    def _find_segment(self, unsegmented: int, segment: str) -> int:
        label = self._unsegmented[unsegmented]
        assert label.cell is not None
        is_admitted = self._quotas_of(label.generation).segments.admits(segment)
        cell = msgspec.structs.replace(label.cell, segment=segment if is_admitted else OTHER_SEGMENT)
        return self._number(msgspec.structs.replace(label, cell=cell))

    def _find_click(self, outcome: str | int | None) -> int:
        """A click names no experiment, so it waits for its impression as long as any experiment would."""
        name = "" if outcome is None else str(outcome)
        if name and name not in self._listed_outcomes and len(self._clicks) >= _UNLISTED_OUTCOMES:
            return self._clicks[None]
        label = Label(Kind.CLICK, self.longest_window + self._settings.grace, name)
        number = self._clicks[outcome] = self._number(label)
        return number

    def _number(self, label: Label) -> int:
        blob = label.encode()
        if blob not in self._numbers:
            self._numbers[blob] = len(self.encoded)
            self.encoded.append(blob)
        return self._numbers[blob]

    def _reader_of(self, stored: StoredExperiment) -> ContextReader:
        if stored.generation not in self._readers:
            self._readers[stored.generation] = ContextReader(self._store, stored)
        return self._readers[stored.generation]

    def _quotas_of(self, generation: str) -> _Quotas:
        if generation not in self._quotas:
            caps = limits.UNLISTED_ARMS, limits.SEGMENTS, limits.PLACEMENTS
            named = zip(_Quotas._fields, caps, strict=True)
            self._quotas[generation] = _Quotas(*(Quota(self._store, generation, *quota) for quota in named))
        return self._quotas[generation]


def _grouped(labels: Ints, owners: Mapping[int, _Owner]) -> list[tuple[_Owner, Ints]]:
    """For each owner of some of these labels, the indexes of those."""
    if not owners:
        return []
    used = np.bincount(labels).nonzero()[0]
    numbers: dict[_Owner | None, int] = {}
    number_of_label = np.empty(used[-1] + 1, np.int64)
    number_of_label[used] = [numbers.setdefault(owners.get(label), len(numbers)) for label in used.tolist()]
    number = number_of_label[labels]
    groups = np.split(number.argsort(kind="stable"), np.bincount(number).cumsum()[:-1])
    return [(owner, indexes) for owner, indexes in zip(numbers, groups, strict=True) if owner is not None]
