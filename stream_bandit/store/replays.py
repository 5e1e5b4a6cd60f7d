"""How far each log file has been replayed into each experiment."""

import msgspec

from stream_bandit.errors import BanditError
from stream_bandit.store.connection import Store
from stream_bandit.store.versioned import VersionedHash, new_version

FORMAT = 1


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
    version: str = ""
    format: int = FORMAT


class _Versioned(msgspec.Struct):
    format: int


def _replays(store: Store, generation: str) -> VersionedHash:
    return VersionedHash(store, f"replays:{generation}")


def read_replays(store: Store, generation: str) -> list[Replay]:
    with store.client() as client:
        blobs = client.hvals(_replays(store, generation).values)
    for blob in blobs:
        if (found := msgspec.json.decode(blob, type=_Versioned).format) != FORMAT:
            raise BanditError(
                f"a replay's record has format {found}, and this release reads {FORMAT}: upgrade"
            )
    return [msgspec.json.decode(blob, type=Replay) for blob in blobs]


def write_replay(store: Store, generation: str, replay: Replay) -> None:
    """Raises BanditError if another run has written the record since this one read or wrote it."""
    expected, replay.version = replay.version, new_version()
    entry = {replay.name: (replay.version, msgspec.json.encode(replay))}
    if not _replays(store, generation).write(entry, {replay.name: expected}):
        raise BanditError("another replay of this log has taken over; nothing is counted twice")
