"""Reads from Redis all that a report is made from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stream_bandit import times
from stream_bandit.analysis.report import build_report
from stream_bandit.analysis.shapes import Report
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.changes import UnknownExperiment
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_counts
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from stream_bandit.store.posteriors import read_posterior


class Results(NamedTuple):
    stored: StoredExperiment
    counts: Counts
    posterior: Posterior


def find_experiment(store: Store, name: str) -> StoredExperiment:
    """Archived experiments are found too."""
    if (stored := read_experiment(store, name)) is None:
        # A missing namespace is the better explanation.
        read_installation(store)
        raise UnknownExperiment(name)
    return stored


def read_results(store: Store, stored: StoredExperiment) -> Results:
    [counts] = read_counts(store, [stored])
    return _with_posterior(store, stored, counts)


def read_report(store: Store, name: str) -> Report:
    return build_report(*read_results(store, find_experiment(store, name)), times.now())


def read_reports(store: Store, experiments: Sequence[StoredExperiment]) -> Iterator[Report]:
    for stored, counts in zip(experiments, read_counts(store, experiments), strict=True):
        yield build_report(*_with_posterior(store, stored, counts), times.now())


def _with_posterior(store: Store, stored: StoredExperiment, counts: Counts) -> Results:
    """The posterior is fitted here, as the stored one may be a moment older than the counts.

    A contextual fit can take half a second, so there the stored one stands.
    """
    previous = read_posterior(store, stored.generation)
    if stored.definition.is_contextual and previous and previous.weights:
        return Results(stored, counts, previous)
    return Results(stored, counts, fit(stored.definition, counts, counts.folded_at, previous))
