"""Each kind of Redis URL, with right and wrong credentials."""

import pytest
import redis

from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.redis import RedisServer
from stream_bandit.settings import load_settings
from stream_bandit.store.connection import Store
from stream_bandit.store.sticky import claim_arms
from tests.topologies.loop import SECRET, assert_no_secret

COUNT = "return redis.call('INCR', KEYS[1])"


def count(url):
    store = Store(load_settings(redis_url=url), timeout_seconds=30)
    return store.run(COUNT, [store.key("count")])


@pytest.mark.parametrize("topology", ["cluster", "sentinel", "tls_redis"])
@pytest.mark.parametrize("password", [f"wrong-{SECRET}", ""])
def test_a_wrong_password_is_told_from_an_outage(request, topology, password):
    url = request.getfixturevalue(topology).url.replace(f":{SECRET}@", f":{password}@")
    with pytest.raises(BanditError, match=r"^Redis at 127.* refused the credentials: [^\n]+$") as raised:
        count(url)
    assert not isinstance(raised.value, Unavailable)
    assert_no_secret(str(raised.value))


def test_a_wrong_sentinel_password_is_named(sentinel):
    with pytest.raises(BanditError, match="refused the credentials: check sentinel_password") as raised:
        count(sentinel.url + "-wrong")
    assert_no_secret(str(raised.value))


def test_an_unknown_sentinel_service_is_named(sentinel):
    with pytest.raises(Unavailable, match=r"/other is unavailable: no Sentinel answered with a primary"):
        count(sentinel.url.replace("/bandit", "/other"))


def test_a_sentinel_that_is_down_is_passed_over(sentinel):
    assert count(sentinel.url.replace("@", f"@{HOST}:{free_port()},").replace("/bandit", "/bandit/3")) == 1
    assert count(sentinel.url.replace("/bandit", "/bandit/3")) == 2
    assert count(sentinel.url.replace("/bandit", "/bandit/4")) == 1


def test_a_sentinels_database_may_be_an_option(sentinel):
    assert count(sentinel.url + "&db=5") == 1
    assert count(sentinel.url.replace("/bandit", "/bandit/5")) == 2


def test_a_clusters_own_options_are_read_by_their_types(cluster):
    options = "&dynamic_startup_nodes=false&require_full_coverage=0&reinitialize_steps=2&db=0"
    with Store(load_settings(redis_url=cluster.url + options)).client() as client:
        nodes = client.nodes_manager
        assert (nodes._dynamic_startup_nodes, nodes._require_full_coverage) == (False, False)
        assert client.reinitialize_steps == 2
    assert count(cluster.url + options) == count(cluster.url) - 1


def test_tls_may_be_an_option(tls_redis):
    assert count(tls_redis.url.replace("rediss:", "redis:") + "&ssl=true&decode_responses=false&db=7") == 1


def test_no_option_makes_a_command_run_twice(tmp_path):
    with RedisServer(tmp_path) as server:
        store = Store(load_settings(redis_url=f"{server.url}?retry_on_timeout=true&socket_timeout=0.2"))
        with pytest.raises(Unavailable, match="Timeout"), store.client() as client:
            client.blpop("nothing", 30)
        # The store's one connection, and this one.
        assert redis.Redis.from_url(server.url).info()["total_connections_received"] == 2


def test_every_script_names_a_key(tmp_path):
    """Some managed services refuse one that does not. The service's question whether Redis is back has no claims."""
    with RedisServer(tmp_path) as server, redis.Redis.from_url(server.url).monitor() as monitor:
        store = Store(load_settings(redis_url=server.url))
        assert claim_arms(store, []) == []
        sent = next(one["command"] for one in monitor.listen() if one["command"].startswith("EVALSHA"))
        assert sent.split()[2:] == ["1", store.key("sticky")]
        with pytest.raises(AssertionError):
            store.run("return 1", [])


def test_a_certificate_from_an_unknown_authority_is_refused(tls_redis):
    with pytest.raises(Unavailable, match="certificate verify failed"):
        count(tls_redis.url.partition("?")[0])


@pytest.mark.parametrize("scheme", ["redis", "rediss", "redis+cluster", "redis+sentinel"])
def test_a_server_that_is_down_is_named(scheme):
    address = f"{HOST}:{free_port()}"
    with pytest.raises(Unavailable, match=f"^Redis at {address}.* is unavailable") as raised:
        count(f"{scheme}://:{SECRET}@{address}/0")
    assert_no_secret(str(raised.value))


def test_a_user_name_an_encoded_password_and_a_socket(tmp_path_factory):
    directory = tmp_path_factory.mktemp("r")
    config = {"unixsocket": directory / "s", "user default": "off", "user ads": "on >p@ss/w#rd ~* +@all"}
    with RedisServer(directory, config) as server:
        assert count(f"redis://ads:p%40ss%2Fw%23rd@{server.address}/2") == 1
        assert count(f"unix://ads:p%40ss%2Fw%23rd@{directory}/s?db=2") == 2


@pytest.mark.parametrize(
    "url",
    [
        f"redis://:1234#{SECRET}@{HOST}",
        f"redis://:1234/{SECRET}@{HOST}",
        f"redis://:1234?{SECRET}@{HOST}",
        f"redis://:[{SECRET}@{HOST}",
        f"redis://:{SECRET}@{HOST}:port",
        f"redis://{HOST}?password=a&{SECRET}=b",
        f"redis://{HOST}?password=a@{SECRET}",
        f"redis://:{SECRET}@{HOST},{HOST}",
        f"redis://:{SECRET}@{HOST}?dynamic_startup_nodes=false",
        f"redis://:{SECRET}@{HOST}?decode_responses=true",
        f"redis://{HOST}?socket_timeout={SECRET}",
        f"redis+cluster://{HOST}?reinitialize_steps={SECRET}",
        f"redis+cluster://:{SECRET}@{HOST}?read_from_replicas=true",
        f"redis+cluster://:{SECRET}@{HOST}?db=1",
        f"redis+sentinel://:{SECRET}@{HOST}",
        f"redis+sentinel://:{SECRET}@{HOST}/service/db",
    ],
)
def test_a_wrong_url_is_refused_before_connecting_and_not_quoted(url):
    with pytest.raises(InvalidInput, match=r"^wrong setting: redis_url: ") as raised:
        Store(load_settings(redis_url=url))
    assert_no_secret(str(raised.value))
    assert "1234" not in str(raised.value)
