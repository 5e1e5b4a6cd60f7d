"""What differs between two versions of an experiment, in a form that can be shown, stored and undone."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from stream_bandit.experiments.changes import parse_experiment, quoted
from stream_bandit.experiments.definition import Arm, Experiment, StoredExperiment

# These two stand in `Edit.field` beside the fields of a definition.
ARCHIVED = "archived"
ORDER = "order"


class Edit(Struct, omit_defaults=True):
    """Without an `arm`, the field is the experiment's. Without a `field`, the arm was added or removed whole.

    Values are as in an experiments file."""

    arm: str | None
    field: str | None
    old: Any
    new: Any
    # Where a removed arm stood.
    position: int = 0

    def __str__(self) -> str:
        """Begins with + for added, - for removed and ~ for changed."""
        arm = "" if self.arm is None else f"arm {quoted(self.arm)} "
        if self.field == ORDER:
            return "~ the order of the arms"
        if self.field:
            return f"~ {arm}{self.field}: {quoted(self.old)} -> {quoted(self.new)}"
        return f"{'-' if self.new is None else '+'} {arm}{quoted(self.new) if self.new else ''}".rstrip()


def edits_between(before: StoredExperiment | None, after: StoredExperiment) -> list[Edit]:
    """A new experiment is compared with the defaults."""
    old = before.definition if before else Experiment.model_construct(name=after.definition.name, arms=())
    old_fields = _fields_of(old, bool(before and before.archived))
    edits = list(_changed(None, old_fields, _fields_of(after.definition, after.archived)))
    old_arms, new_arms = old.arms_by_name, after.definition.arms_by_name
    for name, arm in new_arms.items():
        if name not in old_arms:
            edits.append(Edit(name, None, None, _details_of(arm)))
        # Comparing the texts settles most cases, and is far quicker than finding no differences.
        elif old_arms[name].model_dump_json() != arm.model_dump_json():
            edits += _changed(name, old_arms[name].model_dump(), arm.model_dump())
    for position, arm in enumerate(old.arms):
        if arm.name not in new_arms:
            edits.append(Edit(arm.name, None, _details_of(arm), None, position))
    old_order, new_order = [*filter(new_arms.get, old_arms)], [*filter(old_arms.get, new_arms)]
    if old_order != new_order:
        edits.append(Edit(None, ORDER, old_order, new_order))
    return edits


def undone(stored: StoredExperiment, changes: Iterable[list[Edit]]) -> tuple[Experiment, bool]:
    """The definition, and whether it was archived, before these changes. The newest comes first."""
    fields = _fields_of(stored.definition, stored.archived)
    arms = {arm.name: arm.model_dump() for arm in stored.definition.arms}
    order = list(arms)
    for edits in changes:
        removed = []
        for edit in edits:
            if edit.field == ORDER:
                order = list(edit.old)
            elif edit.field:
                (fields if edit.arm is None else arms[edit.arm])[edit.field] = edit.old
            elif edit.arm is not None and edit.new is None:
                arms[edit.arm] = {"name": edit.arm, **edit.old}
                removed.append((edit.position, edit.arm))
            elif edit.arm is not None:
                order.remove(edit.arm)
        for position, name in removed:
            order.insert(position, name)
    archived = fields.pop(ARCHIVED)
    return parse_experiment(fields | {"arms": [arms[name] for name in order]}), archived


def _fields_of(experiment: Experiment, archived: bool) -> dict[str, Any]:
    return experiment.model_dump(mode="json", exclude={"arms"}) | {ARCHIVED: archived}


def _details_of(arm: Arm) -> dict[str, Any]:
    return arm.model_dump(exclude_defaults=True, exclude={"name"})


def _changed(arm: str | None, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[Edit]:
    # Compared as text, since Python takes true and 1 in a payload as equal.
    return (
        Edit(arm, field, before[field], value)
        for field, value in after.items()
        if quoted(before[field]) != quoted(value)
    )
