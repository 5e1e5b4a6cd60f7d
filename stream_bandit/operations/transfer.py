"""`export` and `import`: experiments and their counts, as one JSON file."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from pydantic import ValidationError

from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.counts.pairs import Pairs
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.errors import BanditError, InvalidInput, describe_invalid
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_counts
from stream_bandit.store.experiments import read_experiments, write_experiments
from stream_bandit.store.joins import upgrade_layout
from stream_bandit.store.ledger import append_delta
from stream_bandit.store.replays import Replay, read_replays, restore_replays
from stream_bandit.store.sweep import spared
from stream_bandit.store.versioned import new_version

FORMAT = 2

_Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Column(msgspec.Struct):
    """Parallel lists: an index into `cells`, a bucket's start in epoch milliseconds, and the sum."""

    cell: list[_Natural]
    start: list[_Natural]
    value: list[float]


class _Exported(msgspec.Struct):
    definition: dict[str, Any]
    archived: bool
    cells: list[Cell]
    columns: dict[str, _Column]
    # A contextual experiment's sums of products, as they are stored.
    contexts: bytes | None = None
    # The logs that are in these counts already.
    replays: list[Replay] = []
    # The sums by arm and rival, as they are stored.
    pairs: list[bytes] | None = None


class _Imported(NamedTuple):
    stored: StoredExperiment
    counts: Counts
    replays: list[Replay]


class _Versioned(msgspec.Struct):
    format: int


class _File(_Versioned):
    # Each is an _Exported.
    experiments: list[msgspec.Raw]


def export_experiments(settings: Settings, path: Path) -> int:
    """Returns how many were written."""
    with closing(Store(settings)) as store:
        experiments = [*read_experiments(store).values()]
        exported = [
            # Encoded one by one, since lists of numbers take several times the memory of their text.
            msgspec.Raw(msgspec.json.encode(_export(stored, counts, read_replays(store, stored.generation))))
            for stored, counts in zip(experiments, read_counts(store, experiments), strict=True)
        ]
    try:
        path.write_bytes(msgspec.json.encode(_File(FORMAT, exported)))
    except OSError as error:
        raise BanditError(f"{path}: {error.strerror}") from None
    return len(exported)


def import_experiments(settings: Settings, path: Path) -> int:
    """All or none. Only new names are taken, so that no count can be added twice."""
    read = _read(path)
    with closing(Store(settings)) as store:
        installation = upgrade_layout(store)
        names = [one.stored.definition.name for one in read]
        if taken := read_experiments(store, names):
            some = ", ".join(map(repr, list(taken)[:5])) + " and more" * (len(taken) > 5)
            raise BanditError(f"nothing was imported: this namespace has {some} already")
        for one in read:
            installation.check_window(one.stored.definition.window, settings.grace)
        # Counts first: until the definitions follow, nothing can reach them.
        with spared(store, [one.stored.generation for one in read]):
            for stored, counts, replays in read:
                append_delta(store, {stored.generation: counts})
                restore_replays(store, stored.generation, replays)
            if not write_experiments(store, [one.stored for one in read], dict.fromkeys(names, "")):
                raise BanditError("nothing was imported: one of the experiments was created meanwhile")
    return len(read)


def _export(stored: StoredExperiment, counts: Counts, replays: list[Replay]) -> _Exported:
    columns = {name: _Column(*(part.tolist() for part in counts.column(name))) for name in counts.columns}
    definition = stored.definition.model_dump(mode="json", exclude_none=True)
    contexts = counts.contexts.encode() if counts.contexts else None
    pairs = counts.pairs.encode() if counts.pairs else None
    return _Exported(definition, stored.archived, counts.cells, columns, contexts, replays, pairs)


def _read(path: Path) -> list[_Imported]:
    try:
        text = path.read_text("utf-8-sig")
        if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise ValueError(f"it has format {found}, and this release reads {FORMAT}")
        encoded = msgspec.json.decode(text, type=_File).experiments
        read = [_restore(msgspec.json.decode(one, type=_Exported)) for one in encoded]
        if len({one.stored.definition.name for one in read}) < len(read):
            raise ValueError("it lists an experiment twice")
        return read
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise InvalidInput(f"{path}: {describe_invalid(error)}") from None
    except ValueError as error:
        raise InvalidInput(f"{path} cannot be imported: {error}") from None


def _restore(exported: _Exported) -> _Imported:
    definition = Experiment.model_validate(exported.definition)
    counts, cells = Counts(), exported.cells
    if len(set(cells)) < len(cells):
        raise ValueError(f"{definition.name!r} lists a cell twice")
    parts = []
    for name, column in exported.columns.items():
        cell, start = np.array(column.cell, np.int64), np.array(column.start, np.int64)
        if not len(cell) == len(start) == len(column.value) or (cell >= len(cells)).any():
            raise ValueError(f"column {name!r} of {definition.name!r} does not fit its cells")
        parts.append(Counts.of(cells, cell, start, {name: np.array(column.value, np.float64)}))
    counts.add(*parts)
    counts.contexts = ContextCounts.decode(exported.contexts) if exported.contexts else None
    counts.pairs = Pairs.decode(exported.pairs) if exported.pairs else None
    stored = StoredExperiment(
        definition=definition, generation=new_version(), version=new_version(), archived=exported.archived
    )
    return _Imported(stored, counts, exported.replays)
