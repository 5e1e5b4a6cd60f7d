"""Pixels and clicks, as visitors' browsers ask for them."""

import secrets

import httpx
import msgspec
import pytest

from stream_bandit import Decider, times
from stream_bandit.decisions.links import LinkSigner
from stream_bandit.decisions.shapes import Decision
from stream_bandit.events.shapes import Impression
from stream_bandit.local.ports import HOST, free_port
from stream_bandit.times import DAY, HOUR, MINUTE
from tests.service.calls import create, decide, metric, path_of, records
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

API_KEY, OLD, NEW = (f"{name}-0123456789abcdef" for name in ("api", "old", "new"))
SHOP = "https://shop.example/sale?from=ad&q=a%20b#top"
ARMS = [{"name": "a", "url": SHOP}]


@pytest.fixture(scope="module")
def linked(servers, tmp_path_factory):
    """Its impressions topic is mapped to another shape."""
    with Deployment(*servers, tmp_path_factory.mktemp("links")) as deployment:
        deployment.configure(link_keys=[NEW, OLD], manage_keys=[API_KEY])
        deployment.init()
        deployment.configure(impressions={"where": {"type": "view"}, "fields": {"arm": "ad.creative"}})
        deployment.start("consume")
        deployment.links_url = f"http://{HOST}:{(port := free_port())}"
        deployment.url = deployment.serve("--links-port", port)
        yield deployment
        assert "Traceback" not in deployment.logs()


@pytest.fixture
def http(linked):
    with httpx.Client(
        base_url=linked.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=30
    ) as client:
        yield client


@pytest.fixture
def visitor(linked):
    with httpx.Client(base_url=linked.links_url, timeout=30) as client:
        yield client


def written(deployment, topic, decision):
    return [one for one in records(deployment, topic) if one["impression_id"] == decision["impression_id"]]


def signed(deployment, name, age=0, window=30 * MINUTE, key=NEW):
    """A decision that was made some time ago."""
    decision = Decision(secrets.token_hex(16), name, "a", 1.0, 0, None, False)
    settings = deployment.settings.model_validate({"link_keys": key})
    LinkSigner(settings.link_keys, deployment.namespace, None).sign([decision], times.now() - age, window)
    return msgspec.to_builtins(decision)


def test_a_pixel_writes_what_the_decision_would(linked, http, visitor):
    name = create(http, arms=ARMS, segment_by=["device"], sticky="1h")
    ask = {"context": {"device": "tv", "email": "x@example.com"}, "unit": "visitor-9", "placement": "top"}
    http.headers["Host"] = "elsewhere.example"
    first, repeat = decide(http, name, **ask, values={"a": 0.4}, predictions={"a": 0.02}, count=2)
    assert repeat["repeat"] and first["impression_url"].startswith(f"{linked.links_url}/l/i/")
    for decision in first, repeat:
        pixel = visitor.get(decision["impression_url"] + "?cache-buster=1")
        assert (pixel.status_code, pixel.content[:6]) == (200, b"GIF89a")
        assert (pixel.headers["content-type"], pixel.headers["cache-control"]) == ("image/gif", "no-store")
    for decision in first, repeat:
        [event] = wait_until(lambda decision=decision: written(linked, "impressions", decision))
        assert abs(event.pop("timestamp") - times.now()) < MINUTE
        assert msgspec.convert(event, Impression) == msgspec.convert(decision, Impression)
    assert wait_until(lambda: written(linked, "decisions", first)) == [first]


def test_each_counts_once_beside_mapped_events_even_if_its_pixel_was_blocked(
    linked, http, visitor, monkeypatch
):
    name = create(http, arms=ARMS)
    seen, clicked, blocked = decide(http, name, count=3)
    for variable, value in linked.env.items():
        monkeypatch.setenv(variable, value)
    with Decider() as decider:
        local, [other] = decider.decide(name), decider.decide_many(name)
    assert local.click_url.startswith("/l/c/")
    for url in 2 * [seen["impression_url"], clicked["impression_url"], other.impression_url]:
        visitor.get(url).raise_for_status()
    for url in 2 * [clicked["click_url"], blocked["click_url"], local.click_url]:
        assert visitor.get(url).headers["location"] == SHOP
    own = {"type": "view", "impression_id": 1, "experiment": name, "ad": {"creative": "a"}}
    linked.send("impressions", [own])
    wait_until(lambda: len(written(linked, "clicks", msgspec.to_builtins(local))) == 2)
    linked.drain()
    assert records(linked, "dead_letters") == []

    def counts():
        return [
            (arm["impressions"], arm["clicks"]) for arm in http.get(f"{path_of(name)}/report").json()["arms"]
        ]

    wait_until(lambda: counts() == [(6, 3)])


