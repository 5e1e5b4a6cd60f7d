"""The last release runs under load, and its processes are replaced one at a time, as the manual says."""

import json
import subprocess
from collections import Counter

import httpx
import pytest

from stream_bandit.local.ports import HOST, answers, free_port
from stream_bandit.local.process import Process
from stream_bandit.store.installation import LAYOUT, read_installation
from tests.faults.harness import QUICK_GROUPS, Load, last_words, wait_for_consumers
from tests.support import traffic
from tests.support.waiting import wait_until
from tests.upgrade.release import files_in_copy, files_in_git, released_command
from tests.upgrade.visitors import Visitors

LEARNING = {
    "name": "learning",
    "arms": ["a", "b", "c", {"name": "d", "paused": True}],
    "holdout": {"arm": "a", "share": 0.2},
}
FROZEN = {"name": "frozen", "arms": ["a", "b", "c"]}
STICKY = {"name": "sticky", "arms": list("abcdefgh"), "sticky": "1h"}
UNITS = [f"user-{number}" for number in range(30)]


class Release:
    """Runs the released commands in a deployment's namespace."""

    def __init__(self, deployment):
        self._deployment, self._command = deployment, released_command()
        self._env = {name: value for name, value in deployment.env.items() if not name.startswith("PYTHON")}

    def run(self, *arguments):
        done = subprocess.run([self._command, *arguments], env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def apply(self, *experiments):
        file = self._deployment.directory / "experiments.yaml"
        file.write_text(json.dumps({"experiments": experiments}))
        self.run("apply", file)

    def start(self, *arguments):
        name = f"released-{arguments[0]}-{len(self._deployment.processes)}"
        process = Process(
            name, [self._command, *arguments], self._deployment.directory / f"{name}.log", self._env
        )
        self._deployment.processes.append(process)
        return process


def choices(url):
    """All that an upgrade must leave as it is."""
    with httpx.Client(base_url=url, timeout=60) as http:

        def decide(experiment, **request):
            answer = http.post("/v1/decide", json={"experiment": experiment, **request})
            return answer.raise_for_status().json()["decisions"]

        def favourites(experiment):
            arms = Counter(one["arm"] for one in decide(experiment, count=1000) if not one["holdout"])
            assert "d" not in arms, "a paused arm was served"
            return [arm for arm, shown in arms.items() if shown > 0.8 * arms.total()]

        return {
            "favourites": {name: favourites(name) for name in ("learning", "frozen")},
            "held out": [unit for unit in UNITS if decide("learning", unit=unit)[0]["holdout"]],
            "sticky": [decide("sticky", unit=unit)[0]["arm"] for unit in UNITS],
        }


def assert_same_choices(url, expected):
    # A busy Redis now and then misses a sticky unit's deadline, and that one answer is then a fresh draw.
    for _ in range(10):
        if (found := choices(url)) == expected:
            break
        assert found | {"sticky": None} == expected | {"sticky": None}
    assert found == expected


def test_counts_stay_exact_and_choices_the_same(deployment, monkeypatch):
    deployment.configure(kafka=QUICK_GROUPS)
    release, ports = Release(deployment), [free_port(), free_port()]
    release.run("init", "--partitions", "4")
    release.apply(*traffic.EXPERIMENTS, LEARNING, FROZEN, STICKY)
    consumers = [release.start("consume") for _ in range(2)]
    services = {f"http://{HOST}:{port}": release.start("serve", "--port", str(port)) for port in ports}
    for url, service in services.items():
        service.wait_ready(lambda url=url: answers(f"{url}/readyz"))
    wait_for_consumers(deployment, *consumers)

    urls = list(services)
    with (
        Load(deployment, 0, per_slice=100) as load,
        Visitors(urls, {"learning": "c", "frozen": "b"}) as visitors,
    ):

        def wait_for_counting():
            sent = len(load.events) + len(visitors.events)
            wait_until(lambda: sum(deployment.status()["events"].values()) > sent, 60, 0.2)

        def settled_choices():
            found = choices(urls[0])
            has_learned = found["favourites"] == {"learning": ["c"], "frozen": ["b"]}
            return has_learned and found == choices(urls[1]) and found

        wait_until(lambda: len(visitors.events) > 3000 and settled_choices(), 60, 0.5)
        release.apply(*traffic.EXPERIMENTS, LEARNING, FROZEN | {"frozen": True}, STICKY)
        # From here on, only the posterior that the release stored can keep b ahead.
        visitors.tastes = {"learning": "c", "frozen": "a"}
        before = wait_until(settled_choices)
        assert before["held out"] and len(set(before["sticky"])) > 1

        new_urls = []
        for url, service in services.items():
            new_urls.append(deployment.serve())
            visitors.replace(url, new_urls[-1])
            service.stop()
            assert_same_choices(new_urls[-1], before)

        assert consumers[0].stop() == 0
        wait_for_consumers(deployment, consumers[1])
        wait_for_counting()
        assert read_installation(deployment.store).layout == 1
        first = deployment.start("consume")
        assert "upgrade" in last_words(consumers[1])
        wait_for_consumers(deployment, first)
        wait_for_counting()
        wait_for_consumers(deployment, first, deployment.start("consume"))
        wait_for_counting()

    monkeypatch.setattr(traffic, "WINDOWS", traffic.WINDOWS | dict.fromkeys(visitors.tastes, traffic.WINDOW))
    traffic.assert_exact(deployment, load.events + visitors.events)
    assert read_installation(deployment.store).layout == LAYOUT
    for url in new_urls:
        assert_same_choices(url, before)
    assert [process.name for process in deployment.processes if "Traceback" in process.logs()] == []


def test_the_copy_of_the_release_is_what_git_has():
    if (files := files_in_git()) is None:
        pytest.skip("this checkout has no history to compare with")
    assert files_in_copy() == files
