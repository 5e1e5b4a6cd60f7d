"""What many rows have in common, kept once. A label has all that join needs of an experiment's definition."""

from collections.abc import Callable, Sequence
from enum import IntEnum

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_bandit.arrays import Bools, Ints
from stream_bandit.counts.details import arm_key
from stream_bandit.counts.pairs import segment_key
from stream_bandit.counts.table import Cell
from stream_bandit.counts.terms import FeatureShape
from stream_bandit.events import digest
from stream_bandit.experiments.definition import Experiment
from stream_bandit.rewards import REWARDS
from stream_bandit.times import HOUR

REWARD_NAMES = list(REWARDS)
_STEPS = 32
# Two steps must fit in the shuffle topic's margin.
_LONGEST_STEP = 4 * HOUR


class Kind(IntEnum):
    IMPRESSION = 0
    CLICK = 1
    IGNORED = 2
    DEAD_LETTER = 3
    CONVERSION = 4


class Label(msgspec.Struct, array_like=True, omit_defaults=True):
    kind: Kind
    # How long after such a row's arrival its id is remembered, if the row is the id's first.
    lifetime: int = 0
    # Of a click or a conversion.
    outcome: str = ""
    # Of an impression.
    generation: str = ""
    cell: Cell | None = None
    window: int = 0
    reward: str = "click"
    outcomes: dict[str, float] = {}
    # Of a contextual experiment's impression.
    features: FeatureShape | None = None
    is_sampled: bool = False
    # How long a click or a conversion is tallied as waiting, before it is unmatched; 0 for its whole lifetime.
    wait: int = 0
    # Of an impression whose experiment has conversions.
    conversion_window: int = 0
    # Of a conversion that only these arms may take.
    arms: list[str] | None = None

    @property
    def is_paid_by_conversions(self) -> bool:
        return bool(self.conversion_window) and self.reward != "click"

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decode(blob: bytes) -> Label:
        return _decoder.decode(blob)


def step_of(durations: Ints) -> Ints:
    """Waits end and rows are swept in such steps, so that neither is looked at all the time."""
    return np.minimum(durations // _STEPS, _LONGEST_STEP)


def discounted(label: Label) -> Label:
    assert label.cell is not None
    return replace(label, cell=replace(label.cell, discounted=True), features=None)


def cell_of(
    experiment: Experiment, arm: str, placement: str, position: int, holdout: bool, flags: int
) -> Cell:
    """`flags` are those of the impression's digest."""
    return Cell(
        arm,
        placement=placement,
        position=position,
        holdout=holdout or bool(flags & digest.IN_HOLDOUT),
        decided=bool(flags & digest.DECIDED),
        holdout_eligible=bool(flags & digest.HOLDOUT_ELIGIBLE),
        kept=bool(flags & digest.KEPT),
        valued=bool(flags & digest.HAS_VALUES or experiment.values),
    )


_decoder = msgspec.msgpack.Decoder(Label)
_UNUSED = Label(Kind.IGNORED)


class Labels:
    """Numbers the labels that a process has met, and offers their fields as arrays indexed by that number."""

    def __init__(self) -> None:
        self.all: list[Label] = []
        self.encoded: list[bytes] = []
        self._fields = np.empty((14, 0), np.int64)
        self.keep(np.empty(0, np.bool_))

    @property
    def size(self) -> int:
        return len(self._numbers)

    def keep(self, used: Bools) -> None:
        """Forgets all others, whose numbers will be given out again. Spilled rows cannot be renumbered."""
        self.generations: list[str] = []
        # The cells of all experiments, in one numbering.
        self.cells: list[Cell] = []
        self.generation_of_cell = np.empty(0, np.int64)
        self._generation_numbers: dict[str, int] = {}
        self._cell_numbers: dict[tuple[str, Cell], int] = {}
        self._numbers: dict[bytes, int] = {}
        self._free: list[int] = (~used).nonzero()[0].tolist()
        for number in self._free:
            self.all[number], self.encoded[number] = _UNUSED, b""
        self._learn({number: self.encoded[number] for number in used.nonzero()[0].tolist()})

    def number(self, encoded: Sequence[bytes]) -> NDArray[np.int32]:
        numbers = list(map(self._numbers.get, encoded))
        if None in numbers:
            new = [blob for blob in dict.fromkeys(encoded) if blob not in self._numbers]
            self._grow(len(new) - len(self._free))
            self._learn({self._free.pop(): blob for blob in new})
            numbers = list(map(self._numbers.get, encoded))
        return np.array(numbers, np.int32)

    def changed(self, numbers: NDArray[np.int32], change: Callable[[Label], Label]) -> NDArray[np.int32]:
        distinct, which = np.unique(numbers, return_inverse=True)
        return self.number([change(self.all[number]).encode() for number in distinct.tolist()])[which]

    def _grow(self, count: int) -> None:
        if count > 0:
            count = max(count, len(self.all) // 8)
            self._free += reversed(range(len(self.all), len(self.all) + count))
            self.all += [_UNUSED] * count
            self.encoded += [b""] * count
            self._fields = np.pad(self._fields, [(0, 0), (0, count)])

    def _learn(self, encoded: dict[int, bytes]) -> None:
        fields, generations = [], []
        for number, blob in encoded.items():
            label = self.all[number] = Label.decode(blob)
            self._numbers[blob], self.encoded[number] = number, blob
            cell, place, marks = -1, (0, 0, 0), (False, False)
            if own := label.cell:
                generation = self._generation_numbers.setdefault(label.generation, len(self.generations))
                if generation == len(self.generations):
                    self.generations.append(label.generation)
                cell = self._cell_numbers.setdefault((label.generation, own), len(self.cells))
                if cell == len(self.cells):
                    self.cells.append(own)
                    generations.append(generation)
                place = own.position, arm_key(own.arm), segment_key(own.segment)
                marks = bool(own.valued), own.discounted
            times = label.lifetime, label.wait or label.lifetime, label.window, label.conversion_window
            kinds = label.kind, REWARD_NAMES.index(label.reward)
            fields.append(
                (
                    *kinds,
                    *times,
                    cell,
                    *place,
                    *marks,
                    label.features is not None,
                    label.is_paid_by_conversions,
                )
            )
        self.generation_of_cell = np.append(self.generation_of_cell, np.array(generations, np.int64))
        self._fields[:, list(encoded)] = np.reshape(fields, (-1, len(self._fields))).T
        self.kind, self.reward, self.lifetime, self.wait, self.window, self.conversion_window = self._fields[
            :6
        ]
        self.cell, self.position, self.arm_key, self.segment_key = self._fields[6:10]
        # A wait may end a step late, and its row must still be there.
        self.held_for = self.lifetime + step_of(self.lifetime)
        marked = self._fields[10:].astype(np.bool_)
        self.is_valued, self.is_discounted, self.is_contextual, self.is_paid_by_conversions = marked
