"""How far each log file has been replayed into each experiment, and which rows of totals it has counted."""

from collections.abc import Iterable

import msgspec

from stream_bandit.counts.table import Counts
from stream_bandit.errors import BanditError
from stream_bandit.store.checkpoints import append_delta_with
from stream_bandit.store.connection import Store
from stream_bandit.store.versioned import VersionedHash, new_version
from stream_bandit.versions import check_version, version_of

# A log's record keeps format 1, which earlier releases read. Format 2 adds `totals`.
LOG_FORMAT, FORMAT = 1, 2


class Unconfirmed(msgspec.Struct):
    """Rows before `stop_row` may have been written to this partition, at `offset` or later."""

    stop_row: int
    topic: str
    topic_id: str
    partition: int
    offset: int


class Replay(msgspec.Struct):
    name: str
    # The digest of the log at each size in bytes that it has had: a log may grow between runs.
    digests: dict[int, str]
    # Kafka has all of the experiment's rows before this one.
    next_row: int = 0
    unconfirmed: Unconfirmed | None = None
    # Of two copies, the one with more writes is the newer.
    writes: int = 0
    # That of the copy in Redis; empty if there is none.
    version: str = ""
    format: int = LOG_FORMAT
    # In place of a log's progress: rows of totals, as `logfiles.totals` encodes them. Such a record never changes.
    totals: bytes | None = None


def decode_replay(blob: bytes | msgspec.Raw) -> Replay:
    check_version("a replay's record", version_of(blob), FORMAT)
    return msgspec.json.decode(blob, type=Replay)


def replays_hash(store: Store, generation: str) -> VersionedHash:
    return VersionedHash(store, f"replays:{generation}")


def read_replays(store: Store, generation: str) -> list[Replay]:
    with store.client() as client:
        return list(map(decode_replay, client.hvals(replays_hash(store, generation).values)))


def write_replay(store: Store, generation: str, replay: Replay) -> None:
    """Raises BanditError if another run has written the record since this one read or wrote it."""
    expected = {replay.name: replay.version}
    replay.version, replay.writes = new_version(), replay.writes + 1
    if not replays_hash(store, generation).write(_entries([replay]), expected):
        raise BanditError("another replay of this log has taken over; nothing is counted twice")


def read_head(store: Store, generation: str) -> str:
    """It changes with any of the generation's records."""
    with store.client() as client:
        return str((client.get(replays_hash(store, generation).head) or b"").decode())


def write_totals(store: Store, generation: str, replay: Replay, counts: Counts, head: str) -> str:
    """Stores the record with the counts that it adds, and returns the new head. Raises BanditError, and stores
    neither, if another run has written since `head`."""
    records, blob = replays_hash(store, generation), msgspec.json.encode(replay)
    if new_head := append_delta_with(store, {generation: counts}, records, head, replay.name, blob):
        return new_head
    raise BanditError(
        "another replay is writing to this experiment; nothing is counted twice, so run this one again"
    )


def restore_replays(store: Store, generation: str, replays: list[Replay]) -> None:
    """Stores records as they are, whatever Redis has."""
    if replays:
        replays_hash(store, generation).write(_entries(replays))


def _entries(replays: Iterable[Replay]) -> dict[str, tuple[str, bytes]]:
    return {replay.name: (replay.version, msgspec.json.encode(replay)) for replay in replays}
