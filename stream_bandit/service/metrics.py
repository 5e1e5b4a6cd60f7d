"""The service's Prometheus metrics. With several workers, counters are summed and gauges get a `pid` label."""

import os
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
REGISTRY = CollectorRegistry()


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, "stream_bandit", registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(name, meaning, labels, "stream_bandit", registry=REGISTRY, multiprocess_mode="liveall")


DECISIONS = _counter("decisions", "Decisions made.", "experiment")
UNPUBLISHED = _counter("decisions_unpublished", "Decisions that were served but never reached Kafka.")
QUEUED = _gauge("decisions_queued", "Decisions that wait for Kafka.")
DECIDE_SECONDS = Histogram(
    "decide_seconds",
    "Time to answer /v1/decide, for one request in 64.",
    namespace="stream_bandit",
    registry=REGISTRY,
    buckets=(0.00005, 0.0002, 0.001, 0.002, 0.005, 0.02, 0.1, 0.5),
)
ERRORS = _counter("http_errors", "Requests that were refused or failed.", "status")
EVENTS = _counter("http_events", "Events that Kafka took from the HTTP routes.", "kind")
LINK_REQUESTS = _counter("link_requests", "Requests for pixels and clicks.", "kind", "outcome")
LINK_EVENTS_LOST = _counter("link_events_lost", "Events from links that never reached Kafka.", "kind")
LINK_EVENTS_QUEUED = _gauge("link_events_queued", "Events from links that wait for Kafka.", "kind")
STICKY_MISSES = _counter("sticky_unchecked", "Sticky decisions made without an answer from Redis.")
READY = _gauge("service_ready", "1 once snapshots are loaded.")
SNAPSHOT_AGE = _gauge("snapshot_age_seconds", "Time since the snapshots were last checked against Redis.")
POSTERIOR_TIME = _gauge(
    "posterior_fitted_timestamp_seconds",
    "How far the streams were read for the posterior in use.",
    "experiment",
)


def render() -> bytes:
    if not (directory := os.environ.get(DIRECTORY_VARIABLE)):
        return generate_latest(REGISTRY)
    # A worker that was killed cannot withdraw its own gauges.
    for file in Path(directory).glob("gauge_live*.db"):
        if not psutil.pid_exists(int(file.stem.rpartition("_")[2])):
            file.unlink(missing_ok=True)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
