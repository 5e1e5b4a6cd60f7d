"""Decisions inside the ad server's own process."""

import logging
import os
import time
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from stream_bandit import limits
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.decisions.links import LinkSigner
from stream_bandit.decisions.requests import check_fields, check_size
from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.events.units import UnitHasher
from stream_bandit.settings import load_settings
from stream_bandit.store.connection import Store
from stream_bandit.store.snapshots import TIMEOUT_SECONDS, Snapshots
from stream_bandit.store.units import find_unit_key, read_unit_hasher

_log = logging.getLogger("stream_bandit.decider")
_open_deciders: weakref.WeakSet[Decider] = weakref.WeakSet()


class Decider:
    """Decides from snapshots that a background thread keeps up to date, so no call waits on the network.

    Safe with threads, asyncio and fork. Arguments left out come from `STREAM_BANDIT_*` variables and the config
    file. Creating one blocks until the first snapshots are loaded, and raises BanditError if they cannot be.
    """

    def __init__(
        self, redis_url: str | None = None, namespace: str | None = None, *, config: str | Path | None = None
    ) -> None:
        self._settings = settings = load_settings(
            Path(config) if config else None, redis_url=redis_url, namespace=namespace
        )
        keys = settings.link_keys
        self._signer = LinkSigner(keys, settings.namespace, settings.link_base_url) if keys else None
        store = Store(settings, TIMEOUT_SECONDS)
        snapshots = Snapshots(store)
        snapshots.refresh()
        self._hasher = _hasher_from(store)
        self._follow(snapshots)
        _open_deciders.add(self)

    def decide(
        self,
        experiment: str,
        arms: Sequence[str | int] | None = None,
        context: Context | None = None,
        unit: str | int | None = None,
        *,
        placement: str | int | None = None,
        values: Mapping[Any, float] | None = None,
        predictions: Mapping[Any, float] | None = None,
    ) -> Decision:
        """One of the eligible `arms`, or of all live arms. Raises UnknownExperiment or InvalidInput."""
        chooser = self._chooser(experiment, unit)
        decision = chooser.decide(
            time.time() * 1000.0, arms, context, unit, 1, 1, placement, values, predictions
        )[0]
        if unit is not None and unit != "" and self._hasher:
            decision.unit_hash = self._hasher.text(unit)
        if self._signer:
            self._signer.sign((decision,), time.time() * 1000.0, chooser.experiment.window)
        return decision

    def decide_many(
        self,
        experiment: str,
        count: int = 1,
        arms: Sequence[str | int] | None = None,
        context: Context | None = None,
        unit: str | int | None = None,
        slots: int = 1,
        *,
        placement: str | int | None = None,
        values: Mapping[Any, float] | None = None,
        predictions: Mapping[Any, float] | None = None,
    ) -> list[Decision]:
        """`count` independent slates, one after another, each of `slots` distinct arms in order."""
        if not (type(slots) is type(count) is int and 0 < slots <= limits.POSITIONS and count > 0):
            check_fields(slots=slots, count=count)
        chooser = self._chooser(experiment, unit)
        check_size(chooser.experiment, slots, count)
        now = time.time() * 1000.0
        decisions = chooser.decide(now, arms, context, unit, slots, count, placement, values, predictions)
        if unit is not None and unit != "" and self._hasher:
            unit_hash = self._hasher.text(unit)
            for decision in decisions:
                decision.unit_hash = unit_hash
        if self._signer:
            self._signer.sign(decisions, now, chooser.experiment.window)
        return decisions

    @property
    def snapshot_age(self) -> float:
        """Seconds since the snapshots were last checked against Redis. It grows while Redis is down."""
        return time.monotonic() - self._snapshots.refreshed_at

    def close(self) -> None:
        """Stops the background thread. Later calls raise BanditError."""
        _open_deciders.discard(self)
        self._stop()
        self._snapshots = Snapshots(Store(self._settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _chooser(self, experiment: str, unit: str | int | None) -> Chooser:
        if (chooser := self._snapshots.catalog.choosers.get(experiment)) is None:
            if not self._stop.alive:
                raise BanditError("this Decider is closed")
            chooser = self._snapshots.chooser(str(experiment))
        if unit is not None and chooser.experiment.sticky:
            raise InvalidInput(
                "unit: a sticky experiment asks Redis for each unit, so it works over HTTP only"
            )
        return chooser

    def _follow(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._stop: weakref.finalize[[], Decider] = weakref.finalize(self, snapshots.stop)
        snapshots.start()

    def _restart_after_fork(self) -> None:
        """The child has no thread, and must share no connection, lock or random stream."""
        self._stop.detach()
        inherited = self._snapshots
        snapshots = Snapshots(Store(self._settings, TIMEOUT_SECONDS), inherited.catalog.copy())
        snapshots.refreshed_at = inherited.refreshed_at
        self._follow(snapshots)


def _hasher_from(store: Store) -> UnitHasher | None:
    """None only if the namespace has no key yet, and Redis takes no writes from this account."""
    try:
        return read_unit_hasher(store)
    except BanditError as error:
        if key := find_unit_key(store):
            return UnitHasher(key)
        _log.warning("decisions will have no unit_hash, since no unit key could be made: %s", error)
        return None


def _restart_all() -> None:
    for decider in list(_open_deciders):
        decider._restart_after_fork()


os.register_at_fork(after_in_child=_restart_all)
