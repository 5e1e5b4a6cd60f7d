"""Changes, cut down to what a page can show."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stream_bandit.experiments.changes import quoted
from stream_bandit.experiments.edits import ORDER, Edit
from stream_bandit.experiments.history import Action, HistoryEntry
from stream_bandit.times import parse_time

_EDITS = 12
_PAYLOAD_LENGTH = 200


class ShownEdits(Struct):
    """The first of `total`. Payloads are JSON text, since a browser would round their long numbers."""

    first: list[Edit]
    total: int


class ShownChange(Struct):
    version: str
    previous: str | None
    time: int
    by: str
    via: str
    action: Action
    edits: ShownEdits


def shown_change(entry: HistoryEntry) -> ShownChange:
    who = entry.by, entry.via
    return ShownChange(
        entry.version, entry.previous, parse_time(entry.time), *who, entry.action, shown_edits(entry.edits)
    )


def shown_edits(edits: Sequence[Edit]) -> ShownEdits:
    first = [
        replace(edit, old=_shown(edit.field, edit.old), new=_shown(edit.field, edit.new))
        for edit in edits[:_EDITS]
    ]
    return ShownEdits(first, len(edits))


def _shown(field: str | None, value: Any) -> Any:
    if value is None or field == ORDER:
        return None
    if field is None:
        return {name: _shown(name, part) for name, part in value.items()}
    if field != "payload":
        return value
    text = quoted(value)
    return text if len(text) <= _PAYLOAD_LENGTH else f"{text[:_PAYLOAD_LENGTH]}…"
