"""Works out reports and pages in a process of their own, so that decisions never wait for them."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import NamedTuple

import msgspec

from stream_bandit.errors import Unavailable
from stream_bandit.pacing import CpuBudget
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store

_NICENESS = 10
# Of a core, for each answer that is asked for again and again.
_CPU_SHARE = 0.04

# The process's own, once it has started.
_store: Store | None = None


class Answer(NamedTuple):
    json: bytes
    # How long to wait before asking for it again.
    rest_seconds: float


def answer_of(work: Callable[..., object], *arguments: object) -> Answer:
    budget = CpuBudget(_CPU_SHARE)
    with budget.spending():
        json = msgspec.json.encode(work(*arguments))
    return Answer(json, budget.rest_seconds)


class ReportProcess:
    """The process starts on first use, does one thing at a time, and ends with this one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: ProcessPoolExecutor | None = None

    async def answer(self, work: Callable[..., object], *arguments: object) -> Answer:
        """`work` is a module's function, and is given a Store before `arguments`. Raises what it raises."""
        pool = self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return await asyncio.wrap_future(
                pool.submit(_answer_with_store, self._settings, work, *arguments)
            )
        except BrokenExecutor:
            if self._pool is pool:
                self._pool = None
            raise Unavailable("the process that works out reports has died; ask again") from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _answer_with_store(settings: Settings, work: Callable[..., object], *arguments: object) -> Answer:
    global _store
    if _store is None:
        # Only now that the libraries are imported, which on a busy machine would otherwise take many seconds.
        os.nice(_NICENESS)
        # Ctrl-C reaches the whole group, and the service ends this process in its own time.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        _store = Store(settings)
    return answer_of(work, _store, *arguments)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)
