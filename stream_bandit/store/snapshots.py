"""Keeps a catalog up to date with the experiments and posteriors in Redis."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping

from stream_bandit import times
from stream_bandit.decisions.catalog import Catalog
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.experiments.changes import UnknownExperiment
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.posterior import Posterior
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.failures import Failure, FailureLog, describe
from stream_bandit.store.installation import read_installation
from stream_bandit.store.published import watch_posteriors
from stream_bandit.store.versioned import any_changed

TIMEOUT_SECONDS = 2.0
_REFRESH_SECONDS = 0.05
_RETRY_SECONDS = 0.25
_SWEEP_SECONDS = 10

_log = logging.getLogger("stream_bandit.snapshots")

Fallback = Callable[[], Iterable[tuple[StoredExperiment, Posterior]]]


class Snapshots:
    """While Redis is down or empty, the catalog stays as it last was.

    `fallback` gives the first snapshots if Redis cannot. `on_change` is told of choosers with a new posterior.
    `problem` says why the last refresh failed.
    """

    def __init__(
        self,
        store: Store,
        catalog: Catalog | None = None,
        fallback: Fallback | None = None,
        on_change: Callable[[Iterable[Chooser]], None] = lambda _: None,
    ) -> None:
        self.catalog = catalog or Catalog()
        self.is_loaded = catalog is not None
        self.problem: str | None = None
        self.refreshed_at = time.monotonic()
        self.failures = FailureLog()
        self._store = store
        self._fallback = fallback
        self._on_change = on_change
        self._experiments = watch_experiments(store, lenient=True)
        self._posteriors = watch_posteriors(store)
        self._refreshing = threading.Lock()
        self._stopping = threading.Event()

    def chooser(self, name: str) -> Chooser:
        if chooser := self.catalog.choosers.get(name):
            return chooser
        if not self.is_loaded:
            raise Unavailable(self.why_not_loaded)
        if error := self.catalog.failed.get(name) or self._experiments.unreadable.get(name):
            raise Unavailable(str(Failure(name, "serve", describe(error))))
        raise UnknownExperiment(name)

    @property
    def why_not_loaded(self) -> str:
        return f"no snapshots are loaded yet: {self.problem or 'starting'}"

    def refresh(self) -> None:
        """Blocks on Redis, and raises BanditError if it cannot be read."""
        with self._refreshing:
            # One round trip, on which an idle process spends most of its time.
            if not self._experiments.current or any_changed(self._experiments, self._posteriors):
                self._read_changes()
            self.is_loaded, self.refreshed_at = True, time.monotonic()
            self._note_failures()

    def _note_failures(self) -> None:
        failed = self.catalog.failed | self._experiments.unreadable
        if unreadable := self._posteriors.unreadable:
            names = {stored.generation: name for name, stored in self._experiments.current.items()}
            failed |= {names[generation]: unreadable[generation] for generation in unreadable.keys() & names}
        for name, error in failed.items():
            self.failures.note("serve", name, error)
        self.failures.publish(self._store)

    def _read_changes(self) -> None:
        are_definitions_new = bool(self._experiments.refresh())
        if not self._experiments.current:
            # Tells a namespace that has no experiments yet from a Redis that was wiped.
            read_installation(self._store)
            if self.catalog.choosers:
                raise BanditError(f"Redis at {self._store.address} has lost the experiments")
        try:
            changed = self._posteriors.refresh()
        finally:
            # A pause must get through even if Redis fails before the posteriors are read.
            if are_definitions_new:
                self._update(self._experiments.current, self._posteriors.current)
        current = self._posteriors.current
        self._on_change(self.catalog.follow({key: current[key] for key in changed if key in current}))

    def _update(
        self, experiments: Mapping[str, StoredExperiment], posteriors: Mapping[str, Posterior]
    ) -> None:
        self.catalog.update(experiments, posteriors)
        self.is_loaded = True
        self._on_change(self.catalog.choosers.values())

    def start(self) -> None:
        threading.Thread(target=self._follow, name="stream-bandit-snapshots", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _follow(self) -> None:
        swept_at, pause = time.monotonic(), 0.0
        while not self._stopping.wait(pause):
            self._note(self._try(self.refresh))
            if not self.is_loaded and self._fallback and (failure := self._try(self._load_fallback)):
                _log.debug("the allocations topic cannot be read either", extra={"reason": failure})
            pause = _RETRY_SECONDS if self.problem else _REFRESH_SECONDS
            if time.monotonic() - swept_at > _SWEEP_SECONDS:
                swept_at = time.monotonic()
                for chooser in self.catalog.choosers.values():
                    chooser.forget_idle(times.now())
        self._store.close()

    def _load_fallback(self) -> None:
        snapshots = list(self._fallback()) if self._fallback else []
        with self._refreshing:
            if snapshots and not self.is_loaded:
                self._update(
                    {stored.definition.name: stored for stored, _ in snapshots},
                    {stored.generation: posterior for stored, posterior in snapshots},
                )
                _log.warning("started from the allocations topic", extra={"experiments": len(snapshots)})

    def _try(self, step: Callable[[], None]) -> str | None:
        try:
            step()
        except BanditError as error:
            return str(error)
        except Exception as error:
            # If this thread ended, decisions would go stale without a word.
            _log.exception("a refresh failed")
            return repr(error)
        return None

    def _note(self, problem: str | None) -> None:
        if problem and not self.problem:
            _log.warning("snapshots cannot be refreshed", extra={"reason": problem})
        elif self.problem and not problem:
            _log.info("snapshots are being refreshed again")
        self.problem = problem
