import pytest

from tests.support import traffic


@pytest.fixture
def running(deployment):
    """A namespace with the experiments of `traffic`, and a consumer."""
    traffic.prepare(deployment, partitions=3)
    deployment.start("consume")
    return deployment
