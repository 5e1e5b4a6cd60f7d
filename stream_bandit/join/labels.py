"""What many rows have in common, kept once. A label has all that join needs of an experiment's definition."""

from collections.abc import Sequence
from enum import IntEnum

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Bools
from stream_bandit.counts.details import arm_key
from stream_bandit.counts.pairs import segment_key
from stream_bandit.counts.table import Cell
from stream_bandit.counts.terms import FeatureShape
from stream_bandit.events import digest
from stream_bandit.experiments.definition import Experiment
from stream_bandit.rewards import REWARDS

REWARD_NAMES = list(REWARDS)


class Kind(IntEnum):
    IMPRESSION = 0
    CLICK = 1
    IGNORED = 2
    DEAD_LETTER = 3


class Label(msgspec.Struct, array_like=True, omit_defaults=True):
    kind: Kind
    # How long after such a row's arrival its id is remembered, if the row is the id's first.
    lifetime: int = 0
    # Of a click.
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

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decode(blob: bytes) -> Label:
        return _decoder.decode(blob)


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


class Labels:
    """Numbers the labels that a process has met, and offers their fields as arrays indexed by that number."""

    def __init__(self) -> None:
        self._clear()

    def keep(self, used: Bools) -> NDArray[np.int32]:
        """Forgets all others, and returns the new number of each label that is `used`."""
        encoded = [self.encoded[number] for number in used.nonzero()[0].tolist()]
        self._clear()
        self.number(encoded)
        return np.asarray(used.cumsum(dtype=np.int32) - 1)

    def _clear(self) -> None:
        self.all: list[Label] = []
        self.encoded: list[bytes] = []
        self.generations: list[str] = []
        # The cells of all experiments, in one numbering.
        self.cells: list[Cell] = []
        self._numbers: dict[bytes, int] = {}
        self._generation_numbers: dict[str, int] = {}
        self._cell_numbers: dict[tuple[str, Cell], int] = {}
        self.generation_of_cell = np.empty(0, np.int64)
        self._fields = np.empty((10, 0), np.int64)
        self._unpack_fields()

    def number(self, encoded: Sequence[bytes]) -> NDArray[np.int32]:
        numbers = list(map(self._numbers.get, encoded))
        if None in numbers:
            self._learn([blob for blob in dict.fromkeys(encoded) if blob not in self._numbers])
            numbers = list(map(self._numbers.get, encoded))
        return np.array(numbers, np.int32)

    def _learn(self, encoded: list[bytes]) -> None:
        fields, generations = [], []
        for blob in encoded:
            label = Label.decode(blob)
            self._numbers[blob] = len(self.all)
            self.all.append(label)
            self.encoded.append(blob)
            cell = -1
            if label.cell is not None:
                generation = self._generation_numbers.setdefault(label.generation, len(self.generations))
                if generation == len(self.generations):
                    self.generations.append(label.generation)
                cell = self._cell_numbers.setdefault((label.generation, label.cell), len(self.cells))
                if cell == len(self.cells):
                    self.cells.append(label.cell)
                    generations.append(generation)
            reward, position = REWARD_NAMES.index(label.reward), label.cell.position if label.cell else 0
            is_contextual = label.features is not None
            arm, segment, is_valued = 0, 0, False
            if label.cell is not None:
                arm, segment = arm_key(label.cell.arm), segment_key(label.cell.segment)
                is_valued = bool(label.cell.valued)
            rules = label.kind, label.lifetime, label.window, reward
            fields.append((*rules, cell, position, arm, segment, is_valued, is_contextual))
        self.generation_of_cell = np.append(self.generation_of_cell, np.array(generations, np.int64))
        self._fields = np.hstack([self._fields, np.array(fields, np.int64).T])
        self._unpack_fields()

    def _unpack_fields(self) -> None:
        self.kind, self.lifetime, self.window, self.reward = self._fields[:4]
        self.cell, self.position, self.arm_key, self.segment_key = self._fields[4:8]
        self.is_valued, self.is_contextual = self._fields[8:].astype(np.bool_)
