"""Reads from Redis all that a report is made from."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

from stream_bandit import times
from stream_bandit.analysis.report import build_report
from stream_bandit.analysis.shapes import Report
from stream_bandit.counts.retirement import of_arms, totals_by_arm
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.changes import UnknownExperiment
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.retirement import retire_idle
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_with_retired
from stream_bandit.store.crowding import read_crowded
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from stream_bandit.store.published import read_posterior

_SHARE, _MOST_WORKERS = 100, 8


class Results(NamedTuple):
    stored: StoredExperiment
    counts: Counts
    posterior: Posterior
    # The retired arms' lifetime totals.
    retired: Counts | None = None
    # Of limits that are exceeded now.
    warnings: Sequence[str] = ()

    def report(self, now: int) -> Report:
        return build_report(self.stored, self.counts, self.posterior, now, self.retired, self.warnings)


def find_experiment(store: Store, name: str) -> StoredExperiment:
    """Archived experiments are found too."""
    if (stored := read_experiment(store, name)) is None:
        # A missing namespace is the better explanation.
        read_installation(store)
        raise UnknownExperiment(name)
    return stored


def read_results(store: Store, stored: StoredExperiment) -> Results:
    return next(read_all_results(store, [stored]))


def read_report(store: Store, name: str) -> Report:
    return read_results(store, find_experiment(store, name)).report(times.now())


def read_reports(settings: Settings, experiments: Sequence[StoredExperiment]) -> list[Report]:
    """Each takes some milliseconds of CPU, so many are shared out among processes."""
    work, shares = partial(_reports_of, settings), list(batched(experiments, _SHARE, strict=False))
    if (workers := min(len(shares) // 2, os.process_cpu_count() or 1, _MOST_WORKERS)) < 2:
        return work(experiments)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        return list(chain.from_iterable(pool.map(work, shares)))


def _reports_of(settings: Settings, experiments: Sequence[StoredExperiment]) -> list[Report]:
    with closing(Store(settings)) as store:
        return [results.report(times.now()) for results in read_all_results(store, experiments)]


def read_all_results(store: Store, experiments: Sequence[StoredExperiment]) -> Iterator[Results]:
    crowded, tables = read_crowded(store, times.now()), read_with_retired(store, experiments, "lifetime")
    for stored, (counts, retired) in zip(experiments, tables, strict=True):
        # The consumer has retired these too, but Redis shows that only from its next checkpoint.
        staying, retiring = retire_idle(stored.definition, counts)
        if retiring:
            retired.add(totals_by_arm(retiring, None))
        warnings = [quota.warning for quota in crowded.get(stored.generation, ())]
        yield Results(stored, staying, _posterior_of(store, stored, staying), retired, warnings)


def _posterior_of(store: Store, stored: StoredExperiment, counts: Counts) -> Posterior:
    """It is fitted here, as the stored one may be a moment older than the counts.

    A contextual fit can take half a second, so there the stored one stands.
    """
    previous = read_posterior(store, stored.generation)
    if stored.definition.is_contextual and previous and previous.weights:
        return previous
    return fit(stored.definition, of_arms(counts), counts.folded_at, previous)
