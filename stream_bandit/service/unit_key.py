"""Finds the key that hashes units, without making a request wait."""

import logging
import threading
from contextlib import suppress

from stream_bandit.errors import BanditError
from stream_bandit.events.units import UnitHasher
from stream_bandit.kafka.unit_key import read_published_key
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.snapshots import TIMEOUT_SECONDS
from stream_bandit.store.units import claim_unit_key, find_unit_key

_RETRY_SECONDS = 0.25
# Only a namespace that is set up afresh has a new key.
_RECHECK_SECONDS = 5.0

_log = logging.getLogger("stream_bandit.service")


class UnitKey:
    """`hasher` is None until Redis, or else Kafka, has given the key."""

    def __init__(self, settings: Settings) -> None:
        self.hasher: UnitHasher | None = None
        self.has_looked = False
        self._settings = settings
        self._store = Store(settings, TIMEOUT_SECONDS)
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, name="stream-bandit-unit-key", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _follow(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            if key := self._find():
                self.hasher = UnitHasher(key)
            elif not self.has_looked:
                _log.warning("units are left out of decisions and events until the unit key can be read")
            self.has_looked, pause = True, _RECHECK_SECONDS if self.hasher else _RETRY_SECONDS
        self._store.close()

    def _find(self) -> bytes | None:
        known = self.hasher.key if self.hasher else None
        with suppress(BanditError):
            # A Redis that has lost writes gets back the key that is in use.
            return find_unit_key(self._store) or claim_unit_key(self._store, known)
        with suppress(BanditError):
            return known or read_published_key(self._settings)
        return None
