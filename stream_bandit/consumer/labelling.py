"""Gives each event its label, from the experiments as they are defined now."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats, Ints
from stream_bandit.consumer.context_reader import ContextReader
from stream_bandit.consumer.memo import Memo, RowMemo
from stream_bandit.counts.table import OTHER, Cell
from stream_bandit.events.digest import DECIDED, HAS_VALUES, KEPT, Requests
from stream_bandit.events.shapes import Click, Impression
from stream_bandit.experiments.definition import DEFAULT_WINDOW, Experiment, StoredExperiment, context_text
from stream_bandit.join.labels import Kind, Label, cell_of
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.quotas import Quota

IGNORED, DEAD_LETTER = 0, 1
_UNLISTED_OUTCOMES = 1_000
# No experiment has it, so its events are tallied, and its counts are swept away.
_ENDED_GENERATION = "ended"
# Beside the digest's flags: the impression arrived before its experiment was reset.
_RESET = 2 * DECIDED
# A dict tells these apart as segments do. It would take true for 1, and cannot hash a list.
_PLAIN_TYPES = {str, int, type(None)}

_Owner = TypeVar("_Owner")


class _Quotas(NamedTuple):
    arms: Quota
    segments: Quota
    placements: Quota


class Labeller:
    """A label is its index in `encoded`, which only grows. Methods raise Unavailable if Redis is."""

    def __init__(self, settings: Settings, store: Store, resets: Mapping[str, int]) -> None:
        self.encoded: list[bytes] = []
        self.longest_window = DEFAULT_WINDOW
        self._settings = settings
        self._store = store
        self._resets = resets
        self._experiments = watch_experiments(store)
        self._numbers: dict[bytes, int] = {}
        self._listed_values = np.zeros(0)
        self._quotas: dict[str, _Quotas] = {}
        self._readers: dict[str, ContextReader] = {}
        self._by_reader = _Groups[ContextReader]()
        self._listed_outcomes: set[str] = set()
        self._unsegmented: dict[int, tuple[Experiment, Label]] = {}
        self._by_segment_fields = _Groups[tuple[str, ...]]()
        self._segments: dict[tuple[str, ...], RowMemo] = {}
        self._impressions = RowMemo(self._find_impression, 8)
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
            self._segments = {}
            self._clicks.clear()

    def of_impressions(self, events: list[Impression], requests: Requests, arrivals: Ints) -> Ints:
        columns: list[list[Any] | Ints] = [
            [event.experiment for event in events],
            [event.arm for event in events],
            [event.position for event in events],
            [event.holdout for event in events],
            [event.placement for event in events],
            requests.list_names,
            [event.repeat for event in events],
            requests.flags
            | requests.has_value * HAS_VALUES
            | self._precede_a_reset(events, arrivals) * _RESET,
        ]
        labels = self._impressions.look_up(columns)
        for fields, indexes in self._by_segment_fields.split(labels):
            contexts = [events[index].context or {} for index in indexes.tolist()]
            values = map(partial(_segment_values, contexts), fields)
            labels[indexes] = self._segments[fields].look_up([labels[indexes], *values])
        return labels

    def of_clicks(self, events: list[Click]) -> Ints:
        known = self._clicks
        return np.fromiter([known[event.outcome] for event in events], np.int64, len(events))

    def listed_values(self, labels: Ints) -> Floats:
        """The `value` of each one's arm: 0 if only other arms have one, and NaN if none has."""
        return self._listed_values[labels]

    def context_readers(self, labels: Ints) -> list[tuple[ContextReader, Ints]]:
        """The reader of each contextual experiment among these labels, and the indexes of its labels."""
        return self._by_reader.split(labels)

    def why_refused(self, event: Impression) -> str:
        if str(event.experiment) not in self._experiments.current:
            return f"unknown experiment {str(event.experiment)!r}"
        return f"experiment {str(event.experiment)!r} has more than {limits.UNLISTED_ARMS} arms that it does not list"

    def _precede_a_reset(self, events: list[Impression], arrivals: Ints) -> Ints:
        if arrivals.min() >= max(self._resets.values(), default=0):
            return np.zeros(len(events), np.int64)
        return (arrivals < [self._resets.get(str(event.experiment), 0) for event in events]).astype(np.int64)

    def _find_impression(
        self,
        name: str | int,
        arm: str | int,
        position: int | None,
        holdout: bool | None,
        named_placement: str | int | None,
        list_name: str | None,
        repeat: bool | None,
        flags: int,
    ) -> int:
        stored = self._experiments.current.get(str(name))
        if stored is None:
            return IGNORED if self._settings.unknown_experiments == "ignore" else DEAD_LETTER
        experiment, quotas = stored.definition, self._quotas_of(stored.generation)
        lifetime = experiment.window + self._settings.grace
        if flags & _RESET:
            return self._number(
                Label(Kind.IMPRESSION, lifetime, "", _ENDED_GENERATION, Cell(""), experiment.window)
            )
        placement = context_text(named_placement) or list_name or ""
        if placement and not quotas.placements.admits(placement):
            placement = OTHER
        if str(arm) not in experiment.arms_by_name and not quotas.arms.admits(str(arm)):
            return DEAD_LETTER
        reader = self._reader_of(stored) if experiment.is_contextual else None
        label = Label(
            Kind.IMPRESSION,
            lifetime=lifetime,
            generation=stored.generation,
            cell=cell_of(
                experiment, str(arm), placement, position or 0, bool(holdout), flags | KEPT * bool(repeat)
            ),
            window=experiment.window,
            reward=experiment.reward,
            outcomes=experiment.outcomes,
            features=reader.features.shape if reader else None,
            is_sampled=experiment.model == "mixture",
        )
        number = self._number(label)
        self._listed_values[number] = experiment.values.get(str(arm), 0.0 if experiment.values else np.nan)
        if reader:
            self._by_reader.add(number, reader)
        if fields := experiment.segment_by:
            self._unsegmented[number] = experiment, label
            self._by_segment_fields.add(number, fields)
            if fields not in self._segments:
                self._segments[fields] = RowMemo(self._find_segment, 1 + len(fields))
        return number

    def _find_segment(self, unsegmented: int, *values: object) -> int:
        experiment, label = self._unsegmented[unsegmented]
        segment = experiment.segment_of(dict(zip(experiment.segment_by, values, strict=True)))
        assert label.cell is not None
        is_admitted = self._quotas_of(label.generation).segments.admits(segment)
        cell = msgspec.structs.replace(label.cell, segment=segment if is_admitted else OTHER)
        number = self._number(msgspec.structs.replace(label, cell=cell))
        self._listed_values[number] = self._listed_values[unsegmented]
        return number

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
            if len(self.encoded) > len(self._listed_values):
                self._listed_values = np.pad(
                    self._listed_values, (0, len(self.encoded)), constant_values=np.nan
                )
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


