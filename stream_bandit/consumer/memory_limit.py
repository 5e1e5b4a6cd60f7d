"""Ends the process, with its reason, before the system kills it without one."""

import os
import sys
import threading
import time
from pathlib import Path

import psutil

from stream_bandit.consumer import metrics

_LOOK_SECONDS = 0.1
_SHARE_OF_MEMORY = 0.8
_CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


def enforce_memory_limit(limit: int | None) -> None:
    """From a thread, since one long step can pass the limit. A consumer may die at any moment and lose nothing."""
    limit = limit or int(_available_memory() * _SHARE_OF_MEMORY)
    metrics.MEMORY_LIMIT.set(limit)
    threading.Thread(target=_watch, args=(limit,), name="memory-limit", daemon=True).start()


def _watch(limit: int) -> None:
    process = psutil.Process()
    while (used := process.memory_info().rss) <= limit:
        time.sleep(_LOOK_SECONDS)
    print(
        f"error: this consumer uses {used >> 20} MiB, over its memory_limit of {limit >> 20} MiB. "
        "Nothing is lost: raise the limit, or run more consumers",
        file=sys.stderr,
        flush=True,
    )
    os._exit(1)


def _available_memory() -> int:
    stated = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in stated if limit.isdigit())])
