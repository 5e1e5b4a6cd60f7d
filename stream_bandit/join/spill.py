"""Keeps the joins' arrays within a budget of memory, by moving the largest to files that are mapped back in."""

import mmap
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64
_MERGE_WIDTH = 4
# Smaller blocks would make too many files, and too many places to search.
_LEAST_LARGEST = 32 << 20


class Block:
    """Arrays that never change. Read `arrays` afresh at each use: a spill replaces them."""

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        self.arrays = list(arrays)
        self.nbytes = sum(array.nbytes for array in arrays)


class Spill:
    """Shared by a consumer's joins. Its files have no name, so they go when their blocks or the process do."""

    def __init__(self, directory: Path | None = None, budget: int = 1 << 40) -> None:
        self.budget = budget
        self.largest_block = max(budget * 3 // 4, _LEAST_LARGEST)
        # The most keys that one join's filter, which stays in memory, is made for.
        self.filter_capacity = budget
        # Why the last attempt to write failed. Until `relieve` succeeds, all new blocks stay in memory.
        self.failure: OSError | None = None
        self._directory = directory
        self._in_memory = WeakSet[Block]()
        self._on_disk = WeakSet[Block]()

    @property
    def memory_bytes(self) -> int:
        return sum(block.nbytes for block in self._in_memory)

    @property
    def disk_bytes(self) -> int:
        return sum(block.nbytes for block in self._on_disk)

    def hold(self, arrays: Sequence[NDArray[Any]]) -> Block:
        self._in_memory.add(block := Block(arrays))
        if not self.failure:
            self.relieve()
        return block

    def relieve(self) -> None:
        """Spills until what is left in memory fits the budget."""
        self.failure = None
        while self.memory_bytes > self.budget:
            block = max(self._in_memory, key=lambda block: block.nbytes)
            try:
                block.arrays = self._written(block.arrays)
            except OSError as error:
                self.failure = error.with_traceback(None)
                return
            self._in_memory.remove(block)
            self._on_disk.add(block)

    def _written(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        # A full disk fails `write` with an error, where a write through the mapping would kill the process.
        with tempfile.TemporaryFile(dir=self._directory) as file:
            offsets = []
            for array in arrays:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets.append(file.tell())
                file.write(array.ravel().data)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        return [
            np.ndarray(array.shape, array.dtype, mapped, offset)
            for array, offset in zip(arrays, offsets, strict=True)
        ]


def tail_to_merge(sizes: Sequence[int], largest: int) -> slice | None:
    """The longest tail whose first part is no larger than its share, so that a row moves few times."""
    total, tail = 0, None
    for index in reversed(range(len(sizes))):
        total += sizes[index]
        if total > largest:
            break
        if sizes[index] * _MERGE_WIDTH <= total and index < len(sizes) - 1:
            tail = slice(index, None)
    return tail
