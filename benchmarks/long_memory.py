"""A consumer that remembers 100 million impressions: its memory, its speed, and a hand-over to an empty disk."""

import signal
import time
from contextlib import closing

import httpx
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import event_streams, harness
from benchmarks.consume import UNIT, tallied
from benchmarks.event_streams import TIDY
from benchmarks.harness import Row
from stream_bandit import times
from stream_bandit.consumer.packing import shuffle
from stream_bandit.counts.table import Cell
from stream_bandit.join import batch
from stream_bandit.join.labels import Kind, Label
from stream_bandit.join.rows import Rows, no_words
from stream_bandit.kafka.writer import Writer
from stream_bandit.local.ports import free_port
from stream_bandit.local.process import Process
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

_ROWS_AT_ONCE = 200_000


def write_past(deployment: Deployment, count: int) -> None:
    """Straight to the shuffle topic, as route would write them, since producing so many as JSON takes too long."""
    rng, installation = np.random.default_rng(0), read_installation(deployment.store)
    stored, size = read_experiment(deployment.store, "banner-0"), _ROWS_AT_ONCE
    labels = [
        Label(
            Kind.IMPRESSION, times.DAY, "", stored.generation, Cell(arm.name), stored.definition.window
        ).encode()
        for arm in stored.definition.arms
    ]
    with closing(Writer(deployment.settings)) as writer:
        for first in range(0, count, size):
            key, now = rng.integers(2**64, size=size, dtype=np.uint64), np.full(size, times.now())
            check, spread = rng.integers(2**32, size=(2, size), dtype=np.uint32)
            label, offsets = rng.integers(len(labels), size=size, dtype=np.int32), first + np.arange(size)
            rows = Rows(
                key, check, label, now, now, np.full(size, np.nan), 0 * check, offsets, no_words(size)
            )
            span = batch.Span("past", 0, first, first + size, 0, True)
            header = batch.Header(installation.id, TIDY.partitions, {}, deployment.settings.grace, 0, [span])
            whole = batch.Batch(header, labels, rows, np.zeros(size, np.uint16), batch.NO_ROLES)
            for partition, own in shuffle(whole, spread):
                for message in batch.encode(own):
                    writer.send(deployment.settings.topic.shuffle, message, partition)
            writer.flush(60)


class Watched:
    """A consumer or another command, and the most heap that it has been seen to have."""

    def __init__(self, deployment: Deployment, *command: object) -> None:
        self._port, self.peak_mib, self._deployment = free_port(), 0.0, deployment
        self.process: Process = deployment.start(*(command or ("consume", "--metrics-port", self._port)))

    def wait_until(self, is_done) -> None:
        def look() -> bool:
            if is_done():
                return True
            self.process.check_running()
            memory = psutil.Process(self.process.pid).memory_info()
            self.peak_mib = max(self.peak_mib, (memory.rss - memory.shared) / 2**20)
            return False

        wait_until(look, 900, 0.05)

    def gauge(self, name: str) -> float:
        families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{self._port}/metrics").text)
        return next(family.samples[0].value for family in families if family.name == f"stream_bandit_{name}")

    def rate(self, count: int, name: str) -> float:
        """On a backlog that gathers while it is stopped."""
        self.process.signal(signal.SIGSTOP)
        before, shape = tallied(self._deployment), event_streams.Shape(id_prefix=name)
        event_streams.fill(self._deployment, shape, count)
        started = harness.cpu_seconds(self.process.pid)
        self.process.signal(signal.SIGCONT)
        self.wait_until(lambda: tallied(self._deployment) >= before + count)
        return count / (harness.cpu_seconds(self.process.pid) - started)


def joined_log(count: int) -> list[Row]:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, TIDY)
        write_past(deployment, count)
        consumer = Watched(deployment)
        consumer.wait_until(lambda: tallied(deployment) == count)
        consumer.process.stop()
        started, log = (
            time.monotonic(),
            Watched(deployment, "log", "banner-0", "--out", deployment.directory / "log.parquet"),
        )
        log.wait_until(lambda: f"{count:,} impressions" in log.process.logs())
        seconds = time.monotonic() - started
    work = f"`log` of {count:,} impressions, to Parquet"
    return [Row(work, seconds, "s"), Row(f"{work}: peak heap", log.peak_mib, "MiB")]


def run(quick: bool = False) -> list[Row]:
    return [*remembering(quick), *joined_log(200_000 if quick else 10_000_000)]


def remembering(quick: bool) -> list[Row]:
    past, backlog = (1_000_000, 100_000) if quick else (100_000_000, 3_000_000)
    with harness.deployment() as full, harness.deployment() as empty:
        for deployment in (full, empty):
            deployment.configure(kafka={"session.timeout.ms": 120_000})
            event_streams.prepare(deployment, TIDY)
        first = Watched(full)
        write_past(full, past)
        first.wait_until(lambda: tallied(full) == past)
        fresh = Watched(empty)
        fresh.wait_until(lambda: "routing" in fresh.process.logs())
        pairs = [(first.rate(backlog, name), fresh.rate(backlog, name)) for name in "abc"]
        ours, theirs = sorted(pairs, key=lambda pair: pair[0] / pair[1])[1]
        fresh.process.stop()
        disk = first.gauge("spilled_bytes") / first.gauge("open_rows")

        # The first of the backlogs comes again, beside some new events.
        before, started = full.status()["events"], time.monotonic()
        first.process.stop()
        second = Watched(full)
        new = event_streams.fill(full, event_streams.Shape(id_prefix="d"), 1000)
        second.wait_until(lambda: tallied(full) == sum(before.values()) + new.events)
        counting = time.monotonic() - started
        again = event_streams.fill(full, event_streams.Shape(id_prefix="a"), backlog // 10)
        second.wait_until(lambda: full.status()["lag"] == 0)
        restored, after = time.monotonic() - started, full.status()["events"]
        assert after["impressions"] == before["impressions"] + new.impressions, after
        assert after["duplicates"] == before["duplicates"] + again.events, after

    remembered = f"{past:,} impressions remembered"
    return [
        Row(
            f"Peak heap, with {remembered}",
            max(first.peak_mib, second.peak_mib),
            "MiB",
            target=1024,
            lower_is_better=True,
        ),
        Row(f"Disk, with {remembered}", disk, "bytes each"),
        Row(f"Join and count, with {remembered}", ours, UNIT, "A consumer that began empty", theirs, 0.8),
        Row(
            "From SIGTERM to a new consumer counting live events",
            counting,
            "s",
            target=10,
            lower_is_better=True,
        ),
        Row("From SIGTERM to the end of its restore", restored, "s"),
    ]


if __name__ == "__main__":
    harness.main(run)
