import pytest

from stream_bandit.local.redis import RedisServer
from tests.faults.harness import prepared


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(5 if metafunc.config.getoption("long") else 1))


@pytest.fixture
def system(servers, tmp_path):
    """A namespace with experiments, on the shared servers."""
    with prepared(*servers, tmp_path) as deployment:
        yield deployment


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def on_own_redis(servers, redis_server, tmp_path):
    with prepared(servers.kafka_bootstrap, redis_server.url, tmp_path) as deployment:
        yield deployment
