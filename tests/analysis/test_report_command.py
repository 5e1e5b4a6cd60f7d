import csv
import io
import json
import re
from pathlib import Path
from urllib.parse import quote

import httpx

from stream_bandit.analysis import reading
from stream_bandit.store.checkpoints import append_delta
from tests.analysis.commands import in_process
from tests.models.counting import seen


def test_every_route_finds_an_oddly_named_experiment(deployment):
    names = ["two\nlines", "ends\n", "a/report", "/", "50%", "%2F", ".", "..", "a.b", "a?b#c", " 青 "]
    deployment.init(partitions=1)
    with httpx.Client(base_url=deployment.serve(), timeout=30) as client:
        for name in names:
            part = quote(name, safe="").replace(".", "%2E")
            path = f"/v1/experiments/{part}"
            assert client.put(path, json={"arms": ["a"]}).json()["name"] == name
            assert client.patch(f"{path}/arms/{part}", json={}).json()["arms"][1]["name"] == name
            assert client.get(path).json()["name"] == name
            assert client.get(f"{path}/report", timeout=30).json()["experiment"] == name
            page = client.get("/dashboard/experiment", params={"name": name}).json()
            assert page["report"]["experiment"] == name
            assert client.delete(path).status_code == 204
            assert json.loads(in_process(deployment, "report", name, "--json"))["archived"]


def test_report_in_every_form(deployment):
    deployment.init()
    deployment.apply([{"name": "home/banner", "arms": ["blue", "green"]}, {"name": "quiet", "arms": ["x"]}])
    deployment.start("consume")
    stamps = ["2025-03-01T23:59:59Z"] * 3 + ["2025-03-02T00:00:00Z"] * 5
    events = [
        {"impression_id": index, "experiment": "home/banner", "arm": "blue", "timestamp": stamp}
        for index, stamp in enumerate(stamps)
    ]
    deployment.send("impressions", events)
    deployment.send("clicks", [{"impression_id": index, "timestamp": stamps[-1]} for index in (0, 0, 7)])
    url = deployment.serve()
    deployment.drain()

    report = deployment.report("home/banner")
    counted = [("blue", 8, 2), ("green", 0, 0)]
    assert [(arm["arm"], arm["impressions"], arm["clicks"]) for arm in report["arms"]] == counted
    assert report["winner"] is None
    served = httpx.get(f"{url}/v1/experiments/home%2Fbanner/report", timeout=30).json()
    assert served.keys() == report.keys()
    assert [(arm["arm"], arm["impressions"], arm["clicks"]) for arm in served["arms"]] == counted
    assert httpx.get(f"{url}/v1/experiments/nope/report", timeout=30).status_code == 404

    assert "8 impressions, 2 clicks" in in_process(deployment, "report", "home/banner")
    rows = csv.DictReader(io.StringIO(in_process(deployment, "report", "--all", "--csv")))
    assert [(row["arm"], row["clicks"]) for row in rows] == [("blue", "2"), ("green", "0"), ("x", "0")]
    daily = ("report", "--all", "--by", "day", "--since")
    assert in_process(deployment, *daily, "2025-03-01", "--csv").splitlines() == [
        "experiment,day,arm,impressions,clicks,reward,earned,conversions,conversion_value",
        "home/banner,2025-03-01,blue,3,1,1.0,0.0,0,0.0",
        "home/banner,2025-03-02,blue,5,1,1.0,0.0,0,0.0",
    ]
    (total,) = json.loads(in_process(deployment, *daily, "2025-03-02", "--json"))["totals"]
    assert (total["day"], total["impressions"]) == ("2025-03-02", 5)

    httpx.delete(f"{url}/v1/experiments/home%2Fbanner", timeout=30).raise_for_status()
    archived = json.loads(in_process(deployment, "report", "home/banner", "--json"))
    assert (archived["archived"], archived["impressions"]) == (True, 8)
    unknown = deployment.cli("report", "nope", check=False)
    assert (unknown.returncode, "nope" in unknown.stderr, "Traceback" in unknown.stderr) == (1, True, False)
    assert deployment.cli("report", check=False).returncode == 2

    for example in re.findall(
        r"^\$ stream-bandit (report [^#\n]*)", Path("docs/reports.md").read_text(), re.M
    ):
        assert "blue" in in_process(
            deployment, *example.replace("home-banner", "home/banner").replace("2026", "2025").split()
        )


def test_many_reports_come_whole_and_in_order_from_several_processes(deployment, monkeypatch):
    deployment.init(partitions=1)
    names = [f"ads-{number}" for number in range(5)]
    stored = [one.after for one in deployment.apply([{"name": name, "arms": ["a", "b"]} for name in names])]
    append_delta(deployment.store, {one.generation: seen("a", 10 + at, 1) for at, one in enumerate(stored)})
    monkeypatch.setattr(reading, "_SHARE", 1)
    reports = reading.read_reports(deployment.settings, stored)
    assert [(one.experiment, one.impressions) for one in reports] == list(
        zip(names, range(10, 15), strict=True)
    )
