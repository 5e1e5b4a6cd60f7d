import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import redis

from stream_bandit.errors import BanditError
from stream_bandit.local import programs
from stream_bandit.local.ports import free_port
from stream_bandit.local.process import Process
from stream_bandit.local.redis import RedisServer
from tests.support.processes import alive
from tests.support.waiting import wait_until


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "user_cache_path", lambda *_, **__: tmp_path)


def test_redis_starts_again_on_its_port_with_its_data(tmp_path):
    with RedisServer(tmp_path / "a path with spaces", {"appendonly": "yes"}) as server:
        redis.from_url(server.url).set("kept", 1)
        server.kill()
        with pytest.raises(redis.ConnectionError):
            redis.from_url(server.url).ping()
        server.start()
        assert redis.from_url(server.url).get("kept") == b"1"


def test_a_port_in_use_is_not_given_out(tmp_path):
    with RedisServer(tmp_path) as server:
        assert free_port(server.port) != server.port
    assert free_port(server.port) == server.port


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(BanditError, match=r"(?s)Redis stopped with status 1.*no-such-option"):
        RedisServer(tmp_path, {"no-such-option": 1}).start()


@pytest.mark.parametrize("frozen", [False, True])
def test_nothing_outlives_a_parent_killed_with_sigkill(tmp_path, frozen):
    script = f"""if True:
        import pathlib, time
        from stream_bandit.local.process import Process
        child = Process("child", ["sh", "-c", "sleep 100 & sleep 100; :"], pathlib.Path({str(tmp_path / "log")!r}))
        time.sleep(100)
    """
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        children = psutil.Process(parent.pid).children
        wait_until(lambda: len(children(recursive=True)) == 4)
        started = children(recursive=True)
        if frozen:
            next(each for each in started if each.name() == "sleep").suspend()
        parent.kill()
    wait_until(lambda: not alive(started))


def test_a_process_that_ignores_sigterm_is_killed(tmp_path):
    process = Process("stubborn", ["sh", "-c", "trap '' TERM; echo ready; sleep 100"], tmp_path / "log")
    process.wait_ready(process.logs)
    assert process.stop(timeout=0.1) == -signal.SIGKILL


def test_an_interrupted_install_starts_over(empty_cache):
    def interrupted(directory):
        (directory / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        programs.cached("tool", interrupted)
    directory = programs.cached("tool", lambda directory: (directory / "whole").touch())
    assert (directory / "whole").exists()
    assert not (directory / "half").exists()


def test_concurrent_installs_fill_the_cache_once(empty_cache):
    fills = []

    def fill(directory):
        fills.append(directory)
        threading.Event().wait(0.1)
        (directory / "whole").touch()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: (programs.cached("tool", fill) / "whole").exists(), range(4)))
    assert len(fills) == 1


def test_kafka_that_cannot_be_fetched_says_why(empty_cache, tmp_path, monkeypatch):
    maven = tmp_path / "mvn"
    maven.write_text("#!/bin/sh\necho '[ERROR] Unknown host'; exit 1\n")
    maven.chmod(0o755)
    monkeypatch.setattr(programs, "java_home", lambda: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BanditError, match=r"could not fetch kafka-.* Unknown host"):
        programs.kafka_jars()
