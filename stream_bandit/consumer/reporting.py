"""What a consumer checks and says about itself between steps."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress

from stream_bandit.consumer import metrics
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.fit import Fitter
from stream_bandit.consumer.join import Joiner
from stream_bandit.consumer.losses import StartAgain
from stream_bandit.consumer.route import Router
from stream_bandit.errors import Unavailable
from stream_bandit.events.decoding import Decoder
from stream_bandit.join.rules import Tally
from stream_bandit.pacing import Clock, Timer
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import read_installation
from stream_bandit.store.joins import read_states
from stream_bandit.store.notes import note_matched, read_matched
from stream_bandit.store.presence import Presence, announce, read_consumers, withdraw

_REPORT_SECONDS = 1.0

# One that has been met before is a problem only after so long, and so many messages, without.
_QUIET_SECONDS, _QUIET_MESSAGES = 3600, 10_000


class StatusReporter:
    def __init__(self, uses: Dependencies, router: Router, joiner: Joiner, fitter: Fitter) -> None:
        self._router, self._joiner, self._fitter = router, joiner, fitter
        self._unmatched = UnmatchedPaths(uses.store, router.decoders, uses.clock)
        self._store, self._installation = uses.store, uses.installation
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._timer = Timer(_REPORT_SECONDS, uses.clock)
        # Reading the list prunes it, so that it stays short where nobody runs `status`.
        read_consumers(uses.store)

    def step(self, outage: Unavailable | None = None) -> None:
        router, joiner = self._router, self._joiner
        if not self._timer.is_due:
            return
        self._timer.restart()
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


class UnmatchedPaths:
    """Notices a mapped path or a `where` condition that no message meets, as after a typo in the config file.

    Redis keeps which have ever been met, so that a restart does not make a rare one look like a typo."""

    def __init__(self, store: Store, decoders: Mapping[str, Decoder], clock: Clock) -> None:
        self._clock = clock
        self._store = store
        self._decoders = decoders
        self._ever_met: set[str] = set()
        # How often each had been met, and when that number last rose.
        self._last_met: dict[str, tuple[int, float]] = {}

    def problems(self) -> Iterator[str]:
        now = self._clock.monotonic()
        every = {
            f"no message in {topic} matches `{what}`": matches
            for topic, decoder in self._decoders.items()
            for what, matches in decoder.matches.items()
        }
        if every.keys() - self._ever_met:
            note_matched(self._store, [problem for problem, matches in every.items() if matches.found])
            self._ever_met = read_matched(self._store)
        for problem, matches in every.items():
            if matches.found != self._last_met.get(problem, (-1, 0))[0]:
                self._last_met[problem] = matches.found, now
            is_gone = matches.missed >= _QUIET_MESSAGES and now - self._last_met[problem][1] > _QUIET_SECONDS
            if is_gone or (matches.missed and problem not in self._ever_met):
                yield f"{problem}: see `stream-bandit preview`"
