"""Keeps the dashboard's work off the event loop that answers ad servers, and to a small share of the CPU."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

_LEAST_SECONDS = 1.0
# An answer is kept this many times as long as the CPU time that it took.
_REST = 25


@dataclass
class _Entry:
    answer: asyncio.Future[bytes]
    expires: float = math.inf


class Cache:
    """One thread works out each answer once, however many viewers wait for it. Errors are kept too."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "dashboard")
        self._entries: dict[Hashable, _Entry] = {}

    async def get(self, key: Hashable, compute: Callable[[], bytes]) -> bytes:
        now = time.monotonic()
        self._entries = {key: entry for key, entry in self._entries.items() if entry.expires > now}
        if key not in self._entries:
            self._entries[key] = self._start(compute)
        # A viewer who leaves must not cancel the answer for the others.
        return await asyncio.shield(self._entries[key].answer)

    def _start(self, compute: Callable[[], bytes]) -> _Entry:
        cost = 0.0

        def timed() -> bytes:
            nonlocal cost
            began = time.thread_time()
            try:
                return compute()
            finally:
                cost = time.thread_time() - began

        def set_expiry(_answer: object) -> None:
            entry.expires = time.monotonic() + max(_LEAST_SECONDS, _REST * cost)

        entry = _Entry(asyncio.wrap_future(self._thread.submit(timed)))
        entry.answer.add_done_callback(set_expiry)
        return entry
