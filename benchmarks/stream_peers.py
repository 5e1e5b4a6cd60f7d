"""`consume` beside Flink, Kafka Streams and Quix Streams, on the same messages, with the counts checked."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import harness
from benchmarks.consume import UNIT, Backlog, backlog, median_row
from benchmarks.event_streams import HEADLINE, TIDY, Sent
from benchmarks.harness import Row
from stream_bandit.local.programs import KAFKA_VERSION, java_home, maven_jars
from tests.support.deployment import Deployment

PEERS = Path(__file__).parent / "peers"
FLINK_VERSION = "2.3.0"
FLINK_MODES = {
    "fastest": "heap state, no checkpoints, no shuffle",
    "shuffled": "heap state, no checkpoints",
    "exactly-once": "RocksDB, exactly-once checkpoints",
}
_FLINK_ARTIFACTS = [
    ("org.apache.flink", "flink-clients", FLINK_VERSION),
    ("org.apache.flink", "flink-connector-base", FLINK_VERSION),
    ("org.apache.flink", "flink-statebackend-rocksdb", FLINK_VERSION),
    ("org.apache.flink", "flink-connector-kafka", "5.0.0-2.2"),
    ("com.alibaba.fastjson2", "fastjson2", "2.0.66"),
]
_FLINK_JVM_OPTIONS = [
    "-Xms4g",
    "-Xmx4g",
    "-Xmn2g",
    "-XX:+UseParallelGC",
    "-XX:+AlwaysPreTouch",
    "-XX:+UseTransparentHugePages",
    "-XX:+UseCompactObjectHeaders",
    # The job leaves out its compiler threads' time, which it can read only while they live.
    "-XX:-UseDynamicNumberOfCompilerThreads",
    "--sun-misc-unsafe-memory-access=allow",
    "--enable-native-access=ALL-UNNAMED",
]
# Flink's speed levels off after about 2 million events.
_WARM_UP_RUNS = 2


def checked_rate(printed: str, sent: Sent) -> float:
    """A peer ends by printing its events per CPU-second, its impressions and its clicks."""
    figures = printed.split()[-3:]
    assert figures[1:] == [str(sent.impressions), str(sent.clicks)], f"a peer printed {printed!r} for {sent}"
    return float(figures[0])


@contextmanager
def warm_flink(events: Backlog, mode: str) -> Iterator[Callable[[], float]]:
    """Yields a function that runs the job on the whole backlog, and gives its events per CPU-second."""
    jars, programs = maven_jars(f"flink-{FLINK_VERSION}", _FLINK_ARTIFACTS) / "*", java_home() / "bin"
    place = events.deployment.settings.kafka_bootstrap, events.deployment.namespace
    with tempfile.TemporaryDirectory() as directory:
        # Flink's tasks cannot find classes that `java` compiles in memory.
        source = PEERS / "FlinkJoinAndCount.java"
        subprocess.run([programs / "javac", "-proc:none", "-cp", jars, "-d", directory, source], check=True)
        java = [programs / "java", *_FLINK_JVM_OPTIONS, "-cp", f"{directory}:{jars}"]
        command = [*java, source.stem, *place, mode, directory, str(events.sent.events)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as flink:

            def rate() -> float:
                print(file=flink.stdin, flush=True)
                return checked_rate(flink.stdout.readline(), events.sent)

            try:
                for _ in range(_WARM_UP_RUNS):
                    rate()
                yield rate
            finally:
                flink.kill()


def beside_flink(name: str, events: Backlog, mode: str = "fastest", pairs: int = 3) -> Row:
    targets = {"target": 2, "aim": 3} if mode == "fastest" else {}
    with warm_flink(events, mode) as flink_rate:

        def pair() -> Row:
            with harness.server_cpu() as its_servers:
                theirs = flink_rate()
            ours, servers = events.consume()
            peer = f"Flink, {FLINK_MODES[mode]} (broker {its_servers['broker_cpu']:.1f} s)"
            return Row(f"Join and count: {name}", ours, UNIT, peer, theirs, **targets, **servers)

        return median_row(pair() for _ in range(pairs))


def peer_rate(command: list[object], sent: Sent) -> tuple[float, float]:
    """Its events per CPU-second, and the broker's CPU seconds."""
    with harness.server_cpu() as servers:
        done = subprocess.run(
            [*map(str, command), str(sent.events)], capture_output=True, text=True, timeout=1800
        )
    assert done.returncode == 0, done.stderr[-2000:]
    return checked_rate(done.stdout, sent), servers["broker_cpu"]


def kafka_streams(deployment: Deployment, store: str) -> list[object]:
    jars = maven_jars(
        f"kafka-streams-{KAFKA_VERSION}", [("org.apache.kafka", "kafka-streams", KAFKA_VERSION)]
    )
    java = [java_home() / "bin" / "java", "-Xms4g", "-Xmx4g", "-XX:+UseParallelGC", "-cp", jars / "*"]
    place = deployment.settings.kafka_bootstrap, deployment.namespace
    return [*java, PEERS / "JoinAndCount.java", *place, store, deployment.directory / store]


def quix_streams(deployment: Deployment) -> list[object]:
    """It pins an older Kafka client, so `make bench` gives it an environment of its own."""
    python = Path(sys.prefix, "quixstreams", "bin", "python")
    place = deployment.settings.kafka_bootstrap, deployment.namespace
    return [python, PEERS / "quix_join_and_count.py", *place, deployment.directory / "quix"]


def run_flink(quick: bool = False) -> list[Row]:
    rows = []
    for name, shape in {"the headline input": HEADLINE, "the tidy input": TIDY}.items():
        with backlog(shape, 100_000 if quick else 2_000_000) as events:
            for mode in FLINK_MODES:
                rows.append(beside_flink(name, events, mode, 3 if mode == "fastest" and not quick else 1))
    return rows


def run_libraries(quick: bool = False) -> list[Row]:
    work, rows = "Join and count: the tidy input", []
    with backlog(TIDY, 100_000 if quick else 2_000_000) as events:
        for store in "in_memory", "rocksDB":
            theirs, broker = peer_rate(kafka_streams(events.deployment, store), events.sent)
            ours, servers = events.consume()
            peer = f"Kafka Streams, {store} (broker {broker:.1f} s)"
            rows.append(Row(work, ours, UNIT, peer, theirs, 2, aim=4, **servers))
    with backlog(TIDY, 30_000 if quick else 300_000) as events:
        theirs, _ = peer_rate(quix_streams(events.deployment), events.sent)
    return [*rows, Row(work, ours, UNIT, "Quix Streams", theirs, 10, aim=20)]


def run(quick: bool = False) -> list[Row]:
    return run_flink(quick) + run_libraries(quick)


if __name__ == "__main__":
    harness.main(run)
