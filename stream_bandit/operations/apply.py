"""Changes experiments in Redis: read, change, and write only if no one else has written meanwhile."""

import getpass
import os
import random
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from stream_bandit.errors import InvalidInput, Unavailable
from stream_bandit.experiments.changes import UnknownExperiment, check_compatible, keep_unmentioned, quoted
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.experiments.edits import Edit, edits_between
from stream_bandit.experiments.history import Action, Author, HistoryEntry, reverted, up_to
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import read_experiment, read_experiments, write_experiments
from stream_bandit.store.history import read_history
from stream_bandit.store.installation import read_installation
from stream_bandit.store.presence import server_time
from stream_bandit.store.sweep import sweep
from stream_bandit.store.versioned import new_version
from stream_bandit.times import format_time

_ATTEMPTS = 50


@dataclass
class Change:
    before: StoredExperiment | None
    after: StoredExperiment
    is_revert: bool = False

    @property
    def action(self) -> Action | Literal["unchanged"]:
        if self.before is None:
            return "created"
        if self.before.version == self.after.version:
            return "unchanged"
        if self.before.generation != self.after.generation:
            return "reset"
        if self.before.archived != self.after.archived:
            return "archived" if self.after.archived else "restored"
        return "reverted" if self.is_revert else "updated"

    @cached_property
    def edits(self) -> list[Edit]:
        return [] if self.before is self.after else edits_between(self.before, self.after)

    def entry(self, author: Author, now: int) -> HistoryEntry:
        action = self.action
        assert action != "unchanged"
        return HistoryEntry(
            version=self.after.version,
            previous=self.before.version if self.before else None,
            time=format_time(now),
            by=author.by,
            via=author.via,
            action=action,
            edits=self.edits,
        )


Precondition = Callable[[StoredExperiment | None], None]


def local_author(via: str) -> Author:
    """Whoever runs this process."""
    try:
        return Author(getpass.getuser(), via)
    except OSError:
        # A container's user may have no name.
        return Author(f"user {os.getuid()}", via)


@dataclass(frozen=True)
class Editor:
    """Makes changes in one author's name, and records each in its experiment's history.

    `precondition` sees each experiment as it is read, and `review` all the changes before they are written. Either
    may raise to stop them, and may be called more than once."""

    store: Store
    grace: int
    author: Author
    dry_run: bool = False
    precondition: Precondition = lambda _stored: None
    review: Callable[[list[Change]], None] = lambda _changes: None

    def apply(self, experiments: Sequence[Experiment], reset: Collection[str] = ()) -> list[Change]:
        """Creates or updates all of the experiments or none. Those named in `reset` start from no counts."""
        installation = read_installation(self.store)

        def plan(wanted: Experiment, before: StoredExperiment | None) -> Change:
            self.precondition(before)
            try:
                installation.check_window(_longest_wait(wanted), self.grace)
                if before is None:
                    return Change(None, _first_version(wanted))
                wanted = keep_unmentioned(before.definition, wanted)
                if wanted.name in reset:
                    return Change(before, _first_version(wanted, reset_at=server_time(self.store)))
                return self._revised(before, wanted, archived=False)
            except InvalidInput as error:
                if len(experiments) == 1:
                    raise
                raise type(error)(f"{quoted(wanted.name)}: {error}") from None

        def plan_all() -> list[Change]:
            stored = read_experiments(self.store, [experiment.name for experiment in experiments])
            return [plan(experiment, stored.get(experiment.name)) for experiment in experiments]

        changes = self._write(plan_all)
        ended = [change.before.generation for change in changes if change.before and change.action == "reset"]
        if ended and not self.dry_run:
            # The reset stands whatever happens here, and consumers sweep too.
            with suppress(Unavailable):
                sweep(self.store, installation.shuffle_partitions, ended)
        return changes

    def update(self, name: str, change: Callable[[Experiment], Experiment]) -> Change:
        """`change` may be called more than once. Raises UnknownExperiment, also for an archived one."""

        def plan(before: StoredExperiment) -> Change:
            if before.archived:
                raise UnknownExperiment(name)
            return self._revised(before, change(before.definition), archived=False)

        return self._write_one(name, plan)

    def set_archived(self, name: str, archived: bool) -> Change:
        """An archived experiment is not served, and keeps its counts."""
        return self._write_one(name, lambda before: self._revised(before, before.definition, archived))

    def revert(self, name: str, to: str | None = None) -> Change:
        """Goes back to the version that begins with `to`, or else undoes the last change. That is a change too."""

        def plan(before: StoredExperiment) -> Change:
            history = read_history(self.store, name)
            # Changes made since `before` was read will fail the write, which is then planned again.
            change = self._revised(before, *reverted(before, up_to(history, before.version), to))
            change.is_revert = True
            return change

        return self._write_one(name, plan)

    def _revised(self, before: StoredExperiment, definition: Experiment, archived: bool) -> Change:
        check_compatible(before.definition, definition)
        # A pause must go through whatever the topic keeps, so only a longer wait is checked.
        if not archived and (before.archived or _longest_wait(definition) > _longest_wait(before.definition)):
            read_installation(self.store).check_window(_longest_wait(definition), self.grace)
        changed = {"definition": definition, "version": new_version(), "archived": archived}
        change = Change(before, before.model_copy(update=changed))
        return change if change.edits else Change(before, before)

    def _write_one(self, name: str, plan: Callable[[StoredExperiment], Change]) -> Change:
        def read_and_plan() -> list[Change]:
            self.precondition(before := read_experiment(self.store, name))
            if before is None:
                raise UnknownExperiment(name)
            return [plan(before)]

        return self._write(read_and_plan)[0]

    def _write(self, plan: Callable[[], list[Change]]) -> list[Change]:
        for attempt in range(_ATTEMPTS):
            self.review(changes := plan())
            if self.dry_run or self._try_writing(changes):
                return changes
            time.sleep(random.uniform(0, 0.002 * attempt))
        raise Unavailable("others keep changing the same experiments; try again")

    def _try_writing(self, changes: list[Change]) -> bool:
        now = server_time(self.store)
        made = {one.after.definition.name: one for one in changes if one.action != "unchanged"}
        expected = {name: one.before.version if one.before else "" for name, one in made.items()}
        entries = {name: [one.entry(self.author, now)] for name, one in made.items()}
        return not made or write_experiments(
            self.store, [one.after for one in made.values()], expected, entries
        )


def apply_experiments(
    store: Store, experiments: Sequence[Experiment], grace: int, reset: Collection[str] = ()
) -> list[Change]:
    """As `apply --force` would, for a program's own experiments, such as the demo's."""
    return Editor(store, grace, local_author("apply")).apply(experiments, reset)


def _longest_wait(experiment: Experiment) -> int:
    return experiment.window + experiment.conversion_window


def _first_version(definition: Experiment, reset_at: int = 0) -> StoredExperiment:
    generation, version = new_version(), new_version()
    return StoredExperiment(definition=definition, generation=generation, version=version, reset_at=reset_at)
