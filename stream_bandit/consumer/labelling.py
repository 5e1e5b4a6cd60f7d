"""Gives each event its label, from the experiments as they are defined now."""

import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

import msgspec
import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats, Ints
from stream_bandit.consumer.admission import EXEMPT, Admission
from stream_bandit.consumer.context_reader import ContextReader
from stream_bandit.consumer.memo import Memo, RowMemo
from stream_bandit.consumer.used_fields import UsedFields
from stream_bandit.counts.places import POOLED
from stream_bandit.counts.retirement import STAND_INS
from stream_bandit.counts.table import OTHER, Cell
from stream_bandit.events.columns import ImpressionColumns
from stream_bandit.events.digest import DECIDED, HAS_VALUES, KEPT, RequestDetails
from stream_bandit.events.units import UnitHasher
from stream_bandit.experiments.definition import DEFAULT_WINDOW, Experiment, StoredExperiment, context_text
from stream_bandit.join.bots import BusyUnits
from stream_bandit.join.labels import Kind, Label, cell_of, discounted
from stream_bandit.join.rows import Keys
from stream_bandit.join.units import unit_lifetime
from stream_bandit.settings import Settings
from stream_bandit.store.crowding import Quota
from stream_bandit.times import HOUR

IGNORED, DEAD_LETTER = 0, 1
_UNLISTED_OUTCOMES = 1_000
# Labels start afresh this often, and when there are so many, so that those no longer in use take no memory.
_RENEWAL = HOUR
_MOST_LABELS = 500_000
# The fields of a cell that producers can make up.
_NAMED = ("arm", "segment", "placement")
# No experiment has it, so its events are tallied, and its counts are swept away.
_ENDED_GENERATION = "ended"
# Beside the digest's flags: the impression arrived before its experiment was reset.
_RESET = 2 * DECIDED
# A dict tells these apart as segments do. It would take true for 1, and cannot hash a list.
_PLAIN_TYPES = {str, int, type(None)}


class Definitions(Protocol):
    @property
    def current(self) -> Mapping[str, StoredExperiment]: ...

    def refresh(self) -> object:
        """Something true if any has changed."""


