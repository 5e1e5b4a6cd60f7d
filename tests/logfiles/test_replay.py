import gzip
import json
import re
import shlex
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from stream_bandit import times
from stream_bandit.counts import columns
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.kafka.cluster import Cluster, partitions_of
from stream_bandit.kafka.reader import scan
from stream_bandit.kafka.writer import Writer
from stream_bandit.logfiles.log import Log
from stream_bandit.operations import replay as module
from stream_bandit.operations.apply import apply_experiments
from stream_bandit.operations.rebuild import rebuild
from stream_bandit.operations.replay import replay
from stream_bandit.operations.transfer import export_experiments, import_experiments
from stream_bandit.store.published import allocation_key
from stream_bandit.store.units import read_unit_hasher
from tests.faults.harness import delete_all_records
from tests.service.calls import records
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until


class Killed(Exception):
    pass


def rows(first, stop):
    return "".join(
        f"{'ab'[row % 2]},{int(row % 10 == 0)},{1_600_000_000 + row}\n" for row in range(first, stop)
    )


@pytest.fixture
def log(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "CHUNK_ROWS", 100)
    deployment.init()
    deployment.apply([{"name": name, "arms": ["a", "b"]} for name in ("banner", "other")])
    (tmp_path / "log.csv").write_text("arm,click,time\n" + rows(0, 250))
    return Log(tmp_path / "log.csv")


def held(deployment, topic, field="impression_id"):
    """The ids in a topic. No consumer runs, so nothing here leans on the join to drop a repeat."""
    cluster = Cluster(deployment.settings)
    partitions = partitions_of(cluster.topics([getattr(deployment.settings.topic, topic)]))
    messages = scan(deployment.settings, cluster.beginnings(partitions), cluster.ends(partitions))
    return [json.loads(message.value())[field] for message in messages]


def die_after(messages, deployment, log, monkeypatch):
    """Kafka gets that many messages, and the run then ends without recording them."""
    send, left = Writer.send, [messages]

    def send_or_die(writer, topic, *arguments, **named):
        send(writer, topic, *arguments, **named)
        left[0] -= topic != deployment.settings.topic.replays
        if not left[0]:
            writer.flush()
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Writer, "send", send_or_die)
        replay(deployment.settings, log, "banner")


def test_runs_killed_anywhere_send_each_impression_once(deployment, log, monkeypatch):
    # Among the clicks, within a chunk, at its very end, and just after resuming.
    for messages in (4, 55, 110, 12):
        die_after(messages, deployment, log, monkeypatch)
        deployment.send("impressions", [{"impression_id": f"live-{messages}-{index}"} for index in range(30)])
    outcome = replay(deployment.settings, log, "banner")
    assert (outcome.sent_before, outcome.impressions) == (147, 103)
    impressions = [name for name in held(deployment, "impressions") if name.startswith("replay")]
    assert len(impressions) == len(set(impressions)) == 250
    assert len(set(held(deployment, "clicks")) & set(impressions)) == 25


def test_a_column_of_units_is_sent_as_hashes_and_only_if_it_is_named(deployment, log):
    log.path.write_text("arm,click,unit\na,1,ann\nb,0,\nb,0,7\n")
    replay(deployment.settings, log, "other")
    replay(deployment.settings, Log(log.path, {"unit": "unit"}), "banner")
    sent, text = records(deployment, "impressions"), read_unit_hasher(deployment.store).text
    assert {(one["experiment"], one.get("unit_hash"), "unit" in one) for one in sent} == {
        ("other", None, False),
        *(("banner", hashed, False) for hashed in (text("ann"), None, text(7))),
    }


def test_a_copy_is_declined_and_a_longer_log_adds_only_its_new_rows(deployment, log):
    def sent(content, experiment="banner"):
        log.path.write_bytes(content)
        return replay(deployment.settings, log, experiment).impressions

    first = log.path.read_bytes()
    longer = first + rows(250, 300).encode()
    assert [sent(content) for content in (first, first, gzip.compress(first), longer, first)] == [
        250,
        0,
        0,
        50,
        0,
    ]
    with pytest.raises(BanditError, match="then differs"):
        sent(first + rows(400, 500).encode())
    assert sent(first, "other") == 250
    assert len(set(held(deployment, "impressions"))) == 550


def test_rows_that_kafka_no_longer_shows_are_not_guessed_at(deployment, log, monkeypatch):
    die_after(50, deployment, log, monkeypatch)
    cluster = Cluster(deployment.settings)
    for deletion in cluster.admin.delete_records(
        [TopicPartition(deployment.settings.topic.impressions, 0, 40)]
    ).values():
        deletion.result()
    with pytest.raises(BanditError, match="rows 1 to 101"):
        replay(deployment.settings, log, "banner")
    assert replay(deployment.settings, log, "banner", skip_unconfirmed=True).impressions == 150


