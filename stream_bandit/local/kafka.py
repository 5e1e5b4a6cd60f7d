"""Real Apache Kafka on free loopback ports: one broker or several, each also a controller."""

import base64
import json
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from stream_bandit.errors import BanditError
from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.process import Process
from stream_bandit.local.programs import java_home, kafka_jars
from stream_bandit.local.server import Server

_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    # Groups settle, and old segments go, in seconds.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 10_000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "log.initial.task.delay.ms": 1000,
    "log.retention.check.interval.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    # A killed broker's partitions move, and it may register again, only once its session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}
_LOGGING = """\
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = [%d] %p %m%n
rootLogger = WARN, out
logger.server.name = kafka.server.KafkaRaftServer
logger.server.level = INFO
"""


class Broker(Server):
    """`properties` are read at each start."""

    def __init__(self, directory: Path, node_id: int, cluster_id: str, port: int | None) -> None:
        super().__init__(directory, port)
        self.node_id = node_id
        self.controller_address = f"{HOST}:{free_port()}"
        self.properties: dict[str, object] = {}
        self._cluster_id = cluster_id
        self._properties_file = self.directory / "server.properties"
        self._data = self.directory / "data"

    def launch(self) -> None:
        properties = {"node.id": self.node_id, "log.dirs": self._data, **self.properties}
        self._properties_file.write_text("".join(_property_line(*item) for item in properties.items()))
        (self.directory / "log4j2.properties").write_text(_LOGGING)
        if not (self._data / "meta.properties").exists():
            self._format()
        self.process = self._java("-Xms256m", "-Xmx1g", "kafka.Kafka", self._properties_file)

    def is_ready(self) -> bool:
        return "Kafka Server started" in self.process.logs()

    def _format(self) -> None:
        shutil.rmtree(self._data, ignore_errors=True)
        tool = ("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format")
        with self._java(*tool, f"--cluster-id={self._cluster_id}", "-c", self._properties_file) as process:
            if process.wait(timeout=120):
                raise BanditError(f"Kafka could not set up {self._data}: {process.logs().strip()}")

    def _java(self, *arguments: str | Path) -> Process:
        logging = f"-Dlog4j2.configurationFile={(self.directory / 'log4j2.properties').as_uri()}"
        command = [java_home() / "bin" / "java", "-cp", kafka_jars() / "*", logging, *arguments]
        return Process("Kafka", [str(part) for part in command], self.directory / "kafka.log")


class KafkaCluster:
    """Keeps its data in `directory`. Each of `brokers` can be stopped, killed and started by itself.

    `listeners` maps the names of further listeners to their security protocols; see `bootstrap_of`."""

    def __init__(
        self,
        directory: Path,
        brokers: int = 1,
        properties: Mapping[str, object] | None = None,
        *,
        listeners: Mapping[str, str] | None = None,
        port: int | None = None,
    ) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.brokers = [
            Broker(directory / f"broker-{node}", node, cluster_id, None if node else port)
            for node in range(brokers)
        ]
        self.bootstrap = ",".join(broker.address for broker in self.brokers)
        listeners = listeners or {}
        self._addresses = {name: [f"{HOST}:{free_port()}" for _ in self.brokers] for name in listeners}
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **listeners}
        replicas = min(brokers, 3)
        shared = {
            **_PROPERTIES,
            "controller.quorum.voters": ",".join(f"{b.node_id}@{b.controller_address}" for b in self.brokers),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": replicas // 2 + 1,
        }
        for broker in self.brokers:
            addresses = {"PLAINTEXT": broker.address, "CONTROLLER": broker.controller_address}
            addresses |= {name: each[broker.node_id] for name, each in self._addresses.items()}
            own = {"listeners": ",".join(map("://".join, addresses.items()))}
            broker.properties = {**shared, **own, **(properties or {})}

    def bootstrap_of(self, listener: str) -> str:
        return ",".join(self._addresses[listener])

    @property
    def pid(self) -> int:
        """Of the first broker."""
        return self.brokers[0].pid

    def start(self) -> None:
        """Launches all brokers before waiting for any, since none is ready without a quorum."""
        launched = []
        try:
            for broker in self.brokers:
                broker.launch()
                launched.append(broker)
            for broker in self.brokers:
                broker.process.wait_ready(broker.is_ready)
        except BaseException:
            for broker in launched:
                broker.kill()
            raise

    def stop(self) -> None:
        # The last broker of several has no quorum to hand over to, and would wait minutes for one.
        for broker in self.brokers:
            broker.process.stop(timeout=30 if len(self.brokers) == 1 else 0)

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _property_line(name: str, value: object) -> str:
    """Java's escapes are JSON's, and it needs them for all that is not ASCII."""
    return f"{name}={json.dumps(str(value))[1:-1]}\n"
