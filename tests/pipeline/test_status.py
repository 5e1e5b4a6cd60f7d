"""The problems that `status` reports are true now, and clear by themselves."""

import json
import re

import msgspec
import pytest

from stream_bandit import times
from stream_bandit.join.rules import Tally
from stream_bandit.operations import status
from stream_bandit.operations.retry import retry_dead_letters
from stream_bandit.store import presence
from stream_bandit.store.presence import Presence
from stream_bandit.store.samples import Sample, read_samples, sample_if_due
from stream_bandit.times import HOUR, MINUTE, SECOND
from tests.analysis.commands import in_process
from tests.faults.harness import delete_all_records
from tests.support import traffic
from tests.support.waiting import wait_until

NOW = 1_800_000_000_000


def shown(names, **fields):
    return [{"impression_id": name, "experiment": "banner", "arm": "a", **fields} for name in names]


def problems(deployment):
    deployment.drain()
    return "\n".join(deployment.status()["problems"])


def start_consumer(deployment):
    process = deployment.start("consume")
    wait_until(lambda: any(one["sources"] for one in deployment.status()["consumers"]), 60)
    return process


def age_samples(deployment, by):
    key = deployment.store.key("samples")
    with deployment.store.client() as client:
        for blob in client.zrange(key, 0, -1):
            sample = msgspec.json.decode(blob, type=Sample)
            sample.time -= by
            client.zadd(key, {msgspec.json.encode(sample): sample.time})
            client.zrem(key, blob)


def test_status_names_what_is_wrong(deployment):
    traffic.prepare(deployment, partitions=2)
    deployment.send("impressions", shown(range(1000)))
    waiting = json.loads(in_process(deployment, "status", "--json"))
    assert waiting["lag"] == 1000
    assert [problem[:10] for problem in waiting["problems"]] == ["no consume", "no clicks "]

    deployment.start("consume")
    deployment.send("clicks", [{"impression_id": 1}])
    wait_until(lambda: deployment.drain()["consumers"])
    assert re.search(r"impressions +1,000\n.*no problems", in_process(deployment, "status"), re.S)


def test_bad_clicks_and_messages_are_problems_for_an_hour(deployment):
    deployment.configure(grace="2s")
    deployment.init(partitions=2)
    traffic.apply(deployment, [{"name": "banner", "arms": ["a"], "window": "2s"}])
    start_consumer(deployment)
    deployment.send("impressions", [*shown(range(100), timestamp=times.now() - HOUR), b"{oops"])
    deployment.send("clicks", [{"impression_id": number} for number in range(200)])
    wait_until(lambda: deployment.drain()["events"]["unmatched_clicks"] == 100)
    assert re.fullmatch(
        "50% .* no impression .*\n50% .* after the window .*\n1 message .*", problems(deployment)
    )

    age_samples(deployment, HOUR)
    assert problems(deployment) == ""
    wait_until(lambda: read_samples(deployment.store, presence.server_time(deployment.store)))
    deployment.send("clicks", [b"{oops"] * 2)
    assert problems(deployment).startswith("2 messages could not be used")
    assert deployment.status()["events"]["dead_letters"] == 3


def test_dead_letters_that_are_retried_or_gone_are_no_problem(deployment):
    traffic.prepare(deployment, partitions=2)
    start_consumer(deployment)
    deployment.send("impressions", shown(range(5), experiment="new"))
    assert problems(deployment).startswith("5 messages")
    traffic.apply(deployment, [{"name": "new", "arms": ["a"]}])
    retry_dead_letters(deployment.settings)
    assert problems(deployment) == ""

    deployment.send("impressions", [b"{oops"])
    assert problems(deployment).startswith("1 message ")
    delete_all_records(deployment, deployment.settings.topic.dead_letters)
    assert problems(deployment) == ""


def test_a_consumer_that_has_just_restarted_is_not_stuck(deployment, monkeypatch):
    traffic.prepare(deployment, partitions=4)
    consumer = start_consumer(deployment)
    wait_until(lambda: deployment.status()["progress"])
    consumer.stop()
    deployment.send("impressions", shown(range(10)), key=b"one partition")
    clock = presence.server_time(deployment.store)
    monkeypatch.setattr(times, "now", lambda: clock)
    for module in (presence, status):
        monkeypatch.setattr(module, "server_time", lambda _: clock)

    def said_after(seconds, restoring=()):
        """A consumer reports every ten seconds, and counts nothing."""
        nonlocal clock
        for _ in range(seconds // 10):
            clock += 10 * SECOND
            presence.announce(deployment.store, Presence("new", ["t[0]"], [], [0], list(restoring), 0, 0))
        [problem] = deployment.status()["problems"]
        return problem

    clock += 10 * MINUTE
    assert "while consumers take up their partitions" in said_after(10)
    assert "while consumers take up their partitions" in said_after(300, restoring=[0])
    assert "while consumers take up their partitions" in said_after(50)
    assert "is stuck" in said_after(20)
    clock += MINUTE
    assert "while consumers take up their partitions" in said_after(10)


def test_only_an_hour_of_samples_is_kept(deployment):
    deployment.init(partitions=1)
    for moment in range(NOW, NOW + 3 * HOUR, 20 * SECOND):
        sample_if_due(deployment.store, moment)
    with deployment.store.client() as client:
        assert 40 < client.zcard(deployment.store.key("samples")) <= 60


@pytest.mark.parametrize(
    ("behind", "moved", "said"),
    [
        (1, 0, "t[0] is stuck 600 s behind"),
        (8, 0, "t[0] is stuck 600 s behind"),
        (1, SECOND, "hot partition"),
        (8, SECOND, "run more consumers"),
    ],
)
def test_only_what_does_not_move_is_stuck(behind, moved, said):
    progress = NOW - 10 * MINUTE
    sources = [status.SourceStatus("t", n, 5, progress if n < behind else NOW) for n in range(8)]
    read = status.Status(
        40, {}, [Presence("one", [], [], [], [], 0, 0, NOW, NOW - HOUR)], sources, progress, []
    )
    samples = [Sample(NOW - 2 * MINUTE, {}, progress - moved), Sample(NOW, {}, progress)]
    [problem] = status.lag_problems(read, samples, NOW)
    assert said in problem


@pytest.mark.parametrize(
    ("rise", "said"),
    [
        ({"clicks": 80, "unmatched_clicks": 20}, ["20% of clicks found no impression"]),
        ({"clicks": 80, "late_clicks": 20}, ["20% of clicks came after the window"]),
        ({"clicks": 1000}, []),
        ({"clicks": 10, "late_clicks": 20}, []),
        # Traffic has fallen, and the few orphans of its peak are given up on.
        ({"clicks": 200, "unmatched_clicks": 500, "waiting_clicks": -498}, []),
        # Impressions come in batches.
        ({"clicks": 800, "waiting_clicks": 200}, []),
    ],
)
def test_clicks_are_judged_by_the_last_hour_whatever_came_before(rise, said):
    for before in (1000, 10**9):
        events = {tally.name: 1000 for tally in Tally} | {"clicks": before}
        later = {name: count + rise.get(name, 0) for name, count in events.items()}
        found = status.click_problems([Sample(NOW - HOUR, events, 0), Sample(NOW, later, 0)])
        assert [problem.partition(" in the last hour")[0] for problem in found] == said
