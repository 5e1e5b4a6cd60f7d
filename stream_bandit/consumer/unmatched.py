"""Notices a mapped path or a `where` condition that no message meets, as after a slip in the config file."""

import time
from collections.abc import Iterator, Mapping

from stream_bandit.events.decoding import Decoder
from stream_bandit.store.connection import Store
from stream_bandit.store.notes import note_matched, read_matched

# One that has been met before is a problem only after so long, and so many messages, without.
_QUIET_SECONDS, _QUIET_MESSAGES = 3600, 10_000


class UnmatchedPaths:
    """Redis keeps which have ever been met, so that a restart does not make a rare one look like a slip."""

    def __init__(self, store: Store, decoders: Mapping[str, Decoder]) -> None:
        self._store = store
        self._decoders = decoders
        self._ever_met: set[str] = set()
        # How often each had been met, and when that number last rose.
        self._last_met: dict[str, tuple[int, float]] = {}

    def problems(self) -> Iterator[str]:
        now = time.monotonic()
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
