"""`log`: one row for each impression, with what it led to.

The shuffle topic is joined afresh, by the consumers' own code and up to where they have counted, so the sums are the
report's. What each step adds and takes back goes to disk, and is then netted a stretch of time at a time."""

from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from stream_bandit import times
from stream_bandit.experiments.changes import UnknownExperiment
from stream_bandit.experiments.definition import Experiment
from stream_bandit.join import batch
from stream_bandit.join.labels import Labels
from stream_bandit.join.log_position import LogPosition
from stream_bandit.join.partition import JoinState, PartitionJoin
from stream_bandit.join.spill import Spill
from stream_bandit.kafka.cluster import Partition, open_cluster
from stream_bandit.kafka.reader import scan
from stream_bandit.logfiles.entries import Entries
from stream_bandit.logfiles.writing import check_output, write_log
from stream_bandit.operations.shuffle_log import ShuffleLog
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from stream_bandit.store.joins import read_states

_ROWS_IN_MEMORY_BYTES = 64 << 20
_BYTES_PER_STEP = 16_000_000


class Logged(NamedTuple):
    impressions: int
    # If Kafka has dropped some of the time that was asked for, the time since which it has all.
    whole_since: int | None


def write_joined_log(settings: Settings, name: str, since: int, until: int | None, out: Path) -> Logged:
    check_output(out)
    with closing(Store(settings)) as store:
        installation, stored, states = (
            read_installation(store),
            read_experiment(store, name),
            read_states(store),
        )
    if stored is None:
        raise UnknownExperiment(name)
    cluster = open_cluster(settings, installation)
    log = ShuffleLog(settings, cluster, installation.id, installation.shuffle_partitions)
    starts = log.offsets_at(_first_arrival(settings, stored.definition, since))

    labels, spill = Labels(), Spill(settings.spill_directory, _ROWS_IN_MEMORY_BYTES)
    entries = Entries(stored, since, until, labels, spill)
    for at, start in starts.items():
        join = PartitionJoin(labels, JoinState(LogPosition(start, begins_anywhere=start > 0)), {}, spill)
        for messages in _steps(settings, at, start, states[at.number].position.offset):
            for offset, read in messages:
                join.add(
                    offset, own := read if read and read.header.installation == installation.id else None
                )
                if own:
                    entries.note(own)
            if step := join.settle():
                entries.add(step.changes)
    whole_since = log.whole_since()
    return Logged(write_log(entries.netted(), out), whole_since if whole_since > since else None)


def _first_arrival(settings: Settings, experiment: Experiment, since: int) -> int:
    """Early enough to meet the first copy of each impression that is stamped from `since` on."""
    return max(since - max(settings.remember, experiment.window + settings.grace) - times.HOUR, 0)


def _steps(
    settings: Settings, at: Partition, start: int, stop: int
) -> Iterator[Iterator[tuple[int, batch.Batch | None]]]:
    size = 0

    def step_of(message: bytes) -> int:
        nonlocal size
        size += len(message)
        return size // _BYTES_PER_STEP

    for _, messages in groupby(scan(settings, {at: start}, {at: stop}), step_of):
        yield ((message.offset(), batch.decode(message.value())) for message in messages)
