"""`export` and `import`: experiments and their counts, as one JSON file."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from pydantic import ValidationError

from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.counts.pairs import Pairs
from stream_bandit.counts.places import PlaceCounts
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.errors import BanditError, InvalidInput, describe_invalid
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.experiments.fields import FIRST_FLOOR
from stream_bandit.experiments.history import HistoryEntry
from stream_bandit.models.posterior import Posterior
from stream_bandit.operations.apply import local_author
from stream_bandit.settings import Settings
from stream_bandit.store.checkpoints import append_delta
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_with_retired
from stream_bandit.store.experiments import read_experiments, write_experiments
from stream_bandit.store.history import parse_entry, read_history
from stream_bandit.store.joins import upgrade_layout
from stream_bandit.store.presence import server_time
from stream_bandit.store.published import read_posterior, write_posteriors
from stream_bandit.store.replays import Replay, decode_replay, read_replays, restore_replays
from stream_bandit.store.retired import append_retired
from stream_bandit.store.sweep import spared
from stream_bandit.store.versioned import new_version
from stream_bandit.times import format_time
from stream_bandit.versions import NewerFormat, Versioned, check_version, version_of

FORMAT = 2

_Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Column(msgspec.Struct):
    """Parallel lists: an index into `cells`, a bucket's start in epoch milliseconds, and the sum."""

    cell: list[_Natural]
    start: list[_Natural]
    value: list[float]


class _Table(msgspec.Struct):
    cells: list[Cell]
    columns: dict[str, _Column]


class _Exported(msgspec.Struct):
    definition: dict[str, Any]
    archived: bool
    cells: list[Cell]
    columns: dict[str, _Column]
    # A contextual experiment's sums of products, as they are stored.
    contexts: bytes | None = None
    # The logs and totals that are in these counts already. Each is a Replay, which has a format of its own.
    replays: list[msgspec.Raw] = []
    # The sums by arm and rival, as they are stored.
    pairs: list[bytes] | None = None
    # The daily totals of the arms that `cells` has as one, since they have retired.
    retired: _Table | None = None
    # Of a frozen experiment, which its counts no longer give.
    posterior: bytes | None = None
    version: str | None = None
    # Each is a HistoryEntry, which has a format of its own.
    history: list[msgspec.Raw] = []
    # Where pooled cells were shown, as it is stored.
    places: bytes | None = None


class _Imported(NamedTuple):
    stored: StoredExperiment
    counts: Counts
    retired: Counts | None
    replays: list[Replay]
    posterior: Posterior | None
    exported_version: str | None
    history: list[HistoryEntry]


class _File(Versioned):
    # Each is an _Exported.
    experiments: list[msgspec.Raw]


def export_experiments(settings: Settings, path: Path) -> int:
    """Returns how many were written."""
    with closing(Store(settings)) as store:
        experiments = [*read_experiments(store).values()]
        exported = [
            # Encoded one by one, since lists of numbers take several times the memory of their text.
            msgspec.Raw(msgspec.json.encode(_export(store, stored, *tables)))
            for stored, tables in zip(
                experiments, read_with_retired(store, experiments, "daily"), strict=True
            )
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
            definition = one.stored.definition
            installation.check_window(definition.window + definition.conversion_window, settings.grace)
        # Counts first: until the definitions follow, nothing can reach them.
        with spared(store, [one.stored.generation for one in read]):
            for stored, counts, retired, replays, posterior, *_ in read:
                append_delta(store, {stored.generation: counts})
                if retired:
                    append_retired(store, stored.generation, retired)
                if posterior:
                    write_posteriors(store, {stored.generation: posterior})
                restore_replays(store, stored.generation, replays)
            now = server_time(store)
            history = {one.stored.definition.name: [*one.history, _import_entry(one, now)] for one in read}
            if not write_experiments(store, [one.stored for one in read], dict.fromkeys(names, ""), history):
                raise BanditError("nothing was imported: one of the experiments was created meanwhile")
    return len(read)


def _import_entry(imported: _Imported, now: int) -> HistoryEntry:
    by, via = local_author("import")
    version, previous = imported.stored.version, imported.exported_version
    return HistoryEntry(
        version=version, previous=previous, time=format_time(now), by=by, via=via, action="imported", edits=[]
    )


def _export(store: Store, stored: StoredExperiment, counts: Counts, retired: Counts) -> _Exported:
    definition = stored.definition.model_dump(mode="json", exclude_none=True)
    contexts = counts.contexts.encode() if counts.contexts else None
    pairs = counts.pairs.encode() if counts.pairs else None
    totals = _Table(retired.cells, _columns_of(retired)) if retired.cells else None
    posterior = read_posterior(store, stored.generation) if stored.definition.frozen else None
    return _Exported(
        definition,
        stored.archived,
        counts.cells,
        _columns_of(counts),
        contexts,
        [msgspec.Raw(msgspec.json.encode(one)) for one in read_replays(store, stored.generation)],
        pairs,
        totals,
        posterior.encode() if posterior else None,
        stored.version,
        [msgspec.Raw(msgspec.json.encode(one)) for one in read_history(store, stored.definition.name)],
        counts.places.encode() if counts.places else None,
    )


def _columns_of(counts: Counts) -> dict[str, _Column]:
    return {name: _Column(*(part.tolist() for part in counts.column(name))) for name in counts.columns}


def _read(path: Path) -> list[_Imported]:
    try:
        text = path.read_text("utf-8-sig")
        check_version("the file", found := version_of(text), FORMAT)
        encoded = msgspec.json.decode(text, type=_File).experiments
        read = [_restore(msgspec.json.decode(one, type=_Exported), found) for one in encoded]
        if len({one.stored.definition.name for one in read}) < len(read):
            raise ValueError("it lists an experiment twice")
        return read
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise InvalidInput(f"{path}: {describe_invalid(error)}") from None
    except (ValueError, NewerFormat) as error:
        raise InvalidInput(f"{path} cannot be imported: {error}") from None


def _restore(exported: _Exported, version: int) -> _Imported:
    if version == 1 and exported.definition.get("floor") == FIRST_FLOOR:
        # Format 1 spelt out the default.
        del exported.definition["floor"]
    definition = Experiment.model_validate(exported.definition)
    counts = _counts_in(_Table(exported.cells, exported.columns), definition.name)
    retired = _counts_in(exported.retired, definition.name) if exported.retired else None
    counts.contexts = ContextCounts.decode(exported.contexts) if exported.contexts else None
    counts.pairs = Pairs.decode(exported.pairs) if exported.pairs else None
    counts.places = PlaceCounts.decode(exported.places) if exported.places else None
    stored = StoredExperiment(
        definition=definition, generation=new_version(), version=new_version(), archived=exported.archived
    )
    posterior = Posterior.decode(exported.posterior) if exported.posterior else None
    replays, history = list(map(decode_replay, exported.replays)), list(map(parse_entry, exported.history))
    return _Imported(stored, counts, retired, replays, posterior, exported.version, history)


def _counts_in(table: _Table, experiment: str) -> Counts:
    counts, cells = Counts(), table.cells
    if len(set(cells)) < len(cells):
        raise ValueError(f"{experiment!r} lists a cell twice")
    parts = []
    for name, column in table.columns.items():
        cell, start = np.array(column.cell, np.int64), np.array(column.start, np.int64)
        if not len(cell) == len(start) == len(column.value) or (cell >= len(cells)).any():
            raise ValueError(f"column {name!r} of {experiment!r} does not fit its cells")
        parts.append(Counts.of(cells, cell, start, {name: np.array(column.value, np.float64)}))
    counts.add(*parts)
    return counts
