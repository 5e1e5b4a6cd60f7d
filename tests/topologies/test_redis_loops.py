"""The whole loop on each kind of Redis."""

import pytest
import redis

from stream_bandit.local.programs import conda_program
from stream_bandit.local.redis import RedisServer
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until
from tests.topologies.loop import SECRET, assert_no_secret, check_loop, start_loop


def test_cluster_and_a_slot_that_moves(servers, cluster, tmp_path):
    with Deployment(servers.kafka_bootstrap, cluster.url, tmp_path) as deployment:
        url = start_loop(deployment)
        check_loop(deployment, url)
        cluster.move_slot_of(deployment.store.key())
        check_loop(deployment, url, "sidebar")


def test_sentinel_and_a_failover(servers, sentinel, tmp_path):
    with Deployment(servers.kafka_bootstrap, sentinel.url, tmp_path) as deployment:
        url = start_loop(deployment)
        check_loop(deployment, url)
        sentinel.primary.kill()
        wait_until(lambda: sentinel.primary_port() == sentinel.replica.port)
        deployment.configure()
        check_loop(deployment, url, "sidebar")


def test_valkey(servers, tmp_path):
    with (
        RedisServer(tmp_path, program=conda_program("valkey-server", "valkey-server")) as valkey,
        Deployment(servers.kafka_bootstrap, valkey.url, tmp_path) as deployment,
    ):
        check_loop(deployment, start_loop(deployment))
        assert "Valkey" in valkey.process.logs()


def test_tls_and_an_account_that_has_only_its_own_keys(servers, tls_redis, tmp_path):
    url = tls_redis.url.replace("://:", "://ads:")
    with Deployment(servers.kafka_bootstrap, url, tmp_path) as deployment:
        rights = ["on", f">{SECRET}", f"~{deployment.namespace}:*", "+@all", "-@dangerous", "+info"]
        redis.from_url(tls_redis.url).execute_command("ACL", "SETUSER", "ads", *rights)
        check_loop(deployment, start_loop(deployment))


@pytest.mark.parametrize("command", ["init", "consume", "status"])
def test_a_wrong_password_is_one_line(servers, tls_redis, tmp_path, command):
    url = tls_redis.url.replace(SECRET, f"{SECRET}-wrong")
    with Deployment(servers.kafka_bootstrap, url, tmp_path) as deployment:
        done = deployment.cli(command, check=False)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: Redis at {tls_redis.address} refused the credentials")
    assert_no_secret(done.stdout + done.stderr)
