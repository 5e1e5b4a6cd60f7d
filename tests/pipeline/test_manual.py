"""The README's and the manual's examples, and their links."""

import json
import re
import shlex
import subprocess

import httpx
import pytest
import yaml

from tests.support import traffic
from tests.support.documents import ROOT, code_block
from tests.support.waiting import wait_until

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_leads_to_a_first_decision(deployment, monkeypatch):
    monkeypatch.chdir(deployment.directory)
    (deployment.directory / "experiments.yaml").write_text(code_block("README.md", "experiments:"))
    script = code_block("README.md", "export ") + code_block("README.md", "curl ")
    url, printed = None, []
    for line in script.splitlines():
        match shlex.split(line, comments=True):
            case ["stream-bandit", "serve", "&"]:
                url = deployment.serve()
            case ["stream-bandit", command, "&"]:
                deployment.start(command)
            case ["stream-bandit", *arguments]:
                if url:
                    deployment.drain()
                printed.append(deployment.cli(*arguments).stdout)
            case ["curl", address, *options]:
                command = ["curl", "--fail", "--silent", address.replace("localhost:8000", url), *options]
                printed.append(subprocess.check_output(command, text=True))
    assert json.loads(printed[2])["decisions"][0]["arm"] in ("blue", "red")
    assert re.search(r"blue +\D*1 +1 ", printed[-1])


def test_the_contextual_example_learns_each_devices_format(deployment):
    deployment.init(partitions=2)
    traffic.apply(deployment, yaml.safe_load(code_block("docs/context.md", "experiments:"))["experiments"])
    deployment.start("consume")
    request, url = json.loads(code_block("docs/context.md", '"context"')), deployment.serve()

    def decide(device):
        asked = request | {
            "context": request["context"] | {"device": device, "email": "private"},
            "count": 500,
        }
        return httpx.post(f"{url}/v1/decide", json=asked).json()["decisions"]

    def suited(decisions):
        return [one for one in decisions if (one["arm"] == "note") == (one["context"]["device"] == "desktop")]

    shown = decide("phone") + decide("desktop")
    assert shown[0]["context"] == request["context"]
    deployment.send("impressions", shown)
    deployment.send("clicks", [{"impression_id": one["impression_id"]} for one in suited(shown)[::2]])
    wait_until(lambda: len(suited(decide("phone") + decide("desktop"))) > 950)
    assert deployment.report("offers")["features"][0]["feature"] == "device"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        if not target.exists():
            broken.append(path)
        elif anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            if anchor not in [
                re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings
            ]:
                broken.append(f"{path}#{anchor}")
    assert broken == []
