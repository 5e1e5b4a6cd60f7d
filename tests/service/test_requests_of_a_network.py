"""Eligible lists, bids and sticky units, from the service through Kafka to the report."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from stream_bandit import Decider, Publisher
from tests.analysis.commands import in_process
from tests.service.calls import create, decide, path_of
from tests.support.waiting import wait_until


def forward(deployment, decisions, clicked, **click):
    deployment.send("impressions", decisions)
    deployment.send(
        "clicks", [{"impression_id": one["impression_id"], **click} for one in decisions if clicked(one)]
    )
    deployment.drain()


def test_worse_ads_on_a_premium_placement_do_not_take_it(deployment, service):
    """`poor` runs only on the premium placement, which no request names. It has half of `good`'s clicks there."""
    name, rng = create(service, arms=["good", "poor"]), np.random.default_rng(0)
    premium = decide(service, name, arms=["good", "poor"], count=3000)
    ordinary = decide(service, name, arms=["good"], count=9000)
    rates = {one["impression_id"]: {"good": 0.4, "poor": 0.2}[one["arm"]] for one in premium}
    forward(deployment, premium + ordinary, lambda one: rng.random() < rates.get(one["impression_id"], 0.01))
    good, poor = deployment.report(name)["arms"]
    assert good["rate"] < poor["rate"] and good["mean"] > 1.25 * poor["mean"]
    wait_until(lambda: sum(one["arm"] == "good" for one in decide(service, name, count=1000)) > 900)


def test_value_is_earned_at_the_bids_of_the_time(deployment, service):
    name = create(
        service,
        arms=[{"name": "a", "value": 0.1}, {"name": "b", "value": 0.4}],
        window="1s",
        policy="uniform",
    )
    asked = decide(service, name, count=600, placement=7, values={"a": 0.25}, predictions={"a": 0.5})
    assert {(one["arm"], one["placement"], one["value"], one.get("prediction")) for one in asked} == {
        ("a", "7", 0.25, 0.5),
        ("b", "7", 0.4, None),
    }
    own = [
        {"impression_id": n, "experiment": name, "arm": arm} for n, arm in enumerate(["a", "a", "unlisted"])
    ]
    forward(
        deployment, [one | {"timestamp": 1.7e9} for one in asked + own], lambda one: True, timestamp=1.7e9
    )
    shown = sum(one["arm"] == "a" for one in asked)
    earned = {"a": 0.25 * shown + 0.2, "b": 0.4 * (600 - shown), "unlisted": 0}
    wait_until(lambda: deployment.report(name)["winner"] == "b")

    service.patch(path_of(name, "a"), json={"value": 9}).raise_for_status()
    report = deployment.report(name)
    assert {arm["arm"]: arm["earned"] for arm in report["arms"]} == pytest.approx(earned)
    assert (report["winner"], report["earned"]) == ("b", pytest.approx(sum(earned.values())))
    totals = json.loads(in_process(deployment, "report", name, "--by", "day", "--json"))["totals"]
    assert {one["arm"]: one["earned"] for one in totals} == pytest.approx(earned)


def test_a_sticky_experiment_has_its_verdict_and_gains(deployment, service):
    fields = {"sticky": "1d", "window": "1s", "policy": "uniform", "holdout": {"arm": "b", "share": 0.2}}
    name = create(service, arms=["a", "b"], **fields)
    decisions = [
        one | {"timestamp": 1.7e9} for unit in range(400) for one in decide(service, name, unit=unit, count=5)
    ]
    # Which of a unit's five impressions are clicked. Only the first has a propensity, and so decides the verdict.
    turns = {"a": (0, 1, 2), "b": (4,)}
    clicked = {one["impression_id"] for at, one in enumerate(decisions) if at % 5 in turns[one["arm"]]}
    forward(deployment, decisions, lambda one: one["impression_id"] in clicked, timestamp=1.7e9)
    wait_until(lambda: deployment.report(name)["winner"] == "a")
    report = deployment.report(name)
    assert report["warnings"] == [] and report["gain_over_even_split"]["value"] == 0
    assert report["gain_over_holdout"]["value"] == pytest.approx(
        2 * sum(one["arm"] == "a" for one in decisions[::5])
    )


def test_a_decider_s_decisions_teach_outcomes_fairly(deployment, service):
    """`poor` runs only where all ads do well. It has half of `good`'s purchases there."""
    name = create(service, arms=["good", "poor"], reward="outcome", outcomes={"purchase": 5}, floor=0.3)
    settings, rng = deployment.settings, np.random.default_rng(0)
    with (
        Decider(settings.redis_url.get_secret_value(), deployment.namespace) as decider,
        Publisher(settings.kafka_bootstrap, deployment.namespace) as publisher,
    ):
        for arms, level in [(["good", "poor"], 0.4), *[(["good"], 0.01)] * 4] * 3000:
            publisher.impression(decision := decider.decide(name, arms))
            if rng.random() < level * {"good": 1, "poor": 0.5}[decision.arm]:
                publisher.click(decision.impression_id, outcome="purchase")
        publisher.flush()
        deployment.drain()
        good, poor = deployment.report(name)["arms"]
        assert good["rate"] < poor["rate"] and good["mean"] > 1.25 * poor["mean"]
        wait_until(lambda: sum(one.arm == "good" for one in decider.decide_many(name, 1000)) > 800)


def test_the_kernel_compiles_where_nothing_can_be_cached():
    # With only this locator, and no directory for it, Numba fails as it does on a read-only file system.
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "",
    }
    code = "from tests.decisions.given import *; print(chooser_for(arms=['only']).decide(NOW)[0].arm)"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"only\n"
