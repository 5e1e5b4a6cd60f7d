"""The learning that the simulator measures, through Kafka, Redis and HTTP."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
import yaml

from stream_bandit import times
from stream_bandit.simulation.runs import run_once
from stream_bandit.simulation.scenarios import world_of
from stream_bandit.times import DAY, SECOND
from tests.support.documents import code_blocks
from tests.support.waiting import wait_until


def arms_of(service, name):
    return {
        arm["arm"]: arm for arm in service.get(f"/v1/experiments/{name}/report", timeout=30).json()["arms"]
    }


def decide(service, name, count):
    return service.post("/v1/decide", json={"experiment": name, "count": count}).json().get("decisions", [])


def estimates_of(service, name):
    """The rates by which the service is deciding."""
    slate = service.post("/v1/decide", json={"experiment": name, "slots": 4}).json()["decisions"]
    return {decision["arm"]: decision["rate"] for decision in slate}


def share_of(service, name, arm):
    return sum(decision["arm"] == arm for decision in decide(service, name, 1000)) / 1000


def send(deployment, name, arm, impressions, clicks, at=None):
    events = [
        {"impression_id": f"{name}/{arm}/{at}/{clicks}/{each}", "timestamp": at}
        for each in range(impressions)
    ]
    deployment.send("impressions", [{"experiment": name, "arm": arm, **event} for event in events])
    deployment.send("clicks", events[:clicks])


def test_live_regret_agrees_with_the_simulator(deployment, service):
    """Sixteen experiments are sixteen runs. Each step's decisions come over HTTP and go back through Kafka."""
    rates, steps, impressions = {"a": 0.10, "b": 0.13, "c": 0.16, "d": 0.20}, 10, 150
    names, rng = [f"run-{index}" for index in range(16)], np.random.default_rng(0)
    deployment.apply([{"name": name, "arms": list(rates)} for name in names])
    wait_until(lambda: all(decide(service, name, 1) for name in names))
    lost = np.zeros(len(names))
    for _ in range(steps):
        decisions = [decision for name in names for decision in decide(service, name, impressions)]
        chances = np.array([rates[decision["arm"]] for decision in decisions])
        lost += (1 - chances / 0.2).reshape(len(names), impressions).mean(1) / steps
        clicked = (rng.random(len(chances)) < chances).nonzero()[0]
        before = [estimates_of(service, name) for name in names]
        # Clicks wait in the join for their impressions, so the two are counted together.
        deployment.send("clicks", [{"impression_id": decisions[index]["impression_id"]} for index in clicked])
        deployment.send("impressions", decisions)
        deployment.drain()
        # The simulator's policy knows each step before the next, so the service must have heard of it too.
        for name, old in zip(names, before, strict=True):
            wait_until(lambda name=name, old=old: estimates_of(service, name) != old)

    world = replace(
        world_of(np.array([*rates.values()]), steps), impressions=impressions, step=SECOND, median_delay=50
    )
    simulated = np.array(
        [run_once(lambda rng: world, ["default"], 0, run)["default"].regret for run in range(100)]
    )
    print(f"live {lost.mean():.4f}, simulated {simulated.mean():.4f}, sd {simulated.std():.4f}")
    # An even split loses 0.26. The bound is over four standard errors, since the service's draws are not seeded.
    assert lost.mean() == pytest.approx(simulated.mean(), abs=1.15 * simulated.std())


def test_the_documented_rewards_through_kafka(deployment, service):
    examples = [
        dict(code_blocks("docs/rewards.md", heading)) for heading in ("click", "revenue", "count", "outcome")
    ]
    definitions = [yaml.safe_load(example["yaml"])["experiments"][0] for example in examples]
    deployment.apply(definitions)
    for example in examples:
        events = list(map(json.loads, example["jsonl"].splitlines()))
        deployment.send("clicks", [event for event in events if "arm" not in event])
        deployment.send("impressions", [event for event in events if "arm" in event])
    deployment.send("clicks", [b'{"impression_id": "r1", "event_id": "bad", "value": NaN}'])
    tallies = deployment.drain()["events"]
    assert (tallies["clicks"], tallies["repeat_rewards"], tallies["dead_letters"]) == (6, 4, 1)
    for example, definition in zip(examples, definitions, strict=True):
        expected = json.loads(example["json"])

        def is_reported(name=definition["name"], expected=expected):
            arm = arms_of(service, name)[expected["arm"]]
            return {field: arm[field] for field in expected} == pytest.approx(expected, abs=0.005)

        wait_until(is_reported)


def test_a_burst_a_backfill_exclusion_and_a_freeze_across_a_restart(deployment, service):
    plain = {"name": "home-banner", "arms": ["a", "b"]}
    deployment.apply([plain, {**plain, "name": "burst"}])
    now = times.now()
    for arm, clicks in ("a", 9), ("b", 45):
        send(deployment, "burst", arm, 300, clicks)
        send(deployment, "home-banner", arm, 300, clicks, now - 1000 * DAY)
    wait_until(lambda: min(share_of(service, name, "b") for name in ("burst", "home-banner")) > 0.95)

    bad_hour = times.parse_time("2026-03-01T10:00:00Z")
    for arm, clicks in ("a", 1800), ("b", 300):
        send(deployment, "home-banner", arm, 2000, clicks, bad_hour)
    wait_until(lambda: share_of(service, "home-banner", "a") > 0.9)
    exclude, undo = (
        shlex.split(line)[1:]
        for line in dict(code_blocks("docs/maths.md", "Excluding a period"))["sh"].splitlines()
    )
    assert "Excluded: 2026-03-01T00:00:00Z to 2026-03-02T00:00:00Z" in deployment.cli(*exclude).stdout
    wait_until(lambda: share_of(service, "home-banner", "b") > 0.95)
    assert arms_of(service, "home-banner")["a"]["clicks"] == 1809
    assert "Nothing is excluded" in deployment.cli(*undo).stdout
    wait_until(lambda: share_of(service, "home-banner", "a") > 0.9)

    deployment.apply([{**plain, "name": "burst", "frozen": True}])
    deployment.processes[0].stop()
    send(deployment, "burst", "a", 2000, 1800, now)
    send(deployment, "home-banner", "a", 16_000, 1, bad_hour)
    deployment.start("consume")
    deployment.drain()
    wait_until(lambda: share_of(service, "home-banner", "b") > 0.9)
    assert share_of(service, "burst", "b") > 0.95
    assert arms_of(service, "burst")["a"]["clicks"] == 1809
    deployment.apply([{**plain, "name": "burst", "frozen": False}])
    wait_until(lambda: arms_of(service, "burst")["a"]["mean"] > 0.5)
