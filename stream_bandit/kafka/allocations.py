"""The compacted topic of allocations, keyed by experiment name."""

from stream_bandit.decisions.allocation import snapshot_in
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.kafka.compacted import read_compacted
from stream_bandit.kafka.producer import RecoveringProducer
from stream_bandit.models.posterior import Posterior
from stream_bandit.settings import Settings

_MOST_BYTES = 32 * 1024 * 1024


def make_allocations_producer(settings: Settings) -> RecoveringProducer:
    forced = {
        "compression.type": "zstd",
        "message.max.bytes": _MOST_BYTES,
        "message.timeout.ms": 10_000,
        "queue.buffering.max.kbytes": 2 * _MOST_BYTES // 1024,
    }
    return RecoveringProducer(settings, forced)


def read_allocations(settings: Settings) -> list[tuple[StoredExperiment, Posterior]]:
    """Each experiment as last published, archived ones too. Blocks until the whole topic is read."""
    return [snapshot_in(entry.value) for entry in read_compacted(settings, settings.topic.allocations)]