def test_the_earlier_of_two_runs_gives_way(deployment, log):
    with pytest.raises(BanditError, match="taken over"):
        replay(
            deployment.settings,
            log,
            "banner",
            on_progress=lambda *_: replay(deployment.settings, log, "banner"),
        )
    assert len(held(deployment, "impressions")) == 250


def delete_keys(deployment, pattern="*"):
    with deployment.store.client() as client:
        client.unlink(*client.scan_iter(deployment.store.key(pattern), count=10_000))


def count_and_publish(deployment):
    with deployment.store.client() as client:
        client.delete(key := allocation_key(deployment.store, "banner"))
        consumer = deployment.start("consume")
        deployment.drain()
        wait_until(lambda: client.exists(key))
    consumer.stop()


def test_the_record_outlives_a_redis_that_loses_writes(deployment, log, monkeypatch):
    die_after(55, deployment, log, monkeypatch)
    with deployment.store.client() as client:
        older = {key: client.dump(key) for key in client.scan_iter(deployment.store.key("replays:*"))}
        die_after(150, deployment, log, monkeypatch)
        for key, contents in older.items():
            client.restore(key, 0, contents, replace=True)
    assert replay(deployment.settings, log, "banner").sent_before == 175
    delete_keys(deployment, "replays:*")
    assert replay(deployment.settings, log, "banner").impressions == 0
    assert len(held(deployment, "impressions")) == 250

    reset = [parse_experiment({"name": "banner", "arms": ["a", "b"]})]
    apply_experiments(deployment.store, reset, 0, reset=["banner"])
    assert replay(deployment.settings, log, "banner").impressions == 250


def test_the_record_goes_with_the_counts_through_rebuild_export_and_import(
    deployment, log, servers, tmp_path
):
    settings = deployment.settings
    replay(settings, log, "banner")
    count_and_publish(deployment)
    delete_all_records(deployment, settings.topic.impressions)
    # No consumer sees this one before the wipe, so its events will be counted for a new generation.
    unseen = [{"name": "unseen", "arms": ["a", "b"]}]
    deployment.apply(unseen)
    replay(settings, log, "unseen")
    delete_keys(deployment)
    assert f"in {settings.topic.shuffle} again" in rebuild(settings)[1]
    deployment.apply(unseen)
    assert replay(settings, log, "unseen").impressions == 0
    count_and_publish(deployment)
    export_experiments(settings, tmp_path / "export.json")
    with Deployment(*servers, tmp_path) as other:
        other.init(partitions=1)
        import_experiments(other.settings, tmp_path / "export.json")
        for one in (deployment, other):
            assert replay(one.settings, log, "banner").impressions == 0
            assert sum(traffic.counted(one, columns.IMPRESSIONS).values()) == 500


@pytest.mark.parametrize(("start", "sent"), [("earliest", 0), ("latest", 250)])
def test_a_rebuild_from_the_sources_keeps_the_record_if_it_keeps_the_events(deployment, log, start, sent):
    """No consumer has published the experiment, so it comes back as a new generation."""
    replay(deployment.settings, log, "banner")
    delete_keys(deployment)
    rebuild(deployment.settings, start)
    deployment.apply([{"name": "banner", "arms": ["a", "b"]}])
    assert replay(deployment.settings, log, "banner").impressions == sent


def test_a_rebuild_from_the_sources_does_not_undo_a_reset(deployment, log):
    settings, banner = deployment.settings, {"name": "banner", "arms": ["a", "b"]}
    deployment.apply([banner | {"name": "other"}])
    replay(settings, log, "banner")
    deployment.send("impressions", [{"impression_id": "early", "experiment": "other", "arm": "a"}])
    count_and_publish(deployment)
    apply_experiments(deployment.store, [parse_experiment(banner)], 0, reset=["banner"])
    deployment.apply([banner | {"floor": 0.1}])
    deployment.send("impressions", [{"impression_id": "late", "experiment": "banner", "arm": "b"}])
    count_and_publish(deployment)
    tallies = deployment.status()["events"]

    delete_keys(deployment)
    rebuild(settings, "earliest")
    count_and_publish(deployment)
    assert traffic.counted(deployment, columns.IMPRESSIONS) == {("other", "a"): 1, ("banner", "b"): 1}
    assert deployment.status()["events"] == tallies
    assert replay(settings, log, "banner").impressions == 250


