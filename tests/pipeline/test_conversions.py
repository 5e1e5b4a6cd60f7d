"""Late events, purchases by user and bots, as an ad server and its owner meet them."""

import json
import random

import pytest

from stream_bandit import times
from tests.support.waiting import wait_until


def nonzero(status):
    return {name: count for name, count in status["events"].items() if count}


def decided(service, name, units):
    return [
        service.post("/v1/decide", json={"experiment": name, "unit": unit}).json()["decisions"][0]
        for unit in units
    ]


def served_share(service, name, arm):
    decisions = service.post("/v1/decide", json={"experiment": name, "count": 500}).json()["decisions"]
    return sum(one["arm"] == arm for one in decisions) / len(decisions)


def test_events_that_come_long_after_their_window_count_once(deployment):
    deployment.configure(grace="1s")
    deployment.init(partitions=2)
    deployment.apply([{"name": "e", "arms": ["a"], "window": "1s"}])
    deployment.start("consume")
    now = times.now()
    shown = [{"impression_id": n, "experiment": "e", "arm": "a", "timestamp": now} for n in range(5001)]
    deployment.send("impressions", shown[:5000])
    deployment.send("clicks", [{"impression_id": 5000, "timestamp": now}])
    wait_until(lambda: nonzero(deployment.status()) == {"impressions": 5000, "unmatched_clicks": 1})

    deployment.send("impressions", shown)
    deployment.send("clicks", [{"impression_id": n, "timestamp": now + 500} for n in range(100)])
    assert nonzero(deployment.drain()) == {"impressions": 5001, "clicks": 101, "duplicates": 5000}


def test_clickbait_wins_clicks_and_loses_revenue(deployment, service):
    shared = {"arms": ["bait", "honest"], "conversions": {"window": "7d"}}
    deployment.apply([{"name": "clicks", **shared}, {"name": "sales", "reward": "revenue", **shared}])
    start, shown, clicks, purchases = times.now() - 9 * times.DAY, [], [], []
    for n in range(4000):
        arm, every_click, every_purchase = ("bait", 5, 200) if n % 2 else ("honest", 10, 20)
        for name in ("clicks", "sales"):
            shown.append({"impression_id": f"{name}{n}", "experiment": name, "arm": arm, "unit": n})
            shown[-1] |= {"timestamp": start + n, "propensity": 0.5}
            clicks += [{"impression_id": f"{name}{n}", "timestamp": start + n + 9}] * (
                n // 2 % every_click == 0
            )
        if n // 2 % every_purchase == 0:
            purchases.append({"unit": n, "event_id": n, "value": 20, "timestamp": start + 3 * times.DAY})
    purchases.append({"unit": 0, "event_id": "too late", "value": 999, "timestamp": start + 8 * times.DAY})
    for route, events in (("conversions", purchases * 2), ("clicks", clicks), ("impressions", shown)):
        service.post(f"/v1/{route}", json=events).raise_for_status()
    assert nonzero(deployment.drain()) == {
        "impressions": 8000,
        "clicks": 1200,
        "conversions": 110,
        "waiting_conversions": 1,
        "duplicates": 111,
    }

    for name, best in (("clicks", "bait"), ("sales", "honest")):
        wait_until(lambda name=name, best=best: served_share(service, name, best) > 0.9)
        report = deployment.report(name)
        counted = [(arm["clicks"], arm["conversions"], arm["conversion_value"]) for arm in report["arms"]]
        assert counted == [(400, 10, 200), (200, 100, 2000)]
        assert (report["winner"], report["conversions"], report["warnings"]) == (best, 110, [])
    assert [arm["mean"] for arm in report["arms"]] == pytest.approx([0.1, 1.0], rel=0.25)
    days = json.loads(deployment.cli("report", "sales", "--by", "day", "--json").stdout)
    assert sum(one["conversion_value"] for one in days["totals"]) == 2200
    assert "Conversions" in deployment.cli("report", "clicks").stdout


def test_a_bot_that_clicks_only_the_worst_ad_does_not_get_it_shown(deployment, service):
    deployment.apply([{"name": "e", "arms": ["good", "bad"]}])
    wait_until(lambda: service.post("/v1/decide", json={"experiment": "e"}).is_success)
    rng, rates = random.Random(0), {"good": 0.06, "bad": 0.02}
    shown = decided(service, "e", units := ["bot" if n % 8 == 0 else n for n in range(4000)])
    clicked = [
        {"impression_id": one["impression_id"]}
        for one, unit in zip(shown, units, strict=True)
        if (one["arm"] == "bad" if unit == "bot" else rng.random() < rates[one["arm"]])
    ]
    sent = sum(one["arm"] == "bad" for one in shown[::8])
    deployment.send("impressions", shown)
    deployment.send("clicks", clicked)
    deployment.drain()

    wait_until(lambda: served_share(service, "e", "good") > 0.9)
    report = deployment.report("e")
    assert (report["impressions"], report["clicks"], report["discounted_clicks"]) == (
        4000,
        len(clicked),
        sent,
    )
    assert any("clicks were discounted" in warning for warning in report["warnings"])
