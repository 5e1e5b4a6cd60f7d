import httpx
import pytest

from tests.support.deployment import Deployment


@pytest.fixture(scope="session")
def shared(servers, tmp_path_factory):
    """One namespace and service for the tests that only need experiments of their own."""
    with Deployment(*servers, tmp_path_factory.mktemp("service")) as deployment:
        deployment.init()
        deployment.url = deployment.serve()
        yield deployment
        assert "Traceback" not in deployment.logs()


@pytest.fixture
def http(shared):
    with httpx.Client(base_url=shared.url, timeout=20) as client:
        yield client
