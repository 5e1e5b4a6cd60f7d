import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import msgspec
import pytest

from stream_bandit.dashboard.health import Checkup
from stream_bandit.dashboard.report_process import Answer
from stream_bandit.service.experiment_metrics import ExperimentMetrics
from stream_bandit.service.guard import Guard
from stream_bandit.settings import Settings
from tests.service.calls import create, path_of, refusal

DECIDING, MANAGING = "deciding-0123456789", "managing-0123456789"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize("origin", ["https://elsewhere.example", "http://localhost:1", "null"])
def test_a_page_on_another_origin_changes_nothing(http, origin):
    name, headers = create(http), {"Origin": origin}
    assert refusal(http.delete(path_of(name), headers=headers)) == (403, "Origin")
    assert refusal(http.post("/v1/clicks", json={"impression_id": 1}, headers=headers)) == (403, "Origin")
    assert refusal(http.post("/v1/decide", json={"experiment": name}, headers=headers)) == (403, "Origin")
    assert http.get(path_of(name)).status_code == 200


def test_the_services_own_pages_may_change_it_but_not_be_framed(http, shared):
    response = http.delete(path_of(create(http)), headers={"Origin": shared.url})
    assert (response.status_code, response.headers["x-frame-options"]) == (204, "DENY")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("rebound.example:80", 403),
        ("127.0.0.1.example", 403),
        ("[", 403),
        ("localhost:80", 200),
        ("[::1]:80", 200),
    ],
)
def test_only_loopback_names_reach_a_service_without_keys(http, host, status):
    assert (
        http.get("/v1/experiments", headers={"Host": host, "Origin": f"http://{host}"}).status_code == status
    )


def test_each_key_opens_only_its_own_routes(deployment):
    deployment.init()
    deployment.env["STREAM_BANDIT_DECIDE_KEYS"] = f"another-key-0123456789, {DECIDING}"
    deployment.configure(manage_keys=[MANAGING], log_level="debug")
    url, ask = deployment.serve(), {"experiment": "ads"}
    with httpx.Client(base_url=url, headers=bearer(MANAGING), timeout=30) as http:
        create(http, "ads")
    with httpx.Client(base_url=url, timeout=30) as http:
        assert refusal(http.post("/v1/decide", json=ask)) == (401, "Authorization")
        assert refusal(http.post("/v1/decide", json=ask, headers=bearer(DECIDING[:-1])))[0] == 401
        assert http.post("/v1/decide", json=ask, headers=bearer(DECIDING)).status_code == 200
        assert http.post("/v1/clicks", json={"impression_id": 1}, headers=bearer(DECIDING)).status_code == 202
        assert http.post("/v1/conversions", json={"unit": 1}, headers=bearer(DECIDING)).status_code == 202
        open_paths = {"/", "/healthz", "/readyz", "/metrics", "/docs", "/openapi.json"}
        assert {http.get(path).status_code for path in open_paths} == {200}
        for path, operations in http.get("/openapi.json").json()["paths"].items():
            for method in operations if path not in open_paths else ():
                assert http.request(method, path).status_code == 401
                if path.startswith("/v1/experiments"):
                    assert http.request(method, path, headers=bearer(DECIDING)).status_code == 403
    assert "0123456789" not in deployment.logs()


def test_an_address_other_than_loopback_needs_keys(deployment):
    done = deployment.cli("serve", "--host", "0.0.0.0", "--port", 0, check=False)
    assert done.returncode == 2
    assert "needs API keys" in done.stderr


def test_a_port_in_use_is_one_line(shared):
    done = shared.cli("serve", "--port", shared.url.rpartition(":")[2], check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot listen on") and done.stderr.count("\n") == 1


def test_metrics_name_a_winner_only_to_a_caller_who_may_read_reports():
    async def answer(_):
        return Answer(
            msgspec.json.encode({"ads": Checkup(health="healthy", winner="bold", live_arms=2)}), 0.0
        )

    async def scrape():
        checkups.keep_fresh()
        await asyncio.sleep(0)

    guard = Guard(Settings(decide_keys=[DECIDING], manage_keys=[MANAGING]))
    checkups = ExperimentMetrics(SimpleNamespace(answer=answer))
    # Playwright may hold this thread's event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, scrape()).result()
    for key, arm in (("", ""), (DECIDING, ""), (MANAGING, "bold")):
        caller = guard.check(b"GET", "/metrics", {b"authorization": f"Bearer {key}".encode()})
        assert f'winner{{arm="{arm}",experiment="ads"}} 1' in checkups.render(bool(caller)).decode()