class Labeller:
    """A label is its index in `encoded`, which only grows until `renew`."""

    def __init__(self, settings: Settings, experiments: Definitions, units: UnitHasher | None = None) -> None:
        """Only a caller that writes no rows may leave out `units`."""
        self.units = units or UnitHasher(b"")
        self.longest_window = DEFAULT_WINDOW
        self.admission = Admission()
        self.uses = UsedFields({})
        self._settings = settings
        self._busy_units = BusyUnits()
        self._conversion_lifetime = settings.remember
        self._resets: dict[str, int] = {}
        self._experiments = experiments
        self.logging_eligible: set[str] = set()
        self._listed_outcomes: set[str] = set()
        self._arrival = self._renewed_at = 0
        self._impressions = RowMemo(self._find_impression, 8)
        self._overflows = RowMemo(self._find_overflow, 2)
        self._discounts = RowMemo(self._find_discounted, 1)
        self._clicks = Memo(self._find_click)
        self._clear()

    def renew(self) -> None:
        """Call this whenever no label is in use. Now and then it numbers them afresh."""
        is_old = self._arrival - self._renewed_at > _RENEWAL
        if is_old or self.admission.is_cluttered or len(self.encoded) > _MOST_LABELS:
            self.admission.keep_active({stored.generation for stored in self._experiments.current.values()})
            self._renewed_at = self._arrival
            self._clear()

    def refresh(self) -> None:
        """Call this after messages are fetched, so that no experiment defined before them is called unknown."""
        if self._experiments.refresh():
            definitions = [stored.definition for stored in self._experiments.current.values()]
            live = [stored.definition for stored in self._experiments.current.values() if not stored.archived]
            self.longest_window = max((one.window for one in live or definitions), default=DEFAULT_WINDOW)
            self._conversion_lifetime = max(
                unit_lifetime(self._lifetime(self.longest_window), self.longest_window, window)
                for window in (0, *(one.conversion_window for one in live))
            )
            self._resets = {
                name: one.reset_at for name, one in self._experiments.current.items() if one.reset_at
            }
            self.logging_eligible = {one.name for one in definitions if one.log_eligible}
            self._listed_outcomes = {outcome for one in definitions for outcome in one.outcomes}
            self.uses = UsedFields(self._experiments.current)
            self._clear_memos()

    def of_impressions(
        self, events: ImpressionColumns, requests: RequestDetails, arrivals: Ints, times: Ints
    ) -> Ints:
        self._arrival = int(arrivals[-1])
        columns: list[list[Any] | Ints] = [
            events.experiment,
            events.arm,
            events.position,
            events.holdout,
            events.placement,
            requests.list_names,
            events.repeat,
            requests.flags
            | requests.has_value * HAS_VALUES
            | self._precede_a_reset(events.experiment, arrivals) * _RESET,
        ]
        labels = self._impressions.look_up(columns)
        for fields, indexes in self._by_segment_fields.split(labels):
            contexts = [events.context[index] or {} for index in indexes.tolist()]
            values = map(partial(_segment_values, contexts), fields)
            labels[indexes] = self._segments[fields].look_up([labels[indexes], *values])
        return self._admitted(labels, times)

    def of_clicks(self, outcomes: list[str | int | None]) -> Ints:
        return np.fromiter(map(self._clicks.__getitem__, outcomes), np.int64, len(outcomes))

    def of_conversions(self, outcomes: list[str | int | None], arms: list[list[str | int] | None]) -> Ints:
        """Like a click, a conversion names no experiment, and is kept as long as any would keep it."""
        kinds = [(outcome, tuple(named or ())) for outcome, named in zip(outcomes, arms, strict=True)]
        numbers = {}
        for outcome, named in dict.fromkeys(kinds):
            name = "" if outcome is None else str(outcome)
            label = Label(Kind.CONVERSION, self._conversion_lifetime, name, wait=max(self._settings.grace, 1))
            label.arms = sorted(map(str, named)) or None
            numbers[outcome, named] = self._number(label)
        return np.fromiter(map(numbers.__getitem__, kinds), np.int64, len(kinds))

    def discount_busy_units(self, labels: Ints, units: Keys, times: Ints) -> None:
        """Changes the labels of the impressions that are past their unit's limit."""
        known = ((units != 0) & (labels > DEAD_LETTER)).nonzero()[0]
        is_excess = self._busy_units.are_excess(
            units[known], self._experiment_keys[labels[known]], times[known]
        )
        if len(these := known[is_excess]):
            labels[these] = self._discounts.look_up([labels[these]])

    def why_dead(self, name: str) -> str:
        """For an impression of this experiment whose label is DEAD_LETTER."""
        if name in self._experiments.current:
            return f"Expected `int` of length <= {limits.NAME_LENGTH} - at `arm` or `placement`"
        return f"unknown experiment {name[: limits.NAME_LENGTH]!r}"

    def listed_values(self, labels: Ints) -> Floats:
        """The `value` of each one's arm: 0 if only other arms have one, and NaN if none has."""
        return self._listed_values[labels]

    def context_readers(self, labels: Ints) -> list[tuple[ContextReader, Ints]]:
        """The reader of each contextual experiment among these labels, and the indexes of its labels."""
        return self._by_reader.split(labels)

    def _clear(self) -> None:
        self.encoded: list[bytes] = []
        self.categories: dict[int, str] = {}
        self._numbers: dict[bytes, int] = {}
        self._listed_values = np.zeros(0)
        self._experiment_keys = np.zeros(0, np.int64)
        # For each of _NAMED and each label, the name's number in the admission.
        self._names = np.zeros((len(_NAMED), 0), np.int64)
        self._readers: dict[str, ContextReader] = {}
        self._by_reader = _Groups[ContextReader]()
        self._segmented: dict[str, Experiment] = {}
        self._by_segment_fields = _Groups[tuple[str, ...]]()
        self._clear_memos()
        for kind in (Kind.IGNORED, Kind.DEAD_LETTER):
            self._number(Label(kind))

    def _clear_memos(self) -> None:
        self._segments: dict[tuple[str, ...], RowMemo] = {}
        for memo in (self._impressions, self._overflows, self._discounts, self._clicks):
            memo.clear()

    def _admitted(self, labels: Ints, times: Ints) -> Ints:
        """The same labels, with OTHER for each name that has no place."""
        lacking = np.zeros(len(labels), np.int64)
        for bit, names in enumerate(self._names):
            if (numbers := names.take(labels)).any() and not (
                placed := self.admission.admit(numbers, times)
            ).all():
                lacking |= ~placed << bit
        if len(these := lacking.nonzero()[0]):
            labels[these] = self._overflows.look_up([labels[these], lacking[these]])
        return labels

    def _precede_a_reset(self, names: list[str | int], arrivals: Ints) -> Ints:
        if arrivals.min() >= max(self._resets.values(), default=0):
            return np.zeros(len(names), np.int64)
        return (arrivals < [self._resets.get(str(name), 0) for name in names]).astype(np.int64)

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
        # msgspec cannot limit an integer's length.
        if max(len(str(arm)), len(str(named_placement))) > limits.NAME_LENGTH:
            return DEAD_LETTER
        experiment = stored.definition
        lifetime = self._lifetime(experiment.window)
        if flags & _RESET:
            return self._number(
                Label(Kind.IMPRESSION, lifetime, "", _ENDED_GENERATION, Cell(""), experiment.window)
            )
        placement = context_text(named_placement) or list_name or ""
        placement = OTHER if placement == POOLED else placement
        arm = OTHER if arm in STAND_INS else str(arm)
        reader = self._reader_of(stored) if experiment.is_contextual and arm != OTHER else None
        label = Label(
            Kind.IMPRESSION,
            lifetime=lifetime,
            generation=stored.generation,
            cell=cell_of(
                experiment, arm, placement, position or 0, bool(holdout), flags | KEPT * bool(repeat)
            ),
            window=experiment.window,
            reward=experiment.reward,
            outcomes=experiment.outcomes,
            features=reader.features.shape if reader else None,
            is_sampled=experiment.model == "mixture",
            conversion_window=experiment.conversion_window,
        )
        number = self._number(label)
        self._listed_values[number] = experiment.values.get(arm, 0.0 if experiment.values else np.nan)
        unlisted = "" if arm in experiment.arms_by_name else arm
        self._names[:, number] = (
            self._name_number(experiment, label, "unlisted arms", limits.UNLISTED_ARMS, unlisted),
            EXEMPT,
            self._name_number(experiment, label, "placements", limits.PLACEMENTS, placement),
        )
        if reader:
            self._by_reader.add(number, reader)
        if fields := experiment.segment_by:
            self._segmented[stored.generation] = experiment
            self._by_segment_fields.add(number, fields)
            if fields not in self._segments:
                self._segments[fields] = RowMemo(self._find_segment, 1 + len(fields))
        return number

    def _find_segment(self, unsegmented: int, *values: object) -> int:
        label = Label.decode(self.encoded[unsegmented])
        experiment = self._segmented[label.generation]
        segment = experiment.segment_of(dict(zip(experiment.segment_by, values, strict=True)))
        assert label.cell is not None
        number = self._variant(unsegmented, label, msgspec.structs.replace(label.cell, segment=segment))
        self._names[:, number] = self._names[:, unsegmented]
        self._names[_NAMED.index("segment"), number] = self._name_number(
            experiment, label, "segments", limits.SEGMENTS, segment
        )
        return number

    def _find_overflow(self, original: int, lacking: int) -> int:
        label = Label.decode(self.encoded[original])
        assert label.cell is not None
        others = {field: OTHER for bit, field in enumerate(_NAMED) if lacking >> bit & 1}
        if "arm" in others:
            label.features = None
        return self._variant(original, label, msgspec.structs.replace(label.cell, **others))

    def _find_discounted(self, original: int) -> int:
        label = discounted(Label.decode(self.encoded[original]))
        assert label.cell is not None
        return self._variant(original, label, label.cell)

    def _lifetime(self, window: int) -> int:
        return max(window + self._settings.grace, self._settings.remember)

    def _variant(self, original: int, label: Label, cell: Cell) -> int:
        number = self._number(msgspec.structs.replace(label, cell=cell))
        self._listed_values[number] = self._listed_values[original]
        if label.features is not None:
            self._by_reader.add(number, self._readers[label.generation])
        return number

    def _name_number(self, experiment: Experiment, label: Label, kind: str, limit: int, name: str) -> int:
        if name in ("", OTHER):
            return EXEMPT
        return self.admission.number(Quota(experiment.name, label.generation, kind, limit), name)

    def _find_click(self, outcome: str | int | None) -> int:
        """A click names no experiment, so it waits for its impression as long as any experiment would."""
        name = "" if outcome is None else str(outcome)
        if name and name not in self._listed_outcomes and len(self._clicks) >= _UNLISTED_OUTCOMES:
            return self._clicks[None]
        wait = self.longest_window + self._settings.grace
        label = Label(Kind.CLICK, self._lifetime(self.longest_window), name, wait=wait)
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
                self._names = np.pad(self._names, [(0, 0), (0, len(self.encoded))])
                self._experiment_keys = np.pad(self._experiment_keys, (0, len(self.encoded)))
            self._experiment_keys[self._numbers[blob]] = zlib.crc32(label.generation.encode()) >> 1
        return self._numbers[blob]

    def _reader_of(self, stored: StoredExperiment) -> ContextReader:
        if stored.generation not in self._readers:
            self._readers[stored.generation] = ContextReader(self.admission, stored, self.categories)
        return self._readers[stored.generation]


class _Groups[Owner]:
    """Some labels, each with an owner that reads its impressions' contexts."""

    def __init__(self) -> None:
        self._numbers: dict[Owner, int] = {}
        # 0 for no owner. The last entry stands for all later labels.
        self._number_of_label = np.zeros(1, np.int64)

    def add(self, label: int, owner: Owner) -> None:
        if label >= len(self._number_of_label) - 1:
            self._number_of_label = np.pad(self._number_of_label, (0, label + 1))
        self._number_of_label[label] = self._numbers.setdefault(owner, len(self._numbers) + 1)

    def split(self, labels: Ints) -> list[tuple[Owner, Ints]]:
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
