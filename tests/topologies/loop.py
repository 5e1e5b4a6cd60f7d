"""The whole loop, which each topology must carry."""

import httpx

from tests.support.waiting import wait_until

SECRET = "s3cret-hunter2"
EXPERIMENTS = ["banner", "sidebar"]


def assert_no_secret(text):
    assert SECRET not in text
    assert "Traceback" not in text


def start_loop(deployment):
    """Returns the service's URL."""
    deployment.init()
    deployment.apply([{"name": name, "arms": ["blue", "red"]} for name in EXPERIMENTS])
    deployment.start("consume")
    return deployment.serve()


def check_loop(deployment, url, experiment="banner"):
    """Shows ads, has every red one clicked twice, and checks the counts and that the service learns."""

    def post(path, body):
        return httpx.post(f"{url}/v1/{path}", json=body, timeout=30).raise_for_status().json()

    def decide():
        return post("decide", {"experiment": experiment, "count": 400})["decisions"]

    before = deployment.drain()["events"]
    shown = decide()
    clicks = [{"impression_id": each["impression_id"]} for each in shown if each["arm"] == "red"]
    post("impressions", shown)
    post("clicks", clicks * 2)
    deployment.send("clicks", [b"not JSON"])

    after = deployment.drain()["events"]
    added = {tally: after[tally] - before[tally] for tally in after if after[tally] != before[tally]}
    assert added == {"impressions": 400, "clicks": len(clicks), "duplicates": len(clicks), "dead_letters": 1}
    assert after["impressions"] == 400 * (EXPERIMENTS.index(experiment) + 1)
    report = httpx.get(f"{url}/v1/experiments/{experiment}/report", timeout=30).raise_for_status().json()
    assert {arm["arm"]: arm["clicks"] for arm in report["arms"]} == {"blue": 0, "red": len(clicks)}
    wait_until(lambda: sum(each["arm"] == "red" for each in decide()) > 360)
    for process in deployment.processes:
        assert process.running
        assert_no_secret(process.logs())
