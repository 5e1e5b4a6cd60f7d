"""Load, and consumers that can be made to fail, for the fault suite."""

import sys
from contextlib import contextmanager

from confluent_kafka import TopicPartition

from stream_bandit.kafka.clients import make_admin, make_consumer
from stream_bandit.kafka.cluster import Cluster, partitions_of
from stream_bandit.local.process import Process
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.waiting import Background, wait_until

QUICK_GROUPS = {
    "session.timeout.ms": 1500,
    "heartbeat.interval.ms": 200,
    "topic.metadata.refresh.interval.ms": 500,
}


class Load(Background):
    """Sends untidy events from a thread, for as long as its `with` block lasts. `events` are those sent."""

    def __init__(self, deployment, seed, per_slice=500):
        self.events = []
        self._deployment, self._seed, self._per_slice = deployment, seed, per_slice

    def wait_for_counting(self):
        """Until some of what is sent from now on has been counted."""
        sent = len(self.events)
        wait_until(lambda: sum(self._deployment.status()["events"].values()) > sent, 60, 0.2)

    def run(self):
        held_back = []
        while not self.stopping.wait(0.1):
            fresh = traffic.untidy_events(self._per_slice, f"{self._seed}.{len(self.events)}")
            # Some events come seconds after the others of their id, on the far side of a fault.
            held_back.append(fresh[::5])
            del fresh[::5]
            self._send(fresh + (held_back.pop(0) if len(held_back) > 30 else []))
        self._send([event for events in held_back for event in events])

    def _send(self, events):
        traffic.send(self._deployment, events)
        self.events += events


@contextmanager
def prepared(kafka_bootstrap, redis_url, directory):
    with Deployment(kafka_bootstrap, redis_url, directory) as deployment:
        deployment.configure(kafka=QUICK_GROUPS)
        traffic.prepare(deployment, partitions=4)
        yield deployment
        print(deployment.logs())


def start_sabotaged(deployment, *arguments):
    """A consumer with one of the faults in saboteur.py."""
    name = f"saboteur-{len(deployment.processes)}"
    command = [sys.executable, "-m", "tests.faults.saboteur", *map(str, arguments)]
    deployment.processes.append(Process(name, command, deployment.directory / f"{name}.log", deployment.env))
    return deployment.processes[-1]


def wait_for_consumers(deployment, *processes):
    """Until just these share the work, and each has some."""

    def settled():
        joins = {
            int(one["name"].rpartition(":")[2]): one["shuffle_partitions"]
            for one in deployment.status()["consumers"]
        }
        own = [joins.get(process.pid) for process in processes]
        return all(own) and sorted(sum(own, [])) == [0, 1, 2, 3]  # noqa: RUF017

    wait_until(settled, 60, 0.2)


def wait_until_routed(deployment):
    """Until an ordinary tool would show no lag for the group that reads the sources."""
    tool, cluster = make_consumer(deployment.settings, "route"), Cluster(deployment.settings)
    ends = cluster.ends(partitions_of(cluster.topics(deployment.settings.source_topics)))
    asked = [TopicPartition(*at) for at in ends]
    wait_until(lambda: [one.offset for one in tool.committed(asked, 10)] == [*ends.values()])


def delete_all_records(deployment, topic):
    """As retention would."""
    admin = make_admin(deployment.settings)
    partitions = admin.list_topics(topic, 10).topics[topic].partitions
    for deletion in admin.delete_records(
        [TopicPartition(topic, number, -1) for number in partitions]
    ).values():
        deletion.result()


def last_words(process):
    """The one line that a consumer ends with, when it cannot go on."""
    assert process.wait(60) == 1
    assert "Traceback" not in process.logs()
    return next(line for line in process.logs().splitlines() if line.startswith("error: "))