class _Groups(Generic[_Owner]):
    """Some labels, each with an owner that reads its impressions' contexts."""

    def __init__(self) -> None:
        self._numbers: dict[_Owner, int] = {}
        # 0 for no owner. The last entry stands for all later labels.
        self._number_of_label = np.zeros(1, np.int64)

    def add(self, label: int, owner: _Owner) -> None:
        if label >= len(self._number_of_label) - 1:
            self._number_of_label = np.pad(self._number_of_label, (0, label + 1))
        self._number_of_label[label] = self._numbers.setdefault(owner, len(self._numbers) + 1)

    def split(self, labels: Ints) -> list[tuple[_Owner, Ints]]:
        """For each owner of some of these labels, the indexes of those."""
        if not self._numbers:
            return []
        number = self._number_of_label.take(labels, mode="clip")
        order, cuts = number.argsort(kind="stable"), np.bincount(number).cumsum().tolist()
        ranges = zip(self._numbers, cuts, cuts[1:], strict=False)
        return [(owner, order[first:stop]) for owner, first, stop in ranges if first < stop]


def _segment_values(contexts: list[dict[str, Any]], field: str) -> list[Any]:
    values = [context.get(field) for context in contexts]
    return values if set(map(type, values)) <= _PLAIN_TYPES else list(map(context_text, values))
