"""Keeps the dashboard's work to a small share of the CPU."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from stream_bandit.dashboard.report_process import Answer

_LEAST_SECONDS = 1.0


@dataclass
class _Entry:
    answer: asyncio.Future[Answer]
    expires: float = math.inf

    def set_expiry(self, answer: asyncio.Future[Answer]) -> None:
        rest = 0.0 if answer.cancelled() or answer.exception() else answer.result().rest_seconds
        self.expires = time.monotonic() + max(_LEAST_SECONDS, rest)


class Cache:
    """Each answer is worked out once, however many viewers wait for it. Errors are kept too."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    async def get(self, key: Hashable, work_out: Callable[[], Awaitable[Answer]]) -> bytes:
        now = time.monotonic()
        self._entries = {key: entry for key, entry in self._entries.items() if entry.expires > now}
        if key not in self._entries:
            entry = self._entries[key] = _Entry(asyncio.ensure_future(work_out()))
            entry.answer.add_done_callback(entry.set_expiry)
        # A viewer who leaves must not cancel the answer for the others.
        return (await asyncio.shield(self._entries[key].answer)).json
