"""Adds rows of totals straight to an experiment's counts, so that they cost what the rows do.

Each part's counts and its record go into Redis in one step. Kafka then gets a copy of the record, from which the
counts can be made again.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import polars as pl

from stream_bandit import times
from stream_bandit.counts.retirement import RETIRED, of_arms, totals_by_arm
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.kafka.writer import Writer
from stream_bandit.logfiles import totals
from stream_bandit.operations.replay_records import publish_record, published_totals
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_with_retired
from stream_bandit.store.joins import upgrade_layout
from stream_bandit.store.replays import FORMAT, Replay, read_head, read_replays, write_totals
from stream_bandit.store.versioned import new_version

_RISES = (pl.col("more_impressions") > 0) | (pl.col("more_clicks") > 0)
_FALLS = (pl.col("more_impressions") < 0) | (pl.col("more_clicks") < 0)


@dataclass
class TotalsAdded:
    impressions: int = 0
    clicks: int = 0
    # Rows that an earlier run sent.
    sent_before: int = 0
    notes: list[str] = field(default_factory=list)


class _Counted:
    """The totals that one experiment has. Writes raise BanditError if another run has written since it was made."""

    def __init__(self, settings: Settings, store: Store, writer: Writer, stored: StoredExperiment) -> None:
        self._settings, self._store, self._writer, self._stored = settings, store, writer, stored
        self._head = read_head(store, stored.generation)
        self._records = {one.name: one for one in read_replays(store, stored.generation) if one.totals}
        self.levels = totals.highest(map(_levels_in, self._records.values()))

    def reconcile(self, published: Sequence[Replay]) -> int:
        """Gives Kafka and Redis each the records that only the other has. Returns the impressions that this adds."""
        for name in self._records.keys() - {record.name for record in published}:
            self._publish(self._records[name])
        added = 0
        for record in published:
            if record.name not in self._records:
                rises = totals.beside_known(levels := _levels_in(record), self.levels)
                self._write(record, rises)
                self.levels = totals.highest([self.levels, levels])
                added += int(rises["more_impressions"].clip(0).sum())
        return added

    def plan(self, rows: pl.DataFrame, outcome: TotalsAdded) -> pl.DataFrame:
        """What an export adds. Raises InvalidInput if that cannot be told."""
        experiment = self._stored.definition
        levels = totals.levels_of(rows, experiment, times.now())
        totals.check_comparable(levels, self.levels, experiment.name)
        [(counts, retired)] = read_with_retired(self._store, [self._stored], "daily")
        daily = totals_by_arm(of_arms(counts, without=[RETIRED]), times.DAY)
        daily.add(retired)
        clear = totals.without_event_days(levels, self.levels, daily)
        compared = totals.beside_known(clear, self.levels)
        rises = compared.filter(_RISES)
        if left_out := len(levels) - len(clear):
            when = "on their day" if "time" in rows else "and without dates the rows may include those"
            outcome.notes.append(
                f"{left_out:,} rows are left out: {experiment.name!r} has counted events of their arm {when}"
            )
        if falls := len(compared.filter(_FALLS)):
            outcome.notes.append(
                f"{falls:,} rows are lower than in an earlier export, whose figures stand. If they are of other "
                "traffic, replay both in one file, with a column that tells them apart"
            )
        outcome.sent_before += len(clear) - len(rises)
        return rises

    def add(self, rises: pl.DataFrame) -> None:
        for part, blob in totals.encoded_parts(rises):
            record = Replay(new_version(), {}, format=FORMAT, totals=blob)
            self._write(record, part)
            self._publish(record)

    def _write(self, record: Replay, rises: pl.DataFrame) -> None:
        counts = totals.counts_of(rises, self._stored.definition)
        self._head = write_totals(self._store, self._stored.generation, record, counts, self._head)

    def _publish(self, record: Replay) -> None:
        stored = self._stored
        publish_record(self._settings, self._writer, stored.definition.name, stored.generation, record)
        self._writer.flush()


def count_totals(
    settings: Settings,
    store: Store,
    targets: Mapping[str, StoredExperiment],
    blocks: Iterable[tuple[str, pl.DataFrame]],
    outcome: TotalsAdded,
) -> None:
    """Checks every experiment's rows before it counts any."""
    rows: dict[str, list[pl.DataFrame]] = {}
    for name, block in blocks:
        rows.setdefault(name, []).append(block)
    upgrade_layout(store)
    published, plans = published_totals(settings), []
    with closing(Writer(settings)) as writer:
        for name, stored in targets.items():
            counted = _Counted(settings, store, writer, stored)
            if restored := counted.reconcile(published.get(stored.generation, [])):
                outcome.notes.append(
                    f"restored {restored:,} impressions of earlier totals, which Redis had lost"
                )
            plans.append((counted, counted.plan(pl.concat(rows[name]), outcome)))
        for counted, rises in plans:
            counted.add(rises)
            outcome.impressions += int(rises["more_impressions"].clip(0).sum())
            outcome.clicks += int(rises["more_clicks"].clip(0).sum())


def recover_totals(settings: Settings, store: Store, experiments: Iterable[StoredExperiment]) -> int:
    """Counts the totals that only Kafka still has, and returns their impressions."""
    published = published_totals(settings)
    with closing(Writer(settings)) as writer:
        return sum(
            _Counted(settings, store, writer, stored).reconcile(published[stored.generation])
            for stored in experiments
            if stored.generation in published
        )


def _levels_in(record: Replay) -> pl.DataFrame:
    return totals.decode_levels(record.totals or b"")
