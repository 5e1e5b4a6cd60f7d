"""Keeps a consumer under its `memory_limit`, by how much of their rows it lets the joins keep in memory."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from stream_bandit.consumer import metrics
from stream_bandit.errors import Unavailable
from stream_bandit.join.spill import Spill
from stream_bandit.pacing import Clock, Timer
from stream_bandit.settings import Settings

_LOOK_SECONDS = 1.0
_SHARE_OF_MEMORY = 0.8
_CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
# Rows on disk are mostly in the system's cache, so more memory than this gains little.
_MOST_FOR_ROWS = 128 << 20


class MemoryLimit:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._limit: int = settings.memory_limit or int(_available_memory() * _SHARE_OF_MEMORY)
        self._for_rows = min(self._limit // 8, _MOST_FOR_ROWS)
        self._directory = settings.spill_directory
        self._process = psutil.Process()
        self._timer = Timer(_LOOK_SECONDS, clock)
        self.spill = Spill(self._directory, self._for_rows)
        self.heap_bytes = 0
        metrics.MEMORY_LIMIT.set(self._limit)

    def adjust(self, joins: int) -> None:
        """Raises Unavailable while no more rows fit, either on disk or in memory."""
        if self._timer.is_due:
            self._timer.restart()
            memory = self._process.memory_info()
            # Only Linux tells which pages are those of files, which it can drop.
            self.heap_bytes = memory.rss - getattr(memory, "shared", 0)
            metrics.HEAP_BYTES.set(self.heap_bytes)
            self.spill.budget = self._for_rows // 8 if self.heap_bytes > self._limit else self._for_rows
            # A filter takes a byte and a half for each key, and all together may have under a third of the limit.
            self.spill.filter_capacity = self._limit // 5 // max(joins, 1)
            self.spill.relieve()
        if self.spill.failure and self.heap_bytes > self._limit:
            raise Unavailable(
                f"memory is full, and {self._directory} takes nothing: {self.spill.failure.strerror}"
            )

    def problems(self) -> Iterator[str]:
        if failure := self.spill.failure:
            yield (
                f"rows stay in memory, since {self._directory} takes nothing: {failure.strerror}. "
                "Free some space, or set spill_directory"
            )
        elif self.heap_bytes > self._limit:
            yield (
                f"{self.heap_bytes >> 20} MiB are in use with its rows on disk, over the memory_limit of "
                f"{self._limit >> 20} MiB: raise it, or run more consumers"
            )


def _available_memory() -> int:
    stated = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in stated if limit.isdigit())])
