"""What the dashboard's forms read, and the changes that they ask for."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from stream_bandit import times
from stream_bandit.analysis.reading import find_experiment
from stream_bandit.dashboard.changes import ShownEdits, shown_edits
from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.changes import parse_experiment, quoted, with_arm, with_fields, without_arm
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.experiments.history import Conflict, changes_since, overwritten
from stream_bandit.experiments.typos import look_alike
from stream_bandit.operations.apply import Change, Editor
from stream_bandit.store.connection import Store
from stream_bandit.store.history import read_history


class Form(Struct):
    version: str
    holdout: dict[str, Any] | None
    # The fields of the arm that was asked for, if it is listed. Its payload is JSON text.
    arm: dict[str, Any] | None


class FormResult(Struct):
    edits: ShownEdits
    # Effects that the author may not expect.
    cautions: list[str]


class _Request(Struct, tag_field="action", tag=str.lower, kw_only=True, forbid_unknown_fields=True):
    name: str
    # The version that the author saw. Whatever was changed since then is not overwritten.
    version: str | None = None
    dry_run: bool = False


class Create(_Request):
    fields: dict[str, Any]

    def make(self, editor: Editor) -> Change:
        def check_free(stored: StoredExperiment | None) -> None:
            if stored:
                raise InvalidInput(
                    f"name: an {'archived ' * stored.archived}experiment has this name already"
                )

        editor = dataclasses.replace(editor, precondition=check_free)
        return editor.apply([parse_experiment(self.fields | {"name": self.name})])[0]


class Set(_Request):
    fields: dict[str, Any]

    def change(self, current: Experiment) -> Experiment:
        return with_fields(current, **self.fields | {"name": self.name})


class AddArm(_Request, tag="add"):
    arm: str
    fields: dict[str, Any]

    def change(self, current: Experiment) -> Experiment:
        if self.arm in current.arms_by_name:
            raise InvalidInput("name: an arm has this name already")
        return with_arm(current, self.arm, _with_parsed_payload(self.fields))


class EditArm(_Request, tag="edit"):
    arm: str
    fields: dict[str, Any]

    def change(self, current: Experiment) -> Experiment:
        if self.arm not in current.arms_by_name:
            if not current.auto_arms:
                raise Conflict(f"{quoted(self.arm)} is no longer in this experiment.")
            if self.fields in ({}, {"paused": False}):
                return current
        return with_arm(current, self.arm, _with_parsed_payload(self.fields))


class RemoveArm(_Request, tag="remove"):
    arm: str

    def change(self, current: Experiment) -> Experiment:
        return without_arm(current, self.arm)


class Ship(_Request):
    """Leaves one arm as the only one that is served."""

    arm: str

    def change(self, current: Experiment) -> Experiment:
        now = times.now()
        if not current.usable_arms([self.arm], now):
            raise Conflict(f"{quoted(self.arm)} is no longer live.")
        needed = [self.arm, *([current.holdout.arm] if current.holdout else [])]
        arms = {arm.name: arm.model_dump() for arm in current.arms}
        arms |= {name: {"name": name} for name in needed if name not in arms}
        over = {arm.name for arm in current.arms if arm.end is not None and arm.end <= now}
        for name in arms.keys() - over - {self.arm}:
            arms[name]["paused"] = True
        return with_fields(current, arms=list(arms.values()), auto_arms=False)


class Archive(_Request):
    archived: bool

    def make(self, editor: Editor) -> Change:
        return editor.set_archived(self.name, self.archived)


class Revert(_Request):
    to: str

    def make(self, editor: Editor) -> Change:
        return editor.revert(self.name, self.to)


_AnyRequest = Create | Set | AddArm | EditArm | RemoveArm | Ship | Archive | Revert


def read_form(store: Store, name: str, arm: str | None) -> Form:
    stored = find_experiment(store, name)
    listed, holdout = stored.definition.arms_by_name.get(arm or ""), stored.definition.holdout
    fields = listed.model_dump() if listed else None
    if fields and fields["payload"] is not None:
        fields["payload"] = msgspec.json.format(msgspec.json.encode(fields["payload"])).decode()
    return Form(stored.version, holdout.model_dump() if holdout else None, fields)


def perform(editor: Editor, body: bytes) -> FormResult:
    """Raises InvalidInput, naming each wrong field, or Conflict."""
    try:
        request: _AnyRequest = msgspec.json.decode(body, type=_AnyRequest)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"body: {error}") from None

    def review(changes: list[Change]) -> None:
        _check_unseen(editor.store, request.version, *changes)

    editor = dataclasses.replace(editor, dry_run=request.dry_run, review=review)
    if isinstance(request, Create | Archive | Revert):
        change = request.make(editor)
    else:
        change = editor.update(request.name, request.change)
    return FormResult(shown_edits(change.edits), list(_cautions(change)))


def _check_unseen(store: Store, seen: str | None, change: Change) -> None:
    if seen is None or change.before is None or seen == change.before.version:
        return
    unseen = changes_since(read_history(store, change.after.definition.name), seen, change.before.version)
    for _, entry in overwritten(change.edits, unseen):
        who = f" by {quoted(entry.by)} ({entry.via})" if entry else ""
        raise Conflict(f"This was changed{who} after you opened it.")


def _with_parsed_payload(fields: dict[str, Any]) -> dict[str, Any]:
    """Text that is not JSON, and does not begin like it, is a payload as it stands."""
    if not isinstance(text := fields.get("payload"), str):
        return fields
    try:
        return fields | {"payload": msgspec.json.decode(text)}
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise InvalidInput(f"payload: {error}") from None
        return fields


def _cautions(change: Change) -> Iterator[str]:
    if change.before is None or change.after.archived:
        return
    before, after, now = change.before.definition, change.after.definition, times.now()
    live = [arm for arm in after.arms if arm.is_live(now)]
    if not live and not after.auto_arms and before.live_arms(now):
        yield "No arm will be live, so requests for this experiment will fail."
    if before.auto_arms and not after.auto_arms:
        yield "Arms that are not listed will no longer be served. A request that offers only those will fail."
    touched = {edit.arm for edit in change.edits if edit.field in (None, "value")}
    unvalued = [arm.name for arm in live if arm.value is None]
    if unvalued and len(unvalued) < len(live) and touched & {arm.name for arm in live}:
        others = f" and {len(unvalued) - 1:,} more" * (len(unvalued) > 1)
        yield f"With no bid, {quoted(unvalued[0])}{others} will get almost no traffic, unless requests give bids."
    if len(added := [arm for arm in after.arms if arm.name not in before.arms_by_name]) == 1:
        if twin := look_alike(before, added[0].name):
            yield f"There is an arm named {quoted(twin)} already. This would be another."
        if added[0].payload is None and any(arm.payload is not None for arm in before.arms):
            yield "Unlike other arms here, this one has no payload."
