"""Bad messages are kept with their reasons, and counted once when their cause is fixed."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_bandit.counts import columns
from stream_bandit.dashboard.pipeline import Pipeline
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.operations.dead_letters import read_letters, recent_dead_letters
from stream_bandit.operations.retry import Retried, retry_dead_letters
from tests.faults.harness import delete_all_records
from tests.support import traffic
from tests.support.waiting import wait_until


def shown(count, experiment="new", name="impression_id"):
    return [{name: f"i{number}", "experiment": experiment, "arm": "a"} for number in range(count)]


def clicked(numbers, name="impression_id"):
    return [{name: f"i{number}"} for number in numbers]


def tallies(deployment):
    return {name: count for name, count in deployment.drain()["events"].items() if count}


def test_each_bad_message_is_kept_with_its_bytes_origin_and_reason(running):
    bad = {
        b"\x1b[31m\xff{oops": "not JSON",
        b'{"impression_id": "x", "experiment": "banner"}': "`arm` is missing",
        b'{"impression_id": "x", "experiment": "nope", "arm": "a"}': "unknown experiment 'nope'",
        b"\0\0\0\0\7\2a": "is in Confluent's wire format: set `schema_registry_url`",
    }
    running.send("impressions", [*bad, b"x" * 950_000, *shown(1, "banner")], key=b"one partition")
    running.send("clicks", [b'{"impression_id": "i0", "value": NaN}'])
    assert tallies(running) == {"impressions": 1, "dead_letters": 6}

    letters = sorted(
        read_letters(running.settings, Cluster(running.settings)), key=lambda one: (one.topic, one.offset)
    )
    assert [(one.original, one.reason, one.offset) for one in letters[1:5]] == [
        (*pair, n) for n, pair in enumerate(bad.items())
    ]
    assert (letters[0].topic, letters[1].topic) == (
        running.settings.topic.clicks,
        running.settings.topic.impressions,
    )
    assert [one.truncated for one in letters] == [False] * 5 + [True]
    assert len(recent_dead_letters(running.settings, 2)) == 2

    [largest, *others] = json.loads(running.cli("dead-letters", "list", "--json").stdout)["groups"]
    assert (largest["reason"], largest["count"], len(others)) == ("not JSON", 2, 4)
    assert "\x1b" not in running.cli("dead-letters", "list").stdout


@pytest.mark.parametrize("forgotten", [False, True])
def test_retry_brings_impressions_back_with_their_clicks_and_only_once(deployment, forgotten):
    window = "2s" if forgotten else "30m"
    deployment.configure(grace=window)
    deployment.init(partitions=3)
    traffic.apply(deployment, [{"name": "old", "arms": ["a"], "window": window}])
    deployment.start("consume")
    deployment.send("impressions", [*shown(100), *shown(5), b"{oops"])
    deployment.send("clicks", clicked([*range(30), 0, 500]))
    before = {"dead_letters": 106, "duplicates": 1, "unmatched_clicks" if forgotten else "waiting_clicks": 31}
    wait_until(lambda: tallies(deployment) == before)
    assert retry_dead_letters(deployment.settings) == Retried(still_unusable=106)

    traffic.apply(deployment, [{"name": "new", "arms": ["a"], "window": window}])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(retry_dead_letters, [deployment.settings] * 3))
    orphan = {"unmatched_clicks" if forgotten else "waiting_clicks": 1}
    after = {"impressions": 100, "clicks": 30, "duplicates": 6, "dead_letters": 1, **orphan}
    assert tallies(deployment) == after

    deployment.processes[-1].stop()
    deployment.start("consume")
    assert "105 were recovered by an earlier run" in deployment.cli("dead-letters", "retry").stdout
    assert tallies(deployment) == after
    assert traffic.counted(deployment, columns.CLICKS) == {("new", "a"): 30}
    assert [letter.reason for letter in recent_dead_letters(deployment.settings, 200)] == ["not JSON"]
    if not forgotten:
        deployment.send("clicks", clicked([0, 99]))
        assert tallies(deployment) == after | {"clicks": 31, "duplicates": 7}


def test_impressions_wait_while_their_clicks_are_unreadable(running):
    running.send("impressions", shown(100, "banner", name="id"))
    running.send("clicks", clicked(range(30), name="id"))
    assert tallies(running) == {"dead_letters": 130}

    running.configure(impressions={"fields": {"impression_id": "id"}})
    assert retry_dead_letters(running.settings) == Retried(still_unusable=30, waiting_for_their_clicks=100)
    running.configure(clicks={"fields": {"impression_id": "id"}})
    assert retry_dead_letters(running.settings) == Retried(recovered=130)
    assert tallies(running) == {"impressions": 100, "clicks": 30}


def test_letters_whose_clicks_are_gone_from_the_shuffle_topic_stay_dead(running):
    running.send("impressions", shown(10))
    running.drain()
    running.processes[-1].stop()
    delete_all_records(running, running.settings.topic.shuffle)
    traffic.apply(running, [{"name": "new", "arms": ["a"]}])
    assert retry_dead_letters(running.settings) == Retried(too_old=10)


def test_contexts_come_back_too_and_a_wrong_type_names_its_field(deployment):
    deployment.init(partitions=3)
    deployment.start("consume")
    offers = [one | {"context": {"age": number}} for number, one in enumerate(shown(20, "offers"))]
    deployment.send("impressions", [*offers, offers[0] | {"context": {"age": "old"}}])
    deployment.send("clicks", [*clicked([3, 4]), *clicked([10], name="id")])
    deployment.drain()
    traffic.apply(deployment, traffic.EXPERIMENTS)
    deployment.send("impressions", [offers[0] | {"context": {"device": ["phone"]}}])
    deployment.drain()
    assert "at `context.device`" in recent_dead_letters(deployment.settings, 1)[0].reason

    deployment.configure(clicks={"fields": {"impression_id": "id"}})
    assert retry_dead_letters(deployment.settings) == Retried(recovered=21, still_unusable=2)
    deployment.drain()
    assert traffic.sums_of_ages(deployment) == {"impressions": sum(range(20)), "clicks": 17}


def test_the_dashboard_drops_letters_once_all_are_retried(running):
    pipeline = Pipeline(running.settings)
    running.send("impressions", shown(3))
    running.drain()
    assert [letter.reason for letter in pipeline.page().dead_letters] == ["unknown experiment 'new'"] * 3
    traffic.apply(running, [{"name": "new", "arms": ["a"]}])
    retry_dead_letters(running.settings)
    running.drain()
    assert pipeline.page().dead_letters == []


def test_the_dashboard_finds_letters_that_are_behind_many_retried_ones(running):
    pipeline = Pipeline(running.settings)
    assert pipeline.page().dead_letters == []
    running.send("impressions", [b"{oops"])
    running.drain()
    assert [letter.reason for letter in pipeline.page().dead_letters] == ["not JSON"]
    running.send("impressions", shown(500))
    running.drain()
    assert len(recent_dead_letters(running.settings, 20)) == 20

    traffic.apply(running, [{"name": "new", "arms": ["a"]}])
    retry_dead_letters(running.settings)
    running.drain()
    assert [letter.reason for letter in Pipeline(running.settings).page().dead_letters] == ["not JSON"]
