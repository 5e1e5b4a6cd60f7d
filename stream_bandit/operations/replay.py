"""`replay`: sends a log through Kafka once, however often it is stopped and started."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
import xxhash

from stream_bandit.errors import BanditError
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.kafka.cluster import open_cluster
from stream_bandit.logfiles.events import messages_of
from stream_bandit.logfiles.log import Log
from stream_bandit.logfiles.summary import digests_of, summarize
from stream_bandit.operations.replay_records import read_records
from stream_bandit.operations.replay_sender import Sender
from stream_bandit.operations.replay_targets import (
    check_plain_topics,
    find_target,
    notes_on,
    respelled,
    with_context,
)
from stream_bandit.operations.replay_totals import TotalsAdded, count_totals
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import read_installation
from stream_bandit.store.replays import Replay
from stream_bandit.store.units import read_unit_hasher

CHUNK_ROWS = 10_000


def replay(
    settings: Settings,
    log: Log,
    experiment: str | None,
    skip_unconfirmed: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> TotalsAdded:
    """Checks the whole log before it sends any of it. Returns once Kafka has every row."""
    with closing(Store(settings)) as store:
        cluster = open_cluster(settings, read_installation(store))
        if not log.has_totals:
            check_plain_topics(settings)
        names = [experiment] if experiment else summarize(log, None).arms
        targets = {name: find_target(store, name) for name in names}
        log = with_context(replace(log, exact_arms=True), [stored.definition for stored in targets.values()])
        contents = summarize(log, experiment)
        new_names = {name: respelled(one.definition, contents.arms[name]) for name, one in targets.items()}
        notes = [note for name, one in targets.items() for note in notes_on(one, contents, new_names[name])]
        outcome = TotalsAdded(notes=[*notes, *log.notes])
        blocks = (
            (name, rows.with_columns(pl.col("arm").replace(new_names[name])))
            for name, rows in contents.blocks(log)
        )
        if log.has_totals:
            count_totals(settings, store, targets, blocks, outcome)
            return outcome
        hasher = read_unit_hasher(store)
        with closing(Sender(settings, store, cluster)) as sender:
            records = _records_of(log.path, targets, read_records(settings, store, targets))
            for name, record in records.items():
                sender.settle(targets[name], record, skip_unconfirmed)
            for name, rows in blocks:
                stored, record = targets[name], records[name]
                unsent = rows.filter(pl.col("row") >= record.next_row)
                outcome.sent_before += len(rows) - len(unsent)
                for chunk in unsent.iter_slices(CHUNK_ROWS):
                    sender.send(stored, record, messages_of(chunk, name, record.name, hasher))
                    outcome.impressions += len(chunk)
                    outcome.clicks += int(chunk["click"].sum())
                    on_progress(outcome.sent_before + outcome.impressions, contents.rows)
                if len(unsent):
                    sender.save(stored, record)
    return outcome


def _records_of(
    path: Path, targets: dict[str, StoredExperiment], known: dict[str, list[Replay]]
) -> dict[str, Replay]:
    """Each experiment's record of this log, or of the shorter log that it grew from, or else a new one."""
    digests = digests_of(path, {size for each in known.values() for one in each for size in one.digests})
    size, records = max(digests), {}
    for name, stored in targets.items():
        new = Replay(xxhash.xxh3_64_hexdigest(f"{stored.generation}{digests[size]}".encode()), {})
        matching = (one for one in known[name] if one.digests.items() & digests.items())
        record = max(matching, key=lambda one: one.next_row, default=new)
        longest = max(record.digests, default=size)
        if record.digests and all(record.digests.get(at) != digests.get(at, "") for at in (size, longest)):
            raise BanditError(
                f"{path} begins with rows that {name!r} already has, and then differs from the log that was "
                "replayed; put its new rows in a file of their own"
            )
        record.digests[size] = digests[size]
        records[name] = record
    return records
