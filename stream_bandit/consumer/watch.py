"""What a consumer checks and says about itself between steps."""

import os
import socket
import time
from contextlib import suppress

from stream_bandit.consumer import metrics
from stream_bandit.consumer.fit import Fitter
from stream_bandit.consumer.join import Joiner
from stream_bandit.consumer.losses import StartAgain
from stream_bandit.consumer.route import Router
from stream_bandit.consumer.unmatched import UnmatchedPaths
from stream_bandit.errors import Unavailable
from stream_bandit.join.rules import Tally
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import Installation, read_installation
from stream_bandit.store.joins import read_states
from stream_bandit.store.presence import Presence, announce, read_consumers, withdraw

_REPORT_SECONDS = 1.0


class Watch:
    def __init__(
        self, store: Store, installation: Installation, router: Router, joiner: Joiner, fitter: Fitter
    ) -> None:
        self._router, self._joiner, self._fitter = router, joiner, fitter
        self._unmatched = UnmatchedPaths(store, router.decoders)
        self._store = store
        self._installation = installation
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._reported_at = 0.0
        # Reading the list prunes it, so that it stays short where nobody runs `status`.
        read_consumers(store)

    def step(self, outage: Unavailable | None = None) -> None:
        router, joiner = self._router, self._joiner
        if time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return
        self._reported_at = time.monotonic()
        if read_installation(self._store) != self._installation:
            raise StartAgain
        joins = [owned.join for owned in joiner.owned.values()]
        memory, open_rows = joiner.memory.heap_bytes, sum(join.size for join in joins)
        metrics.OPEN_ROWS.set(open_rows)
        metrics.OPEN_BYTES.set(joiner.memory.spill.memory_bytes + sum(join.index_bytes for join in joins))
        metrics.SPILLED_BYTES.set(joiner.memory.spill.disk_bytes)
        states = read_states(self._store).values()
        metrics.PROGRESS.set(min((state.position.watermark for state in states), default=0) / 1000)
        for tally in Tally:
            metrics.EVENTS.labels(tally.name).set(sum(state.tallies[tally] for state in states))
        sources = sorted(router.assignment.sources.items())
        names, paused = (
            [str(at) for at, _ in sources],
            [str(at) for at, source in sources if source.is_paused],
        )
        problems = [*self._unmatched.problems(), *self._fitter.problems, *joiner.memory.problems()]
        if outage:
            problems.append(f"counting waits, since {outage}")
        presence = Presence(
            self._name, names, paused, sorted(joiner.owned), joiner.restoring, open_rows, memory, problems
        )
        announce(self._store, presence, is_working=outage is None)

    def close(self) -> None:
        with suppress(Unavailable):
            withdraw(self._store, self._name)
