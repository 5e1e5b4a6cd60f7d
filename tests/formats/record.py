"""Records a sample of every stored format: `python -m tests.formats.record DIRECTORY`.

Run it once for each new version of a format, into a new directory beside the others. Never change an old sample.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from stream_bandit import times
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.kafka.cluster import Cluster, partitions_of
from stream_bandit.kafka.reader import scan
from stream_bandit.kafka.writer import Writer
from stream_bandit.operations.replay_records import write_record
from stream_bandit.store.checkpoints import Checkpoint, write_checkpoint
from stream_bandit.store.counts import read_counts
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.replays import Replay, Unconfirmed
from stream_bandit.store.retired import append_retired
from stream_bandit.times import DAY
from tests.decisions.given import digest_of
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.servers import local_servers
from tests.support.waiting import wait_until

EXPERIMENTS = [
    {"name": "banner", "arms": ["a", {"name": "b", "payload": {"image": "b.png"}}], "policy": "textbook"},
    {
        "name": "offers",
        "arms": ["a"],
        "features": {"age": "numeric"},
        "model": "mixture",
        "reward": "revenue",
    },
]

DECIDED = {
    "propensity": 0.5,
    "eligible_digest": digest_of("a", "b", {"a": 0.5, "b": 0.5}),
    "placement": "top",
    "value": 0.25,
    "prediction": 0.125,
    "unit_hash": "0123456789abcdef",
}
RETIRED = Counts.of([Cell("gone")], np.zeros(1, np.int64), np.array([DAY]), {"impressions": np.array([7.0])})

REPLAY = Replay("log", {4096: "digest"}, 100, Unconfirmed(200, "impressions", "topic-id", 0, 100))


class Sample(msgspec.Struct):
    # By key, after the namespace: its type and its contents.
    redis: dict[str, tuple[str, list[list[bytes]]]]
    shuffle: list[bytes]
    allocations: list[bytes]


def send_events(deployment, numbers):
    """Every third impression is clicked, and one click of each call has no impression."""
    shown = [
        {"impression_id": f"{name}{n}", "experiment": name, "arm": "a", "context": {"age": n}} | DECIDED
        for name in ("banner", "offers")
        for n in numbers
    ]
    deployment.send("impressions", shown)
    clicked = [event["impression_id"] for event in shown if event["context"]["age"] % 3 == 0]
    deployment.send(
        "clicks", [{"impression_id": name, "value": 2.5} for name in (*clicked, f"orphan{numbers[0]}")]
    )
    deployment.drain()


def read_redis(store):
    keys = {}
    with store.client() as client:
        for key in client.scan_iter(store.key("*")):
            match kind := client.type(key).decode():
                case "string":
                    contents = [[client.get(key)]]
                case "hash":
                    contents = list(client.hgetall(key).items())
                case "list":
                    contents = [client.lrange(key, 0, -1)]
                case "set":
                    contents = [list(client.smembers(key))]
                case "zset":
                    # Notes for `status`, which are soon out of date.
                    continue
                case "stream":
                    contents = [[name, *sum(fields.items(), ())] for name, fields in client.xrange(key)]
            keys[key.decode().removeprefix(store.key(""))] = kind, contents
    return keys


def read_topic(deployment, topic):
    cluster = Cluster(deployment.settings)
    partitions = partitions_of(cluster.topics([topic]))
    return [
        record.value()
        for record in scan(deployment.settings, cluster.beginnings(partitions), cluster.ends(partitions))
    ]


def replay_record(deployment):
    settings, banner = deployment.settings, read_experiment(deployment.store, "banner")
    with closing(Writer(settings)) as writer:
        write_record(settings, deployment.store, writer, banner, REPLAY)
        writer.flush()
    return read_topic(deployment, settings.topic.replays)[-1]


def record(directory):
    with (
        local_servers() as servers,
        tempfile.TemporaryDirectory() as scratch,
        Deployment(*servers, scratch) as deployment,
    ):
        deployment.init(partitions=1)
        traffic.apply(deployment, EXPERIMENTS)
        # Half of the counts are in a checkpoint, and half in the stream of deltas after it.
        for numbers in (range(15), range(15, 30)):
            consumer = deployment.start("consume")
            send_events(deployment, numbers)
            settled = times.now() + 2 * times.SECOND
            wait_until(lambda settled=settled: deployment.status()["progress"] > settled)
            consumer.stop()
            if not numbers[0]:
                with deployment.store.client() as client:
                    last = client.get(deployment.store.key("deltas", "last")).decode()
                stored = [read_experiment(deployment.store, one["name"]) for one in EXPERIMENTS]
                counts = read_counts(deployment.store, stored)
                tables = dict(zip([one.generation for one in stored], counts, strict=True))
                write_checkpoint(deployment.store, 0, 1, "0-0", Checkpoint(last, tables))

        append_retired(deployment.store, stored[0].generation, RETIRED)
        topic = deployment.settings.topic
        allocations = {
            msgspec.json.decode(one)["experiment"]: one for one in read_topic(deployment, topic.allocations)
        }
        sample = Sample(
            read_redis(deployment.store), read_topic(deployment, topic.shuffle), [*allocations.values()]
        )
        directory.mkdir()
        (directory / "servers.msgpack").write_bytes(msgspec.msgpack.encode(sample))
        deployment.cli("export", directory / "export.json")
        (directory / "replay.json").write_bytes(replay_record(deployment))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
