import csv
import io
import json

import httpx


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
    served = httpx.get(f"{url}/v1/experiments/home%2Fbanner/report").json()
    assert served.keys() == report.keys()
    assert [(arm["arm"], arm["impressions"], arm["clicks"]) for arm in served["arms"]] == counted
    assert httpx.get(f"{url}/v1/experiments/nope/report").status_code == 404

    assert "8 impressions, 2 clicks" in deployment.cli("report", "home/banner").stdout
    rows = csv.DictReader(io.StringIO(deployment.cli("report", "--all", "--csv").stdout))
    assert [(row["arm"], row["clicks"]) for row in rows] == [("blue", "2"), ("green", "0"), ("x", "0")]
    daily = ("report", "--all", "--by", "day", "--since")
    assert deployment.cli(*daily, "2025-03-01", "--csv").stdout.splitlines() == [
        "experiment,day,arm,impressions,clicks,reward",
        "home/banner,2025-03-01,blue,3,1,1.0",
        "home/banner,2025-03-02,blue,5,1,1.0",
    ]
    (total,) = json.loads(deployment.cli(*daily, "2025-03-02", "--json").stdout)["totals"]
    assert (total["day"], total["impressions"]) == ("2025-03-02", 5)

    httpx.delete(f"{url}/v1/experiments/home%2Fbanner").raise_for_status()
    archived = deployment.report("home/banner")
    assert (archived["archived"], archived["impressions"]) == (True, 8)
    unknown = deployment.cli("report", "nope", check=False)
    assert (unknown.returncode, "nope" in unknown.stderr, "Traceback" in unknown.stderr) == (1, True, False)
    assert deployment.cli("report", check=False).returncode == 2
