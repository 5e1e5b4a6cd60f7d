"""`consume` beside Kafka Streams and Quix Streams, on the same messages, with the counts checked."""

import subprocess
import sys
from pathlib import Path

from benchmarks import event_streams, harness
from benchmarks.consume import UNIT, consume_rate
from benchmarks.event_streams import TIDY, Sent
from benchmarks.harness import Row
from stream_bandit.local.programs import KAFKA_VERSION, java_home, maven_jars
from tests.support.deployment import Deployment

PEERS = Path(__file__).parent / "peers"


def peer_rate(command: list[object], sent: Sent) -> tuple[float, float]:
    """Its events per CPU-second, and the broker's CPU seconds."""
    with harness.server_cpu() as servers:
        done = subprocess.run(
            [*map(str, command), str(sent.events)], capture_output=True, text=True, timeout=1800
        )
    assert done.returncode == 0, done.stderr[-2000:]
    rate, *counts = done.stdout.split()[-3:]
    assert list(map(int, counts)) == [sent.impressions, sent.clicks], (
        f"{command} counted {counts}, not {sent}"
    )
    return float(rate), servers["broker_cpu"]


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


def run(quick: bool = False) -> list[Row]:
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, TIDY)
        sent = event_streams.fill(deployment, TIDY, 100_000 if quick else 2_000_000)
        stores = {
            store: peer_rate(kafka_streams(deployment, store), sent) for store in ("in_memory", "rocksDB")
        }
        ours, servers = consume_rate(deployment, sent)
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, TIDY)
        sent = event_streams.fill(deployment, TIDY, 30_000 if quick else 300_000)
        quix, _ = peer_rate(quix_streams(deployment), sent)
    rows = [
        Row(
            "Join and count",
            ours,
            UNIT,
            f"Kafka Streams, {store} (broker {broker:.1f} s)",
            rate,
            2,
            aim=4,
            **servers,
        )
        for store, (rate, broker) in stores.items()
    ]
    return [*rows, Row("Join and count", ours, UNIT, "Quix Streams", quix, 10, aim=20)]


if __name__ == "__main__":
    harness.main(run)
