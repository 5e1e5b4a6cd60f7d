"""Runs the Java, Go and Node.js examples of docs/integrating.md against a real service and consumer."""

import os
import signal
import subprocess
from collections import Counter

import pytest

from stream_bandit.local.process import Process
from tests.service.calls import records
from tests.service.test_clients import program
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.documents import ROOT, code_blocks
from tests.support.waiting import wait_until

CLIENTS = ROOT / "examples/clients"
FILES = {"java": "AdClient.java", "go": "ad_client.go", "js": "ad_client.mjs"}
BIDS = {"ad-17": 0.1, "ad-23": 0.4}
KEY = "decide-0123456789"
FORWARDED = ("experiment", "arm", "propensity", "eligible_digest", "placement", "value", "unit_hash")


class Network:
    """One experiment, a consumer, and a service that asks for keys."""

    def __init__(self, deployment):
        self.deployment = deployment
        deployment.configure(decide_keys=KEY)
        deployment.init(partitions=1)
        deployment.apply([{"name": "article-footer", "arms": "auto"}])
        deployment.start("consume")
        self.env = os.environ | {"BANDIT_URL": deployment.serve(), "BANDIT_KEY": KEY}
        self.service = deployment.processes[-1]

    def by_id(self, topic):
        return {one["impression_id"]: one for one in records(self.deployment, topic)}

    def counts(self):
        """Impressions and clicks by arm, once all that was sent is counted."""
        assert self.deployment.drain()["events"]["dead_letters"] == 0
        return [traffic.counted(self.deployment, column) for column in ("impressions", "clicks")]


@pytest.fixture(scope="module")
def network(servers, tmp_path_factory):
    with Deployment(*servers, tmp_path_factory.mktemp("clients")) as deployment:
        yield Network(deployment)


@pytest.fixture(scope="module", params=FILES)
def command(request, tmp_path_factory):
    source = CLIENTS / FILES[request.param]
    if request.param == "java":
        # A run is too short to repay the optimising compiler.
        return [program("javac", "openjdk").with_name("java"), "-XX:TieredStopAtLevel=1", source]
    if request.param == "js":
        return [program("node", "nodejs"), source]
    built = tmp_path_factory.mktemp("go") / "ad_client"
    subprocess.run([program("go", "go-nocgo"), "build", "-o", built, source], check=True)
    return [built]


def run_with_answers(command, network, visitors):
    """The arms that are shown. The timeout is one that a loaded machine still meets."""
    env = network.env | {"BANDIT_TIMEOUT_MS": "60000"}
    return subprocess.check_output([*command, *visitors], env=env, text=True, timeout=180).split()


def run_without_an_answer(command, network, visitor, log):
    """The service is frozen until the example has fallen back, and then takes its reports."""
    network.service.signal(signal.SIGSTOP)
    with Process("example", [*command, visitor], log, network.env) as example:
        try:
            example.wait_ready(lambda: "house-ad" in example.logs().splitlines())
        finally:
            network.service.signal(signal.SIGCONT)
        assert example.wait(120) == 0, example.logs()


def test_decisions_and_the_fallback_are_counted(command, network, tmp_path):
    counted, earlier = network.counts(), network.by_id("impressions")
    visitors = ["visitor-1", "visitor-2", 'a "quoted" \\ visitor']
    arms = run_with_answers(command, network, visitors)
    assert len(arms) == len(visitors) and set(arms) <= BIDS.keys()
    run_without_an_answer(command, network, visitors[0], tmp_path / "example.log")

    shown = Counter(("article-footer", arm) for arm in [*arms, "house-ad"])
    assert network.counts() == [before + shown for before in counted]

    new = [one for key, one in network.by_id("impressions").items() if key not in earlier]
    *decided, fallback = new
    assert (fallback["arm"], fallback["placement"], fallback.get("propensity")) == (
        "house-ad",
        "sports",
        None,
    )
    assert fallback["unit_hash"] == decided[0]["unit_hash"]
    assert len({one["unit_hash"] for one in decided}) == len(visitors)
    ids = {one["impression_id"] for one in decided}
    decisions = wait_until(lambda: (logged := network.by_id("decisions")).keys() >= ids and logged)
    for impression in decided:
        decision = decisions[impression["impression_id"]]
        assert [impression[field] for field in FORWARDED] == [decision[field] for field in FORWARDED]
        assert (decision["placement"], decision["value"]) == ("sports", BIDS[decision["arm"]])


def test_the_page_shows_the_files():
    shown = {language: code for language, code in code_blocks("docs/integrating.md") if language in FILES}
    assert shown == {language: (CLIENTS / file).read_text() for language, file in FILES.items()}
