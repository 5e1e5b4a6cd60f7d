"""What a consumer checks and says about itself between steps."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stream_bandit.consumer import metrics
from stream_bandit.consumer.join import Joiner
from stream_bandit.consumer.route import Router
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.join.rules import Tally
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import Installation, read_installation
from stream_bandit.store.joins import read_states
from stream_bandit.store.presence import Presence, announce, read_consumers, withdraw

_REPORT_SECONDS = 1.0
_SHARE_OF_MEMORY = 0.8
_CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


class InstallationChanged(Exception):
    """`init`, `resume` or `rebuild` has run, and the stages must be built again."""


class Watch:
    def __init__(self, settings: Settings, store: Store, installation: Installation) -> None:
        self._store = store
        self._installation = installation
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._process = psutil.Process()
        self._memory_limit = settings.memory_limit or int(_available_memory() * _SHARE_OF_MEMORY)
        self._reported_at = 0.0
        metrics.MEMORY_LIMIT.set(self._memory_limit)
        # Reading the list prunes it, so that it stays short where nobody runs `status`.
        read_consumers(store)

    def step(self, router: Router, joiner: Joiner, is_busy: bool) -> None:
        is_due = time.monotonic() - self._reported_at > _REPORT_SECONDS
        if not is_due and not is_busy:
            return
        joins = [owned.join for owned in joiner.owned.values()]
        memory, open_rows = self._process.memory_info().rss, sum(join.held.size for join in joins)
        if memory > self._memory_limit:
            raise BanditError(
                f"this consumer uses {memory >> 20} MiB for {open_rows:,} open rows, over its memory_limit of "
                f"{self._memory_limit >> 20} MiB. Nothing is lost: raise the limit, or run more consumers"
            )
        if not is_due:
            return
        self._reported_at = time.monotonic()
        if read_installation(self._store) != self._installation:
            raise InstallationChanged
        metrics.OPEN_ROWS.set(open_rows)
        metrics.OPEN_BYTES.set(sum(join.nbytes for join in joins))
        states = read_states(self._store).values()
        metrics.PROGRESS.set(min((state.position.watermark for state in states), default=0) / 1000)
        for tally in Tally:
            metrics.EVENTS.labels(tally.name).set(sum(state.tallies[tally] for state in states))
        sources = sorted(router.assignment.sources.items())
        names, paused = (
            [str(at) for at, _ in sources],
            [str(at) for at, source in sources if source.is_paused],
        )
        presence = Presence(
            self._name, names, paused, sorted(joiner.owned), joiner.restoring, open_rows, memory
        )
        announce(self._store, presence)

    def close(self) -> None:
        with suppress(Unavailable):
            withdraw(self._store, self._name)


def _available_memory() -> int:
    stated = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in stated if limit.isdigit())])
