from contextlib import nullcontext
from pathlib import Path

import httpx
import pytest

from tests.support.deployment import Deployment
from tests.support.servers import container_servers, forget_own_settings, local_servers, running_servers


def pytest_addoption(parser):
    parser.addoption("--servers", type=Path, metavar="DIR", help="use the running servers named in DIR/env")
    parser.addoption("--containers", action="store_true", help="run Kafka and Redis in Docker")
    parser.addoption("--long", action="store_true", help="run the long form of the fault suite")


def pytest_configure():
    forget_own_settings()


@pytest.fixture(scope="session")
def servers(pytestconfig):
    """Kafka and Redis for the whole run. A test that stops or stalls a server must start its own."""
    if directory := pytestconfig.getoption("servers"):
        source = nullcontext(running_servers(directory))
    else:
        source = container_servers() if pytestconfig.getoption("containers") else local_servers()
    with source as started:
        yield started


@pytest.fixture
def deployment(servers, tmp_path):
    with Deployment(*servers, tmp_path) as fresh:
        yield fresh
        # pytest shows this only if the test failed.
        print(fresh.logs())


@pytest.fixture
def service(deployment):
    """A client of a new service, beside a consumer."""
    deployment.init()
    deployment.start("consume")
    with httpx.Client(base_url=deployment.serve(), timeout=30) as client:
        yield client
