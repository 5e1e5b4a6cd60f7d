"""What many rows have in common, kept once. A label has all that join needs of an experiment's definition."""

from collections.abc import Callable, Sequence
from enum import IntEnum

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_bandit.arrays import Bools, Ints, look_up
from stream_bandit.counts import pooling
from stream_bandit.counts.details import arm_key
from stream_bandit.counts.pairs import node_of, segment_key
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


class Label(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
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
_NO_CELL = Cell("")


class Labels:
    """Numbers the labels that a process has met, and offers their fields as arrays indexed by that number.

    There may be hundreds of thousands, so they are kept encoded, and a new one costs no work on the others."""

    def __init__(self) -> None:
        self.encoded: list[bytes] = []
        self._integers = np.empty((13, 0), np.int64)
        self._flags = np.empty((4, 0), np.bool_)
        self._free: list[int] = []
        self._grow(1)
        self.keep(np.zeros(1, np.bool_))

    def __getitem__(self, number: int) -> Label:
        return Label.decode(self.encoded[number])

    @property
    def size(self) -> int:
        return len(self._numbers)

    def keep(self, used: Bools) -> None:
        """Forgets all others, whose numbers will be given out again. Spilled rows cannot be renumbered."""
        self.generations: list[str] = []
        # The cells of all experiments, in one numbering.
        self.cells: list[Cell] = []
        self._generation_of_cell = np.empty(0, np.int64)
        # For each generation, its number and those of its cells.
        self._cell_numbers: dict[str, tuple[int, dict[Cell, int]]] = {}
        self.placements: dict[str, int] = {}
        self._is_pooled, self._cells_when_judged = np.zeros(0, np.bool_), 0
        self._numbers: dict[bytes, int] = {}
        self._free = (~used).nonzero()[0].tolist()
        for number in self._free:
            self.encoded[number] = b""
        self._learn({number: self.encoded[number] for number in used.nonzero()[0].tolist()})

    @property
    def generation_of_cell(self) -> Ints:
        return self._generation_of_cell[: len(self.cells)]

    def number(self, encoded: Sequence[bytes]) -> NDArray[np.int32]:
        return look_up(encoded, self._numbers, self._add).astype(np.int32)

    def changed(self, numbers: NDArray[np.int32], change: Callable[[Label], Label]) -> NDArray[np.int32]:
        distinct, which = np.unique(numbers, return_inverse=True)
        return self.number([change(self[number]).encode() for number in distinct.tolist()])[which]

    def counted_cells(self, numbers: NDArray[np.int32]) -> tuple[Ints, Bools]:
        """The cells that these labels' impressions are counted in, and which of those are pooled."""
        cells = self.cell[numbers]
        if not self._is_pooled.any():
            return cells, np.zeros(len(cells), np.bool_)
        is_pooled = self._is_pooled.take(self.generation_of_cell[cells], mode="clip")
        for number in np.unique(numbers[is_pooled & (self._pooled_cell[numbers] < 0)]).tolist():
            cell, owner = self.cells[self.cell[number]], self._generation_of_cell[self.cell[number]]
            self._pooled_cell[number] = self._number_cell(self.generations[owner], pooling.pooled_cell(cell))
            self.placement[number] = self.placements.setdefault(cell.placement, len(self.placements))
        return np.where(is_pooled, self._pooled_cell[numbers], cells), is_pooled

    def judge_pooling(self) -> None:
        """Pools the generations that have too many cells for their arms and segments. The last entry stands for
        those that come later."""
        if len(self.cells) <= max(pooling.MOST_CELLS_APART, self._cells_when_judged * 5 // 4):
            return
        known = np.fromiter(self._numbers.values(), np.int64)
        known = known[self.cell[known] >= 0]
        known = known[np.unique(self.cell[known], return_index=True)[1]]
        owner, size = self.generation_of_cell[self.cell[known]], len(self.generations) + 1
        nodes = np.unique(owner << 32 | node_of(self.arm_key[known], self.segment_key[known]))
        least = np.maximum(
            pooling.LEAST_GAIN * np.bincount(nodes >> 32, minlength=size), pooling.MOST_CELLS_APART
        )
        self._is_pooled, self._cells_when_judged = np.bincount(owner, minlength=size) > least, len(self.cells)

    def _add(self, new: list[bytes]) -> None:
        self._grow(len(new) - len(self._free))
        self._learn({self._free.pop(): blob for blob in new})

    def _grow(self, count: int) -> None:
        if count <= 0:
            return
        count = max(count, len(self.encoded) // 4)
        self._free += reversed(range(len(self.encoded), len(self.encoded) + count))
        self.encoded += [b""] * count
        self._integers = integers = np.pad(self._integers, [(0, 0), (0, count)])
        self._flags = np.pad(self._flags, [(0, 0), (0, count)])
        self.kind, self.reward, self.lifetime, self.wait, self.window, self.conversion_window = integers[:6]
        self.cell, self.position, self.arm_key, self.segment_key, self.held_for = integers[6:11]
        # Both are set when a label is first pooled. Until then, its pooled cell is -1.
        self.placement, self._pooled_cell = integers[11:]
        self.is_valued, self.is_discounted, self.is_contextual, self.is_paid_by_conversions = self._flags

    def _learn(self, encoded: dict[int, bytes]) -> None:
        for number, blob in encoded.items():
            self._numbers[blob], self.encoded[number] = number, blob
        at, labels = np.fromiter(encoded, np.int64), list(map(_decoder.decode, encoded.values()))
        cells = [one.cell or _NO_CELL for one in labels]
        self.kind[at] = [one.kind for one in labels]
        self.reward[at] = [REWARD_NAMES.index(one.reward) for one in labels]
        self.lifetime[at] = [one.lifetime for one in labels]
        # A wait may end a step late, and its row must still be there.
        self.held_for[at] = self.lifetime[at] + step_of(self.lifetime[at])
        self.wait[at] = [one.wait or one.lifetime for one in labels]
        self.window[at] = [one.window for one in labels]
        self.conversion_window[at] = [one.conversion_window for one in labels]
        self.is_contextual[at] = [one.features is not None for one in labels]
        self.is_paid_by_conversions[at] = [one.is_paid_by_conversions for one in labels]
        self.cell[at] = [self._number_cell(one.generation, one.cell) if one.cell else -1 for one in labels]
        self._pooled_cell[at] = -1
        self.position[at] = [one.position for one in cells]
        self.arm_key[at] = [arm_key(one.arm) for one in cells]
        self.segment_key[at] = [segment_key(one.segment) for one in cells]
        self.is_valued[at] = [bool(one.valued) for one in cells]
        self.is_discounted[at] = [one.discounted for one in cells]

    def _number_cell(self, generation: str, cell: Cell) -> int:
        if generation not in self._cell_numbers:
            self._cell_numbers[generation] = len(self.generations), {}
            self.generations.append(generation)
        owner, numbers = self._cell_numbers[generation]
        if (number := numbers.setdefault(cell, len(self.cells))) == len(self.cells):
            self.cells.append(cell)
            if number == len(self._generation_of_cell):
                self._generation_of_cell = np.pad(self._generation_of_cell, (0, number + 1))
            self._generation_of_cell[number] = owner
        return number
