import pytest

from stream_bandit.local.redis import RedisServer
from tests.support.certificates import make_certificates, redis_tls
from tests.support.redis_cluster import RedisClusterGroup
from tests.support.sentinel import SentinelGroup
from tests.topologies.loop import SECRET


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, certificates):
    with RedisClusterGroup(tmp_path_factory.mktemp("cluster"), SECRET, certificates) as group:
        yield group


@pytest.fixture(scope="module")
def sentinel(tmp_path_factory):
    with SentinelGroup(tmp_path_factory.mktemp("sentinel"), SECRET, f"{SECRET}-2") as group:
        yield group


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory, certificates):
    server = RedisServer(tmp_path_factory.mktemp("tls"), {"requirepass": SECRET})
    server.config |= redis_tls(certificates, server.port)
    server.url = f"rediss://:{SECRET}@{server.address}?ssl_ca_certs={certificates.authority}"
    with server:
        yield server
