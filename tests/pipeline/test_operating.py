"""`init`, `status`, the consumer's health, and moving data."""

import json

import httpx
import pytest
from confluent_kafka.admin import NewTopic

from stream_bandit import times
from stream_bandit.consumer.metrics import REGISTRY
from stream_bandit.counts import columns
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.local.ports import answers, free_port
from stream_bandit.operations.topics import TopicPlan, create_topics
from stream_bandit.store.checkpoints import sequence_of
from stream_bandit.store.installation import read_installation
from stream_bandit.times import DAY
from tests.faults.harness import wait_until_routed
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.documents import ROOT
from tests.support.waiting import wait_until


def shown(*names):
    return [{"impression_id": name, "experiment": "banner", "arm": "a"} for name in names]


@pytest.mark.parametrize(("start", "counted"), [("earliest", 3), ("latest", 1), ("between", 2)])
def test_init_must_be_told_where_to_start_in_topics_that_hold_events(deployment, start, counted):
    settings = deployment.settings
    create_topics(settings, Cluster(settings), [TopicPlan(settings.topic.impressions, 2, {})])
    deployment.send("impressions", shown(1))
    between = times.now() + 1
    wait_until(lambda: times.now() > between)
    deployment.send("impressions", shown(2))
    with pytest.raises(InvalidInput, match=f"--start: there are events in {settings.topic.impressions}"):
        deployment.init(partitions=2)

    traffic.prepare(deployment, start=times.format_time(between) if start == "between" else start)
    installation = read_installation(deployment.store)
    deployment.send("impressions", shown(3))
    notes = "\n".join(deployment.init(start="latest", partitions=5))
    assert "--start was not used" in notes and "--partitions changes no topic" in notes
    assert read_installation(deployment.store) == installation
    deployment.start("consume")
    assert deployment.drain()["events"]["impressions"] == counted


def test_a_long_window_needs_a_longer_shuffle_retention(deployment):
    deployment.init(partitions=1)
    long = [{"name": "e", "arms": ["a"], "window": "30d"}]
    with pytest.raises(InvalidInput, match="init --longest-window 30d"):
        traffic.apply(deployment, long)
    deployment.cli("init", "--longest-window", "30d")
    traffic.apply(deployment, long)
    assert read_installation(deployment.store).shuffle_retention == 32 * times.DAY


def test_init_refuses_a_shuffle_topic_that_would_lose_rows(deployment):
    settings = deployment.settings
    create_topics(
        settings, Cluster(settings), [TopicPlan(settings.topic.shuffle, 1, {"cleanup.policy": "compact"})]
    )
    with pytest.raises(BanditError, match=r"needs cleanup\.policy=delete"):
        deployment.init(partitions=1)


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (
            ["status", "--redis-url", "redis://:secret@127.0.0.1:{port}"],
            1,
            "Redis at 127.0.0.1:{port} is unavailable",
        ),
        (["init", "--kafka-bootstrap", "127.0.0.1:{port}"], 1, "Kafka at 127.0.0.1:{port} is unavailable"),
        (["consume"], 1, "run `stream-bandit init`"),
        (["init", "--longest-window", "31d"], 2, "at most 30d"),
        (["rebuild"], 1, "has no namespace"),
        (["init", "--start", "soon"], 2, "--start"),
        (["status", "--namespace", "no spaces"], 2, "namespace"),
    ],
)
def test_a_failure_is_one_line_that_names_its_cause(deployment, arguments, code, said):
    port = free_port()
    done = deployment.cli(*(argument.format(port=port) for argument in arguments), check=False)
    [line] = done.stderr.splitlines()
    assert (done.returncode, said.format(port=port) in line, "secret" in line) == (code, True, False), line


def test_health_metrics_logs_and_group_offsets(deployment):
    traffic.prepare(deployment, partitions=2)
    url = f"http://127.0.0.1:{(port := free_port())}"
    consumer = deployment.start("consume", "--metrics-port", port)
    deployment.send("impressions", shown(*range(40)))
    wait_until(lambda: answers(f"{url}/readyz") and answers(f"{url}/healthz"))
    wait_until(lambda: 'stream_bandit_events{tally="impressions"} 40.0' in httpx.get(f"{url}/metrics").text)
    assert all(json.loads(line)["level"] for line in consumer.logs().splitlines())

    wait_until_routed(deployment)


def test_the_manual_lists_every_metric():
    manual = (ROOT / "docs" / "operating.md").read_text()
    names = [family.name for family in REGISTRY.collect() if family.name.startswith("stream_bandit_")]
    assert names
    assert [name for name in names if f"`{name.removeprefix('stream_bandit_')}" not in manual] == []


def test_the_delta_stream_is_trimmed_as_checkpoints_pass(running):
    events = []
    for seed in range(12):
        events += (more := traffic.untidy_events(5000, seed))
        traffic.send(running, more)
        running.drain()
    traffic.assert_exact(running, events)
    with running.store.client() as client:
        written = sequence_of(client.get(running.store.key("deltas", "last")).decode())
        wait_until(lambda: client.xlen(running.store.key("deltas")) <= written // 2)


def test_export_and_import_move_counts_once(running, servers, tmp_path):
    traffic.send(running, traffic.untidy_events(3000))
    running.drain()
    file = tmp_path / "export.json"
    running.cli("export", file)
    with Deployment(*servers, tmp_path) as other:
        other.init(partitions=2)
        other.cli("import", file)
        assert "nothing was imported" in other.cli("import", file, check=False).stderr
        for column in (columns.IMPRESSIONS, columns.CLICKS, columns.TIME_OF_DAY):
            assert traffic.counted(other, column) == traffic.counted(running, column) != {}
        assert traffic.sums_of_ages(other) == traffic.sums_of_ages(running)

        file.write_text('{"format": 99}')
        assert "has format 99" in other.cli("import", file, check=False).stderr


def test_an_init_that_asks_where_to_start_has_created_nothing(deployment):
    cluster, topic = Cluster(deployment.settings), deployment.settings.topic
    cluster.admin.create_topics([NewTopic(topic.impressions, 1)])[topic.impressions].result()
    deployment.send("impressions", [{"impression_id": "1", "experiment": "ads", "arm": "a"}])
    with pytest.raises(InvalidInput, match="--start"):
        deployment.init()
    deployment.init(start="latest", partitions=2)
    assert read_installation(deployment.store).shuffle_partitions == 2


def test_init_makes_room_for_remember_or_says_how_to(deployment):
    deployment.configure(remember="20d")
    deployment.init(partitions=1)
    assert read_installation(deployment.store).shuffle_retention == 21 * DAY
    deployment.configure(remember="25d")
    with pytest.raises(InvalidInput, match="init --longest-window 25d"):
        deployment.init(partitions=1)
    deployment.init(partitions=1, longest_window=25 * DAY)
