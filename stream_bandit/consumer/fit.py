"""Fit: turns the counts of this consumer's experiments into posteriors, and publishes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from stream_bandit import times
from stream_bandit.consumer import metrics
from stream_bandit.consumer.allocations import AllocationPublisher
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.history import HistoryPublisher
from stream_bandit.consumer.shards import Shards
from stream_bandit.counts.retirement import of_arms
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.unlisted import unlisted_warning
from stream_bandit.models.fitting import advance, fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.pacing import CpuBudget, Timer
from stream_bandit.store.checkpoints import read_progress, shard_of
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.failures import RETRY
from stream_bandit.store.published import read_posterior, write_posteriors
from stream_bandit.store.sweep import sweep

# Full fits may take this share of the time. Between an experiment's fits, new counts advance its posterior.
_FIT_SHARE = 0.1
_BURST_SECONDS = 0.1
# Time alone changes a posterior, as clicks fall due. Such refits slow down as an experiment stays quiet.
_QUIET_REFITS = times.SECOND, 10 * times.MINUTE
# In a backlog the counts are old anyway, and catching up comes first.
_BACKLOG_UPDATE_SECONDS = 5.0
_SWEEP_SECONDS = 600
_MOST_PROBLEMS = 20
# Three quarters of the largest value that Redis takes by default.
_LARGE_COUNTS_BYTES = 384 << 20


@dataclass
class _Fitted:
    stored: StoredExperiment
    posterior: Posterior | None
    # In the streams' time. Counts that came since the last full fit make it due at once.
    due_at: int = 0
    changed_at: int = 0
    # Order among those that are due; 0 comes first, and must not be advanced from the posterior that it has.
    fitted_at: float = 0.0
    warning: str | None = None


class Fitter:
    """`step` may be called again after it raises Unavailable, and goes on where it stopped."""

    def __init__(self, uses: Dependencies) -> None:
        self._store, self._failures = uses.store, uses.failures
        self._clock, self._broker_clock = uses.clock, uses.broker_clock
        self._shard_count = uses.installation.shuffle_partitions
        self._shards = Shards(uses.store, self._shard_count)
        self._definitions = watch_experiments(uses.store)
        self._allocations = AllocationPublisher(uses)
        self._history = HistoryPublisher(uses)
        self._owned: set[int] = set()
        self._is_reconciled = False
        self._experiments: dict[str, _Fitted] = {}
        self._added: dict[str, list[Counts]] = {}
        self._unpublished: dict[str, Posterior] = {}
        self._progress = 0
        self._budget = CpuBudget(_FIT_SHARE, _BURST_SECONDS, uses.clock)
        self._backlog_timer = Timer(_BACKLOG_UPDATE_SECONDS, uses.clock)
        self._sweep_timer = Timer(_SWEEP_SECONDS, uses.clock)
        self._sweep_timer.restart()

    def step(self, shards: Iterable[int], in_backlog: bool) -> None:
        """The owner of a shuffle partition also owns the shard of experiments with that number."""
        self._reconcile(set(shards))
        self._history.tick()
        if self._owned:
            # Progress is read first, so that the counts are at least as new as it is.
            self._progress = read_progress(self._store)
            self._shards.follow(self._added)
            if not in_backlog or self._backlog_timer.is_due:
                self._update()
            self._publish()
            self._shards.checkpoint_one(self._tidy)
        # Late clicks leave counts for a generation that a reset has ended.
        if 0 in self._owned and self._sweep_timer.is_due:
            sweep(self._store, self._shard_count)
            self._sweep_timer.restart()
        self._allocations.tick(self._broker_clock.now())

    @property
    def problems(self) -> list[str]:
        named = (
            (one.stored.definition.name, one.warning) for one in self._experiments.values() if one.warning
        )
        own = [f"experiment {name!r}: {warning}" for name, warning in islice(named, _MOST_PROBLEMS)]
        return own + self._history.problems

    def close(self) -> None:
        self._allocations.close()
        self._history.close()

    def _reconcile(self, owned: set[int]) -> None:
        reloaded = self._shards.own(owned)
        if reloaded or owned != self._owned:
            self._owned, self._is_reconciled = owned, False
            for generation in list(self._experiments):
                if shard_of(generation, self._shard_count) not in owned - reloaded:
                    self._forget(generation)
        if self._definitions.refresh():
            self._is_reconciled = False
        if self._is_reconciled:
            return
        defined = {
            one.generation: one
            for one in self._definitions.current.values()
            if self._shards.owns(one.generation)
        }
        for generation in self._experiments.keys() - defined.keys():
            self._forget(generation)
        for generation, stored in defined.items():
            known = self._experiments.get(generation)
            if known is None or known.stored.version != stored.version:
                posterior = known.posterior if known else read_posterior(self._store, generation)
                self._experiments[generation] = _Fitted(stored, posterior)
                self._history.note_change(stored.definition.name)
                self._backlog_timer.make_due()
        self._is_reconciled = True

    def _forget(self, generation: str) -> None:
        self._history.forget(self._experiments.pop(generation).stored.definition.name)
        self._unpublished.pop(generation, None)
        self._allocations.forget(generation)

    def _update(self) -> None:
        added, self._added = self._added, {}
        self._backlog_timer.restart()
        now = self._progress or self._broker_clock.now()
        for generation in added.keys() & self._experiments.keys():
            self._experiments[generation].due_at, self._experiments[generation].changed_at = 0, now
        due = [
            name for name, one in self._experiments.items() if one.due_at <= now and self._shards.owns(name)
        ]
        overdraw_until = self._clock.monotonic() + _BURST_SECONDS
        for generation in sorted(due, key=lambda name: self._experiments[name].fitted_at):
            one = self._experiments[generation]
            try:
                # A new definition cannot be advanced from the old one's posterior, so it may overdraw.
                may_overdraw = not one.fitted_at and self._clock.monotonic() < overdraw_until
                if may_overdraw or not self._budget.rest_seconds:
                    self._fit(one, now)
                elif one.fitted_at and one.posterior and generation in added:
                    delta = of_arms(Counts.sum(added[generation]))
                    self._adopt(one, advance(one.stored.definition, one.posterior, delta))
            except Exception as error:
                self._failures.note("fit", one.stored.definition.name, error)
                one.due_at = min(one.due_at, now + RETRY)
                metrics.FIT_FAILURES.inc()

    def _fit(self, one: _Fitted, now: int) -> None:
        one.fitted_at, one.changed_at = self._clock.monotonic(), one.changed_at or now
        quickest, slowest = _QUIET_REFITS
        one.due_at = now + min(max((now - one.changed_at) // 4, quickest), slowest)
        with self._budget.spending(), metrics.FIT_SECONDS.time():
            counts = of_arms(self._counts_of(one.stored.generation))
            one.warning = None
            if not one.stored.archived:
                one.warning = unlisted_warning(one.stored.definition, counts) or _size_warning(counts)
            self._adopt(one, fit(one.stored.definition, counts, now, one.posterior))

    def _adopt(self, one: _Fitted, posterior: Posterior) -> None:
        one.posterior = self._unpublished[one.stored.generation] = posterior

    def _counts_of(self, generation: str) -> Counts:
        known = self._experiments.get(generation)
        return self._shards.counts_of(generation, known.stored.definition if known else None, self._progress)

    def _tidy(self, generation: str) -> None:
        """Counts that cannot be folded are stored as they are, since they hold back the whole shard's checkpoint."""
        known = self._experiments.get(generation)
        with self._failures.isolating("fit", known.stored.definition.name if known else generation):
            self._counts_of(generation)

    def _publish(self) -> None:
        if self._unpublished:
            write_posteriors(self._store, self._unpublished)
            for generation, posterior in self._unpublished.items():
                self._allocations.offer(self._experiments[generation].stored, posterior)
            self._unpublished = {}


def _size_warning(counts: Counts) -> str | None:
    if counts.nbytes < _LARGE_COUNTS_BYTES:
        return None
    return (
        f"its counts take {counts.nbytes >> 20} MiB, and Redis takes at most 512 MiB: "
        "split it into experiments with fewer arms or segments"
    )