def test_the_target_is_the_definitions_at_the_time_of_the_click(http, visitor):
    name = create(http, arms=[*ARMS, "b", "c"])
    a, b, c = (decide(http, name, arms=[arm])[0]["click_url"] for arm in "abc")
    answer = visitor.get(f"{a}?url=https://elsewhere.example")
    assert (answer.status_code, answer.headers["location"]) == (302, SHOP)
    assert answer.headers["cache-control"] == "no-store"
    assert visitor.get(b).status_code == 204

    http.patch(
        path_of(name, "a"), json={"paused": True, "url": "https://shop.example/été"}
    ).raise_for_status()
    http.delete(path_of(name, "c")).raise_for_status()
    assert visitor.get(a).headers["location"] == "https://shop.example/%C3%A9t%C3%A9"
    assert (visitor.get(c).status_code, visitor.get(c).text) == (404, "This ad is no longer available.\n")
    http.delete(path_of(name)).raise_for_status()
    assert visitor.get(a).status_code == 302


def test_what_counts_nothing(linked, http, visitor):
    name, weekly = create(http, arms=ARMS), create(http, arms=ARMS, window="7d")
    [fresh] = decide(http, name)
    pixel, click = fresh["impression_url"], fresh["click_url"]
    assert (visitor.head(pixel).content, visitor.head(click).headers["location"]) == (b"", SHOP)
    for header in {"Sec-Purpose": "prefetch;prerender"}, {"Purpose": "prefetch"}, {"X-Moz": "prefetch"}:
        assert [visitor.get(url, headers=header).status_code for url in (pixel, click)] == [200, 403]
    assert visitor.post(click, content=b"PING").status_code == 405
    withdrawn = signed(linked, name, key="withdrawn-0123456789")
    for url in pixel[:-2], click + "A", pixel.replace("/l/i/", "/l/c/"), "/l/c/", withdrawn["click_url"]:
        assert (visitor.get(url).status_code, visitor.get(url).text) == (404, "This link is not valid.\n")

    expired = [
        signed(linked, name, 20 * HOUR + MINUTE),
        # The window has been shortened since, or lengthened.
        signed(linked, name, 2 * DAY, window=7 * DAY),
        signed(linked, weekly, 2 * DAY),
    ]
    valid = [
        signed(linked, name, 20 * HOUR - MINUTE, key=OLD),
        signed(linked, weekly, 6 * DAY, window=7 * DAY),
    ]
    for one in expired + valid:
        assert visitor.get(one["impression_url"]).status_code == 200
        assert visitor.get(one["click_url"]).headers["location"] == SHOP
    wait_until(lambda: all(len(written(linked, "impressions", one)) == 2 for one in valid))
    wait_until(lambda: all(written(linked, "clicks", one) for one in valid))
    ids = {one["impression_id"] for topic in ("impressions", "clicks") for one in records(linked, topic)}
    assert ids.isdisjoint(one["impression_id"] for one in [fresh, withdrawn, *expired])
    clicks = {
        outcome: metric(http, "link_requests_total", kind="click", outcome=outcome)
        for outcome in ("expired", "skipped", "invalid")
    }
    assert clicks == {"expired": [3], "skipped": [4], "invalid": [8]}


def test_the_links_port_answers_nothing_else(linked, http):
    name = create(http, arms=ARMS)
    for path in "/", "/metrics", "/healthz", "/docs", "/v1/experiments", "/l/", "/l/c/%2e%2e/%2e%2e/metrics":
        assert http.get(linked.links_url + path).status_code == 404
    assert http.post(f"{linked.links_url}/v1/decide", json={"experiment": name}).status_code == 404
    on_main_port = decide(http, name)[0]["click_url"].replace(linked.links_url, linked.url)
    assert httpx.get(on_main_port, timeout=30).status_code == 302


def test_a_links_port_needs_link_keys(deployment):
    refused = deployment.cli("serve", "--links-port", 0, check=False)
    assert refused.returncode and "STREAM_BANDIT_LINK_KEYS" in refused.stderr
