"""Changes experiments in Redis: read, change, and write only if no one else has written meanwhile."""

import random
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from stream_bandit.errors import InvalidInput, Unavailable
from stream_bandit.experiments.changes import (
    UnknownExperiment,
    check_compatible,
    differences,
    keep_unmentioned,
    quoted,
)
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import read_experiment, read_experiments, write_experiments
from stream_bandit.store.installation import read_installation
from stream_bandit.store.presence import server_time
from stream_bandit.store.sweep import sweep
from stream_bandit.store.versioned import new_version

_ATTEMPTS = 50


class Change(NamedTuple):
    before: StoredExperiment | None
    after: StoredExperiment

    @property
    def action(self) -> str:
        if self.before is None:
            return "created"
        if self.before.version == self.after.version:
            return "unchanged"
        if self.before.generation != self.after.generation:
            return "reset"
        if self.before.archived != self.after.archived:
            return "archived" if self.after.archived else "restored"
        return "updated"

    @property
    def differences(self) -> list[str]:
        if self.action == "unchanged":
            return []
        return differences(self.before.definition if self.before else None, self.after.definition)


Precondition = Callable[[StoredExperiment | None], None]


def apply_experiments(
    store: Store,
    experiments: Sequence[Experiment],
    grace: int,
    reset: Collection[str] = (),
    dry_run: bool = False,
    precondition: Precondition | None = None,
) -> list[Change]:
    """Creates or updates all of the experiments or none. Those named in `reset` start from no counts."""
    installation = read_installation(store)

    def plan(wanted: Experiment, before: StoredExperiment | None) -> Change:
        if precondition:
            precondition(before)
        try:
            installation.check_window(wanted.window, grace)
            if before is None:
                return Change(None, _first_version(wanted))
            wanted = keep_unmentioned(before.definition, wanted)
            if wanted.name in reset:
                return Change(before, _first_version(wanted, reset_at=server_time(store)))
            return _revised(before, wanted)
        except InvalidInput as error:
            if len(experiments) == 1:
                raise
            raise type(error)(f"{quoted(wanted.name)}: {error}") from None

    def plan_all() -> list[Change]:
        stored = read_experiments(store, [experiment.name for experiment in experiments])
        return [plan(experiment, stored.get(experiment.name)) for experiment in experiments]

    if dry_run:
        return plan_all()
    changes = _write(store, plan_all)
    if retired := [before.generation for before, _ in changes if before and before.definition.name in reset]:
        # The reset stands whatever happens here, and consumers sweep too.
        with suppress(Unavailable):
            sweep(store, installation.shuffle_partitions, retired)
    return changes


def update_experiment(
    store: Store,
    name: str,
    change: Callable[[Experiment], Experiment],
    precondition: Precondition | None = None,
) -> StoredExperiment:
    """`change` may be called more than once. Raises UnknownExperiment, also for an archived one."""

    def plan() -> list[Change]:
        before = _read(store, name, precondition)
        if before is None or before.archived:
            raise UnknownExperiment(name)
        return [_revised(before, change(before.definition))]

    return _write(store, plan)[0].after


def archive_experiment(store: Store, name: str, precondition: Precondition | None = None) -> StoredExperiment:
    """Stops it being served, and keeps its counts. Applying it again restores it."""

    def plan() -> list[Change]:
        if (before := _read(store, name, precondition)) is None:
            raise UnknownExperiment(name)
        return [_revised(before, before.definition, archived=True)]

    return _write(store, plan)[0].after


def _read(store: Store, name: str, precondition: Precondition | None) -> StoredExperiment | None:
    stored = read_experiment(store, name)
    if precondition:
        precondition(stored)
    return stored


def _first_version(definition: Experiment, reset_at: int = 0) -> StoredExperiment:
    generation, version = new_version(), new_version()
    return StoredExperiment(definition=definition, generation=generation, version=version, reset_at=reset_at)


def _revised(before: StoredExperiment, definition: Experiment, archived: bool = False) -> Change:
    check_compatible(before.definition, definition)
    # Comparing the texts settles most cases, and is far quicker than listing no differences.
    is_same = before.definition.model_dump_json() == definition.model_dump_json()
    if archived == before.archived and (is_same or not differences(before.definition, definition)):
        return Change(before, before)
    changed = {"definition": definition, "version": new_version(), "archived": archived}
    return Change(before, before.model_copy(update=changed))


def _write(store: Store, plan: Callable[[], list[Change]]) -> list[Change]:
    for attempt in range(_ATTEMPTS):
        changes = plan()
        changed = [change for change in changes if change.action != "unchanged"]
        expected = {after.definition.name: before.version if before else "" for before, after in changed}
        if not changed or write_experiments(store, [change.after for change in changed], expected):
            return changes
        time.sleep(random.uniform(0, 0.002 * attempt))
    raise Unavailable("others keep changing the same experiments; try again")
