"""The whole loop on Kafka with TLS, SASL and ACLs."""

import time
from pathlib import Path

import pytest

from stream_bandit import Publisher
from stream_bandit.errors import BanditError
from tests.support.deployment import Deployment
from tests.topologies import tokens
from tests.topologies.loop import SECRET, assert_no_secret, check_loop, start_loop
from tests.topologies.secured_kafka import SecuredKafka


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, certificates):
    with SecuredKafka(tmp_path_factory.mktemp("kafka"), certificates) as secured:
        yield secured
        secured.kill()


@pytest.fixture
def deployment(kafka, servers, tmp_path):
    with Deployment(kafka.secure_bootstrap, servers.redis_url, tmp_path) as fresh:
        fresh.env["PYTHONPATH"] = str(Path(__file__).parents[2])
        yield fresh


def test_scram_with_only_the_listed_acls(kafka, deployment, certificates):
    deployment.configure(kafka=kafka.login("SCRAM-SHA-512", "scram-user"), log_level="debug")
    kafka.provide(deployment, "scram-user")
    check_loop(deployment, start_loop(deployment))

    with publisher_for(kafka, deployment, certificates, SECRET) as publisher:
        publisher.impression(impression_id="own", experiment="banner", arm="blue", unit="ann")
        publisher.click("own")
    assert deployment.drain()["events"]["impressions"] == 401
    assert {arm["arm"]: arm["clicks"] for arm in deployment.report("banner")["arms"]}["blue"] == 1
    assert "not JSON" in deployment.cli("dead-letters", "list").stdout


def test_oauth_tokens_are_renewed(kafka, deployment):
    deployment.configure(
        kafka=kafka.login("OAUTHBEARER"), oauth_provider="tests.topologies.tokens:short_lived"
    )
    # The topics and rights that release 0.1.0 asked for are still enough.
    kafka.provide(deployment, "oauth-user", without=deployment.settings.topic.conversions)
    url = start_loop(deployment)
    assert "only conversions need" in deployment.cli("init").stdout
    check_loop(deployment, url)
    time.sleep(tokens.LIFETIME_SECONDS + 1)
    check_loop(deployment, url, "sidebar")


def one_line_error(deployment, *command):
    done = deployment.cli(*command, check=False)
    assert done.returncode == 1
    assert_no_secret(done.stdout + done.stderr)
    (line,) = done.stderr.splitlines()
    return line


def test_a_wrong_password_is_one_line(kafka, deployment):
    deployment.configure(kafka=kafka.login("PLAIN", "plain-user", f"{SECRET}-wrong"))
    line = one_line_error(deployment, "init")
    assert line.startswith(f"error: Kafka at {kafka.secure_bootstrap}")
    assert "Invalid username or password" in line


def test_a_certificate_from_an_unknown_authority_is_one_line(kafka, deployment):
    login = kafka.login("PLAIN", "plain-user")
    del login["ssl.ca.location"]
    deployment.configure(kafka=login)
    assert "certificate verify failed" in one_line_error(deployment, "init")


def test_a_token_provider_that_fails_is_one_line(kafka, deployment):
    deployment.configure(kafka=kafka.login("OAUTHBEARER"), oauth_provider="tests.topologies.tokens:broken")
    assert "oauth_provider" in one_line_error(deployment, "init")


def test_an_account_without_acls_is_told_where_they_are_listed(kafka, deployment):
    deployment.configure(kafka=kafka.login("PLAIN", "plain-user"))
    assert "init --print" in one_line_error(deployment, "init")


def publisher_for(kafka, deployment, certificates, password, **settings):
    return Publisher(
        kafka.secure_bootstrap,
        deployment.namespace,
        security_protocol="SASL_SSL",
        ssl_cafile=str(certificates.authority),
        sasl_mechanism="SCRAM-SHA-512",
        sasl_plain_username="scram-user",
        sasl_plain_password=password,
        **settings,
    )


def test_a_publisher_with_a_wrong_password_names_the_server(kafka, deployment, certificates, caplog):
    caplog.set_level("INFO")
    with pytest.raises(BanditError, match=f"^Kafka at {kafka.secure_bootstrap} is unavailable") as raised:
        publisher_for(kafka, deployment, certificates, f"{SECRET}-wrong", bootstrap_timeout_ms=1000)
    assert SECRET not in str(raised.value) + caplog.text
