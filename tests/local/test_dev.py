import signal

import httpx
import psutil
import pytest

from stream_bandit.local.env_file import read_env
from stream_bandit.local.ports import HOST, free_port
from tests.support.processes import alive
from tests.support.waiting import wait_until


def wait_ready(dev):
    dev.wait_ready(lambda: "Ready." in dev.logs())
    return psutil.Process(dev.pid).children(recursive=True)


def test_dev_keeps_its_data_and_ports_and_leaves_no_process(start, tmp_path):
    directory, port = tmp_path / "my data", free_port()
    api = httpx.Client(base_url=f"http://{HOST}:{port}/v1", timeout=30)

    def totals():
        report = api.get("/experiments/banner/report", timeout=30).json()
        return report["impressions"], report["clicks"]

    dev = start("dev", "--dir", directory, "--port", port)
    children = wait_ready(dev)
    variables = read_env(directory)
    assert variables.keys() == {
        f"STREAM_BANDIT_{name}" for name in ("KAFKA_BOOTSTRAP", "REDIS_URL", "NAMESPACE")
    }
    api.put("/experiments/banner", json={"arms": ["blue"]}).raise_for_status()
    api.post("/impressions", json={"impression_id": "a1", "experiment": "banner", "arm": "blue"})
    wait_until(lambda: totals() == (1, 0))

    second = start("dev", "--dir", directory)
    assert second.wait() == 1
    assert second.logs() == f"error: another `stream-bandit dev` is using {directory}\n"

    dev.signal(signal.SIGTERM)
    assert dev.wait() == 0
    assert not alive(children)
    assert not (directory / "env").exists()

    dev = start("dev", "--dir", directory, "--port", port)
    children = wait_ready(dev)
    assert read_env(directory) == variables
    # The click finds its impression only if Kafka has kept the shuffle topic.
    api.post("/clicks", json={"impression_id": "a1"})
    wait_until(lambda: totals() == (1, 1))

    dev.signal(signal.SIGKILL)
    wait_until(lambda: not alive(children))

    dev = start("dev", "--dir", directory, "--servers-only")
    children = {child.name(): child for child in wait_ready(dev)}
    assert not any(name.startswith("python") for name in children)
    children["redis-server"].kill()
    assert dev.wait() == 1
    assert "error: Redis stopped with status -9" in dev.logs()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ports.json", '{"format": 2}', "has format 2, and this release reads 1"),
        ("ports.json", "{", "ports.json is damaged"),
        ("env", "MINE=1", "holds an `env` that `stream-bandit dev` did not write"),
    ],
)
def test_a_directory_that_dev_cannot_read_is_left_alone(start, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    dev = start("dev", "--dir", tmp_path)
    assert dev.wait() != 0
    assert message in dev.logs()
    assert (tmp_path / name).read_text() == content
