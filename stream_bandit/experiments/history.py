"""The record of who changed an experiment, when and how; and what follows from it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.experiments.changes import IncompatibleChange, quoted
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.experiments.edits import ORDER, Edit, undone

FORMAT = 1

Action = Literal["created", "imported", "updated", "reverted", "archived", "restored", "reset"]
# An arm and a field, as in an Edit.
_Place = tuple[str | None, str | None]


class Author(NamedTuple):
    # An account on the machine, or the name of an API key.
    by: str
    # A command's name, `http` or `dashboard`.
    via: str


class HistoryEntry(msgspec.Struct, kw_only=True):
    """One change, as it is stored and as `history --json` prints it. A history has the oldest first."""

    format: int = FORMAT
    version: str
    previous: str | None
    time: str
    by: str
    via: str
    action: Action
    edits: list[Edit]

    @property
    def signature(self) -> str:
        return f"by {quoted(self.by)} ({self.via}) at {self.time}"


class History(msgspec.Struct):
    changes: list[HistoryEntry]


class Conflict(BanditError):
    """The change would undo or overwrite another, which its author had not seen."""


class Overwritten(NamedTuple):
    edit: Edit
    # The change that it would overwrite, if that is on record.
    entry: HistoryEntry | None

    def __str__(self) -> str:
        return f"{self.edit}, changed {self.entry.signature}" if self.entry else str(self.edit)


def up_to(history: Sequence[HistoryEntry], version: str) -> Sequence[HistoryEntry]:
    """Without any changes that came after `version`."""
    return history[: next((index for index, entry in enumerate(history) if entry.previous == version), None)]


def changes_since(history: Sequence[HistoryEntry], version: str, current: str) -> list[HistoryEntry] | None:
    """Those that led from `version` to `current`. None if any is not on record: history is trimmed, and older
    releases keep none."""
    entries: list[HistoryEntry] = []
    reached: str | None = current
    for entry in reversed(history):
        if reached == version or entry.version != reached:
            break
        entries.append(entry)
        reached = entry.previous
    return entries[::-1] if reached == version else None


def overwritten(edits: Iterable[Edit], unseen: Sequence[HistoryEntry] | None) -> list[Overwritten]:
    """Those of `edits` that alter what the `unseen` changes set. If those are not known, any edit may."""
    edits = [edit for edit in edits if edit.field != ORDER]
    if unseen is None:
        return [Overwritten(edit, None) for edit in edits]
    setters = _setters(unseen)
    # Removing an arm overwrites a change to any of its fields, except a pause, which it only makes final.
    setters |= {(arm, None): entry for (arm, field), entry in setters.items() if field != "paused"}
    return [Overwritten(edit, found) for edit in edits if (found := setters.get((edit.arm, edit.field)))]


def _setters(entries: Sequence[HistoryEntry]) -> dict[_Place, HistoryEntry]:
    """The last change to each place, unless that put it back as it was."""
    first: dict[_Place, str] = {}
    setters: dict[_Place, HistoryEntry] = {}
    for entry in entries:
        for place, old, new in (part for edit in entry.edits for part in _parts_of(edit)):
            setters[place] = entry
            if first.setdefault(place, quoted(old)) == quoted(new):
                del setters[place]
    return setters


def _parts_of(edit: Edit) -> Iterator[tuple[_Place, object, object]]:
    """Each place that it changes, with the old and the new value."""
    if edit.field:
        yield (edit.arm, edit.field), edit.old, edit.new
    else:
        yield (edit.arm, None), edit.old is not None, edit.new is not None
        old, new = edit.old or {}, edit.new or {}
        yield from (((edit.arm, field), old.get(field), new.get(field)) for field in old | new)


def reverted(
    stored: StoredExperiment, history: Sequence[HistoryEntry], to: str | None
) -> tuple[Experiment, bool]:
    """The definition, and whether it was archived, at the version `to`, or else before the last change."""
    if to is not None:
        if (entries := changes_since(history, _version_named(history, to), stored.version)) is None:
            raise InvalidInput("to: not every change since that version is on record")
        return undone(stored, (entry.edits for entry in reversed(entries)))
    if not history or history[-1].version != stored.version:
        raise InvalidInput(f"the last change to {quoted(stored.definition.name)} is not on record")
    if history[-1].action == "reset":
        raise IncompatibleChange(
            "to: a reset cannot be undone, since the old counts are deleted. Name a version to get its definition back"
        )
    if history[-1].action in ("created", "imported"):
        return stored.definition, True
    return undone(stored, [history[-1].edits])


def _version_named(history: Sequence[HistoryEntry], start: str) -> str:
    versions = {version for entry in history for version in (entry.version, entry.previous) if version}
    found = [version for version in versions if start and version.startswith(start)]
    if len(found) != 1:
        raise InvalidInput(
            f"to: {'several versions begin' if found else 'no version begins'} with {quoted(start)}"
        )
    return found[0]
