"""The consumer's Prometheus metrics. docs/operating.md lists them."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stream_bandit.join.partition import Step

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, description: str) -> Counter:
    return Counter(f"stream_bandit_{name}", description, registry=REGISTRY)


def _gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"stream_bandit_{name}", description, labels, registry=REGISTRY)


MESSAGES_ROUTED = _counter("messages_routed", "Source messages written to the shuffle topic.")
DEAD_LETTERS = _counter("dead_letters", "Messages written to the dead-letter topic.")
OVERFLOW = _counter(
    "overflow_names", "Arms, segments, placements and categories on impressions that found no place."
)
MISFIT_REWARDS = _counter("misfit_rewards", "Credited events that did not fit their experiment's reward.")
COMMITS = _counter("commits", "Commits of counts to Redis.")
COMMIT_CONFLICTS = _counter("commit_conflicts", "Commits refused because the stored state had changed.")
RESTORES = _counter("restores", "Shuffle partitions loaded, at the start or after a rebalance or a conflict.")
FIT_FAILURES = _counter("fit_failures", "Fits that failed, and left the last posterior standing.")
OUTAGES = _counter("consumer_outages", "Steps that failed because Kafka or Redis was unavailable.")

LAG = _gauge("lag_messages", "Messages in this consumer's source partitions that are not in the counts yet.")
PROGRESS = _gauge("progress_timestamp_seconds", "All that arrived before this time is in the counts.")
EVENTS = _gauge(
    "events", "Lifetime tallies of the whole namespace; every consumer reports the same.", "tally"
)
PAUSED_PARTITIONS = _gauge("paused_partitions", "Source partitions waiting for a slower one.")
OPEN_ROWS = _gauge("open_rows", "Events that this consumer's joins remember.")
OPEN_BYTES = _gauge("open_bytes", "The memory that those rows take.")
SPILLED_BYTES = _gauge("spilled_bytes", "The disk space that those rows take.")
HEAP_BYTES = _gauge("heap_bytes", "This consumer's resident memory, without mapped files.")
MEMORY_LIMIT = _gauge("memory_limit_bytes", "The heap that this consumer tries to stay under.")

FIT_SECONDS = Histogram(
    "stream_bandit_fit_seconds",
    "Time to fit one experiment.",
    buckets=(0.001, 0.01, 0.1, 1),
    registry=REGISTRY,
)


def record_commit(steps: Iterable[Step]) -> None:
    COMMITS.inc()
    changes = [change for step in steps for change in step.changes]
    misfits = sum(one.credits.misfits @ one.clicked.sign for one in changes if one.credits and one.clicked)
    MISFIT_REWARDS.inc(max(float(misfits), 0.0))
