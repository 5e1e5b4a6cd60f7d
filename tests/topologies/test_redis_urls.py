"""Each kind of Redis URL, with right and wrong credentials."""

import pytest

from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.redis import RedisServer
from stream_bandit.settings import load_settings
from stream_bandit.store.connection import Store
from tests.topologies.loop import SECRET, assert_no_secret

COUNT = "return redis.call('INCR', KEYS[1])"


def count(url):
    store = Store(load_settings(redis_url=url), timeout_seconds=1)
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
        f"redis+sentinel://:{SECRET}@{HOST}",
        f"redis+sentinel://:{SECRET}@{HOST}/service/db",
    ],
)
def test_a_wrong_url_is_refused_before_connecting_and_not_quoted(url):
    with pytest.raises(InvalidInput, match=r"^wrong setting: redis_url: ") as raised:
        Store(load_settings(redis_url=url))
    assert_no_secret(str(raised.value))
    assert "1234" not in str(raised.value)
