"""`apply`: makes experiments what a file says, unless that would undo what was changed elsewhere."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from stream_bandit.experiments.changes import quoted, switches_in
from stream_bandit.experiments.definition import Experiment
from stream_bandit.experiments.history import Conflict, HistoryEntry, Overwritten, changes_since, overwritten
from stream_bandit.operations.apply import Change, Editor, local_author
from stream_bandit.store.connection import Store
from stream_bandit.store.history import Applied, read_applied, read_history, write_applied

_VIA = "apply"


class FileApplied(NamedTuple):
    changes: list[Change]
    # Why a run that is neither dry nor forced would have stopped.
    objection: str | None


def apply_file(
    store: Store,
    experiments: Sequence[Experiment],
    grace: int,
    reset: Collection[str] = (),
    dry_run: bool = False,
    force: bool = False,
) -> FileApplied:
    """Raises Conflict, and changes nothing, where the file is behind."""
    objection = None

    def review(changes: list[Change]) -> None:
        nonlocal objection
        objection = None if force else _objection(store, experiments, changes)
        if objection and not dry_run:
            raise Conflict(f"nothing was applied, since {objection}")

    changes = Editor(store, grace, local_author(_VIA), dry_run, review=review).apply(experiments, reset)
    if not dry_run:
        pairs = zip(experiments, changes, strict=True)
        write_applied(
            store, {one.name: Applied(change.after.version, switches_in(one)) for one, change in pairs}
        )
    return FileApplied(changes, objection)


def _objection(store: Store, experiments: Sequence[Experiment], changes: list[Change]) -> str | None:
    lines = []
    for wanted, change in zip(experiments, changes, strict=True):
        if found := _undone_by(store, wanted, change):
            lines += [f"{quoted(wanted.name)}:", *(f"  {one}" for one in found)]
    if not lines:
        return None
    advice = "Bring the file up to date, or give --force to apply it as it is."
    return "\n".join(["the file would undo changes that were made elsewhere.", *lines, advice])


def _undone_by(store: Store, wanted: Experiment, change: Change) -> list[Overwritten]:
    if change.before is None or not change.edits:
        return []
    # Under `arms: auto`, a pause that was lifted leaves a bare name on the list, which is served without it too.
    edits = [
        edit for edit in change.edits if not (wanted.auto_arms and edit.field is None and edit.old == {})
    ]
    history, applied = read_history(store, wanted.name), read_applied(store, wanted.name)
    if applied is None:
        return overwritten(edits, _since_last_apply(history))
    if not _is_a_dump(wanted):
        # Writing `paused: false` into a file is how an arm is resumed. Only one that stood there before is stale.
        deliberate = set(switches_in(wanted)) - set(applied.switches)
        edits = [edit for edit in edits if (edit.arm, edit.field) not in deliberate]
    unseen = changes_since(history, applied.version, change.before.version)
    return overwritten(edits, unseen and _since_last_apply(unseen))


def _since_last_apply(history: list[HistoryEntry]) -> list[HistoryEntry]:
    last = max((index for index, entry in enumerate(history) if entry.via == _VIA), default=-1)
    return history[last + 1 :]


def _is_a_dump(experiment: Experiment) -> bool:
    """What `GET /v1/experiments` gives spells out every field, and so means nothing by any one."""
    return experiment.model_fields_set == Experiment.model_fields.keys()
