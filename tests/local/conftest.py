import os

import pytest

from stream_bandit.local.process import STREAM_BANDIT, Process


@pytest.fixture
def start(tmp_path):
    """Starts `stream-bandit ARGUMENTS` beside settings for other servers, which it must leave alone."""
    started = []
    (tmp_path / "tmp").mkdir()
    env = os.environ | {
        "TMPDIR": str(tmp_path / "tmp"),
        "STREAM_BANDIT_REDIS_URL": "unix:///nowhere",
        "STREAM_BANDIT_KAFKA_SECURITY_PROTOCOL": "SSL",
    }

    def start_one(*arguments, command=STREAM_BANDIT):
        log = tmp_path / f"{len(started)}.log"
        started.append(Process(arguments[0], [*command, *map(str, arguments)], log, env))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()
        print(process.logs())
