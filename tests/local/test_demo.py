import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from stream_bandit import Publisher
from stream_bandit.local.env_file import KAFKA_VARIABLE, read_env
from stream_bandit.local.ports import HOST, free_port
from tests.support.processes import alive
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def hints_of(demo):
    demo.wait_ready(lambda: "Add your own" in demo.logs())
    return dict(re.findall(r"^(\w[\w ]+?)  +(\S.*)$", demo.logs(), re.MULTILINE))


def shell(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


def test_the_demo_learns_follows_its_own_hints_and_leaves_nothing(start, tmp_path):
    demo = start("demo", "--port", free_port())
    hints = hints_of(demo)

    def arms(experiment):
        report = httpx.get(f"{hints['Dashboard']}v1/experiments/{experiment}/report", timeout=30).json()
        return {arm["arm"]: arm for arm in report["arms"]}

    assert json.loads(shell(hints["Ask for an ad"]))["decisions"][0]["experiment"] == "home-banner"

    (tmp_path / "own.yaml").write_text("experiments: [{name: own, arms: [a, b]}]")
    assert "created" in shell(hints["Add your own"].replace("FILE", str(tmp_path / "own.yaml")))
    (directory,) = (tmp_path / "tmp").glob("stream-bandit-*")
    with Publisher(read_env(directory)[KAFKA_VARIABLE], api_version=(2, 1)) as publisher:
        publisher.impression(impression_id="a1", experiment="own", arm="a")
        publisher.click("a1")
    wait_until(lambda: arms("own")["a"]["clicks"] == 1)

    wait_until(lambda: arms("home-banner")["free-shipping"]["share"] > 0.6, timeout=120, interval=0.5)
    shell(hints["Pause the best"])
    wait_until(lambda: arms("home-banner")["free-shipping"]["state"] == "paused")

    children = psutil.Process(demo.pid).children(recursive=True)
    assert len(children) >= 3
    demo.signal(signal.SIGINT)
    assert demo.wait() == 0
    assert not alive(children)
    assert not list((tmp_path / "tmp").iterdir())
    assert "Traceback" not in demo.logs()


def test_a_wheel_runs_the_demo_outside_the_checkout(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "build", "--wheel", "--out-dir", "dist", ROOT], check=True)
    subprocess.run([*uv, "venv", "--python", sys.executable, "venv"], check=True)
    (wheel,) = Path("dist").glob("*.whl")
    locked = ["--constraints", ROOT / "requirements.lock"]
    subprocess.run([*uv, "pip", "install", "--python", "venv", *locked, wheel], check=True)

    demo = start("demo", command=["venv/bin/stream-bandit"])
    with httpx.Client(base_url=hints_of(demo)["Dashboard"], timeout=30) as http:
        assets = re.findall(r'(?:src|href)="/?(assets/[^"]+)"', http.get("/").text)
        assert {http.get(asset).status_code for asset in assets} == {200}
        wait_until(lambda: http.get("/v1/experiments/home-banner/report").json()["impressions"], 60)
    assert demo.stop() == 0

    timed = start("demo", "--seconds", 1, command=["venv/bin/stream-bandit"])
    assert timed.wait(120) == 0
    assert re.search(r"home-banner: \d+ s, [\d,]+ impressions", timed.logs())


def test_a_port_in_use_is_named(start):
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        demo = start("demo", "--port", port)
        assert demo.wait() == 2
    assert demo.logs() == f"error: --port: {port} is in use\n"
