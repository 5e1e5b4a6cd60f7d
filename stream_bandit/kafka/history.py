"""The compacted topic that keeps a copy of each experiment's history for `rebuild`, keyed by the experiment's name."""

import msgspec

from stream_bandit.kafka.clients import without_idempotence
from stream_bandit.kafka.compacted import read_compacted
from stream_bandit.kafka.producer import RecoveringProducer
from stream_bandit.settings import Settings
from stream_bandit.versions import Versioned, check_version, version_of

FORMAT = 1
_MOST_BYTES = 8 * 1024 * 1024


class _Record(Versioned):
    experiment: str
    # As Redis holds them.
    entries: list[bytes]


def make_history_producer(settings: Settings) -> RecoveringProducer:
    in_order = without_idempotence(settings) | {"max.in.flight.requests.per.connection": 1}
    return RecoveringProducer(
        settings, in_order | {"message.max.bytes": _MOST_BYTES, "message.timeout.ms": 10_000}
    )


def encode_history(experiment: str, entries: list[bytes]) -> bytes:
    return msgspec.msgpack.encode(_Record(FORMAT, experiment, entries))


def read_histories(settings: Settings) -> dict[str, list[bytes]]:
    """By experiment. Blocks until the whole topic is read."""
    histories = {}
    for entry in read_compacted(settings, settings.topic.history):
        check_version("a history", version_of(entry.value, msgspec.msgpack.decode), FORMAT)
        record = msgspec.msgpack.decode(entry.value, type=_Record)
        histories[record.experiment] = record.entries
    return histories