def test_a_log_that_has_left_the_shuffle_topic_too_may_be_replayed_after_a_rebuild(deployment, log):
    deployment.configure(grace="1ms")
    settings = deployment.settings
    replay(settings, log, "banner")
    replayed_at = times.now()
    consumer = deployment.start("consume")
    wait_until(lambda: deployment.status()["progress"] > replayed_at + 10)
    for topic in (settings.topic.shuffle, settings.topic.impressions, settings.topic.clicks):
        delete_all_records(deployment, topic)
        # So that the shuffle topic reaches further back than the sources.
        deployment.send(
            "impressions",
            [{"impression_id": f"{topic}{n}", "experiment": "other", "arm": "a"} for n in range(200)],
        )
        deployment.drain()
    consumer.stop()
    delete_keys(deployment)
    assert f"in {settings.topic.shuffle} again" in rebuild(settings)[1]
    assert replay(settings, log, "banner").impressions == 250


def test_nothing_is_sent_unless_all_can_be(deployment, log):
    with pytest.raises(BanditError, match="no experiment named"):
        replay(deployment.settings, log, "nope")
    log.path.write_text(log.path.read_text() + "a,maybe,1600000000\n")
    with pytest.raises(InvalidInput, match="row 252"):
        replay(deployment.settings, log, "banner")
    assert held(deployment, "impressions") == []


def test_numeric_features_are_sent_as_numbers(deployment, log):
    deployment.apply(
        [{"name": "personal", "arms": ["a"], "features": {"age": "numeric", "zone": "categorical"}}]
    )
    log.path.write_text("arm;click;Age;zone\na;0;1,234;007\n")
    with pytest.raises(InvalidInput, match="row 2, column 'Age'"):
        replay(deployment.settings, log, "personal")
    log.path.write_text("arm;click;Age;zone\na;0;31,5;007\na;0;;\n")
    replay(deployment.settings, log, "personal")
    assert held(deployment, "impressions", "context") == [
        {"age": 31.5, "zone": "007"},
        {"age": None, "zone": None},
    ]


@pytest.mark.parametrize(
    ("listed", "in_log", "sent"),
    [
        (["31", "007", "2.0", "1.10"], ["31.0", "7", "2.0", "1.1"], ["31", "007", "2.0", "1.10"]),
        ("auto", ["31.0", "32"], ["31", "32"]),
        ("auto", ["1.0", "1.5"], ["1.0", "1.5"]),
    ],
)
def test_arms_that_were_taken_for_numbers_get_their_names_back(deployment, log, listed, in_log, sent):
    deployment.apply([{"name": "numbered", "arms": listed}])
    log.path.write_text("arm,click\n" + "".join(f"{arm},0\n" for arm in in_log))
    replay(deployment.settings, log, "numbered")
    assert held(deployment, "impressions", "arm") == sent


def test_logs_reach_the_report(deployment, tmp_path):
    deployment.init()
    segmented = {"name": "home-banner", "arms": ["blue", "green"], "segment_by": ["device"]}
    deployment.apply([segmented, {"name": "x", "arms": "auto"}, {"name": "y", "arms": "auto"}])
    deployment.start("consume")
    page = Path("docs/your-logs.md").read_text()
    (tmp_path / "log.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.S)[1])
    command, output = re.search(r"\$ stream-bandit (replay .*?)\n(.*?)```", page, re.S).groups()
    arguments = [tmp_path / word if word == "log.csv" else word for word in shlex.split(command)]
    assert deployment.cli(*arguments).stdout == output
    assert "already replayed" in deployment.cli(*arguments).stdout

    (tmp_path / "two.csv").write_text("Id;Campaign;Ad;Clicked\n1;x;a;yes\n2;y;a;no\n2;y;a;no\n3;y;b;yes\n")
    two = Log(tmp_path / "two.csv", {"id": "id", "experiment": "campaign"})
    assert [replay(deployment.settings, two, name).impressions for name in ("x", None)] == [1, 2]

    tallies = deployment.drain()["events"]
    assert {name: tally for name, tally in tallies.items() if tally} == {"impressions": 7, "clicks": 4}
    segments = {one["segment"]: one["impressions"] for one in deployment.report("home-banner")["segments"]}
    assert segments == {"device=phone": 3, "device=desktop": 1}


def test_open_bandit(open_bandit, deployment):
    deployment.init()
    deployment.apply([{"name": "men", "arms": list(range(34))}])
    deployment.start("consume")
    deployment.cli("replay", open_bandit, "--experiment", "men", "--position-column", "position")
    deployment.drain()
    report = deployment.report("men")
    assert (report["impressions"], report["clicks"], report["warnings"]) == (10_000, 69, [])
