"""`init` on three real brokers that refuse topic properties, and whose default is one replica."""

import subprocess
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ResourceType

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.local import kafka
from stream_bandit.local.programs import conda_program, java_home, kafka_jars
from stream_bandit.operations import topics
from stream_bandit.store.installation import find_installation
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

SERVERLESS = ["segment.ms", "segment.bytes", "min.insync.replicas"]


@pytest.fixture(scope="module")
def restrictions(tmp_path_factory):
    return tmp_path_factory.mktemp("restricted") / "restrictions"


@pytest.fixture(scope="module")
def brokers(restrictions):
    directory = restrictions.parent
    if not (javac := java_home() / "bin" / "javac").exists():
        javac = conda_program("javac", "openjdk 25.*")
    source = Path(__file__).with_name("Restrictions.java")
    subprocess.run(
        [javac, "--release=17", "-proc:none", "-cp", kafka_jars() / "*", "-d", directory, source], check=True
    )
    properties = {
        "create.topic.policy.class.name": "Restrictions",
        "alter.config.policy.class.name": "Restrictions",
        "restrictions.file": restrictions,
        "default.replication.factor": 1,
    }
    restrictions.touch()
    cluster = kafka.KafkaCluster(directory, 3, properties)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kafka, "kafka_jars", lambda: Path(f"{directory}:{kafka_jars()}"))
        cluster.start()
    yield cluster
    cluster.kill()


@pytest.fixture
def system(brokers, restrictions, servers, tmp_path):
    restrictions.write_text("")
    with Deployment(brokers.bootstrap, servers.redis_url, tmp_path) as deployment:
        yield deployment


def config_of(system, name):
    return topics.read_configs(system.settings, Cluster(system.settings), [name])[name]


def replicas(system):
    found = Cluster(system.settings).admin.list_topics(timeout=10).topics
    return {len(one.replicas) for name in system.settings.topic for one in found[name].partitions.values()}


def test_optional_properties_are_left_out_and_counts_are_exact(system, restrictions):
    restrictions.write_text("\n".join([*SERVERLESS, "message.timestamp.type"]))
    notes = system.init(partitions=2)
    refused = [note.split()[2] for note in notes if note.startswith("Kafka refused")]
    assert sorted(refused) == sorted([*SERVERLESS, "message.timestamp.type"])
    assert any("arrival is estimated" in note for note in notes)
    assert config_of(system, system.settings.topic.allocations)["max.message.bytes"] == str(8 << 20)

    # Consumer groups need a topic too, and a managed service does not restrict its own.
    restrictions.write_text("")
    traffic.apply(system, traffic.EXPERIMENTS)
    system.start("consume")
    traffic.send(system, events := traffic.untidy_events(2000))
    traffic.assert_exact(system, events)


def test_only_what_is_refused_is_left_out(system, restrictions):
    restrictions.write_text("segment.ms")
    [note] = [note for note in system.init(partitions=1) if "refused" in note]
    topic = system.settings.topic
    assert note.startswith(
        f"Kafka refused segment.ms on {topic.allocations}, {topic.history}, {topic.replays}, so"
    )
    config = config_of(system, topic.replays)
    assert (config["segment.bytes"], config["min.insync.replicas"]) == (str(64 << 20), "2")


@pytest.mark.parametrize("needed", ["cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes"])
def test_a_property_that_counts_need_is_never_left_out(system, restrictions, needed):
    restrictions.write_text("\n".join([*SERVERLESS, needed]))
    with pytest.raises(
        BanditError, match=f"refused to create topic .* cannot set {needed}. .*--print"
    ) as raised:
        system.init(partitions=1)
    assert not isinstance(raised.value, Unavailable)
    assert find_installation(system.store) is None
    assert Cluster(system.settings).topics([system.settings.topic.shuffle]) == {}


def test_a_longer_retention_that_is_refused_is_not_taken_for_granted(system, restrictions):
    system.init(partitions=1)
    before = find_installation(system.store)
    restrictions.write_text("retention.ms")
    done = system.cli("init", "--longest-window", "30d", check=False)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "refused to set retention.ms=2764800000" in line and "this plan cannot set" in line
    assert find_installation(system.store) == before


def hide_brokers_settings(monkeypatch):
    describe = AdminClient.describe_configs

    def describe_only_topics(admin, resources, **options):
        if resources[0].restype == ResourceType.BROKER:
            raise KafkaException(KafkaError(KafkaError.CLUSTER_AUTHORIZATION_FAILED))
        return describe(admin, resources, **options)

    monkeypatch.setattr(AdminClient, "describe_configs", describe_only_topics)


def test_three_brokers_that_hide_their_settings_get_three_replicas(system, monkeypatch):
    hide_brokers_settings(monkeypatch)
    system.init(partitions=1)
    assert replicas(system) == {3}


@pytest.fixture
def one_down(system, brokers):
    """For the last tests, since it stays down."""
    brokers.brokers[2].stop()
    admin = Cluster(system.settings).admin
    wait_until(lambda: len(admin.list_topics(timeout=30).brokers) == 2, 60)


def test_a_broker_that_is_down_costs_no_replica(system, one_down):
    system.init(partitions=2)
    assert replicas(system) == {3}
    assert config_of(system, system.settings.topic.shuffle)["min.insync.replicas"] == "2"


def test_with_nothing_to_go_by_the_clusters_default_stands_with_a_warning(system, one_down, monkeypatch):
    hide_brokers_settings(monkeypatch)
    assert any("has one replica" in note for note in system.init(partitions=1))
    assert replicas(system) == {1}
