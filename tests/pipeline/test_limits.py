"""Limits apply to what is active. What is idle retires, its totals stay exact, and the decisions stay right."""

import json
from collections import Counter
from itertools import count

import numpy as np
import pytest

from stream_bandit import Decider, limits, times
from stream_bandit.counts.retirement import RETIRED
from stream_bandit.counts.table import OTHER
from stream_bandit.dashboard.overview import read_overview
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.published import allocation_key, read_posterior
from stream_bandit.store.retired import retired_keys
from stream_bandit.store.sweep import sweep
from stream_bandit.times import DAY, HOUR
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until


class Ads:
    """An experiment named `ads`, with a consumer."""

    def __init__(self, deployment, **definition):
        self.deployment, self._ids = deployment, count()
        deployment.init(partitions=1)
        deployment.apply([{"name": "ads", "arms": "auto", **definition}])
        self.consumer = deployment.start("consume")
        self._impressions, self._clicks = [], []

    def show(self, arm, impressions=1, clicks=0, ago=0, click=None, **fields):
        """Returns the ids."""
        ids, at = [next(self._ids) for _ in range(impressions)], times.now() - ago
        shown = {"experiment": "ads", "arm": arm, "timestamp": at, **fields}
        self._impressions += [shown | {"impression_id": one} for one in ids]
        clicked = np.linspace(0, impressions - 1, clicks).astype(int)
        self._clicks += [{"impression_id": ids[n], "timestamp": at, **(click or {})} for n in clicked]
        return ids

    def send(self):
        self.deployment.send("impressions", self._impressions)
        self.deployment.send("clicks", self._clicks)
        self._impressions, self._clicks = [], []
        status = self.deployment.drain()
        assert status["events"]["dead_letters"] == 0
        return status

    def assert_serves(self, best, arms, **request):
        with Decider(
            self.deployment.settings.redis_url.get_secret_value(), self.deployment.namespace
        ) as decider:
            wait_until(
                lambda: sum(decider.decide("ads", arms=arms, **request).arm == best for _ in range(400)) > 360
            )

    def rows(self):
        return {row["arm"]: row for row in self.deployment.report("ads")["arms"]}

    @property
    def generation(self):
        return read_experiment(self.deployment.store, "ads").generation

    @property
    def learned_arms(self):
        return set(read_posterior(self.deployment.store, self.generation).layout.arms)

    @property
    def health(self):
        return read_overview(self.deployment.store, "", 0).experiments[0].health

    def limit_warnings(self):
        said = self.deployment.report("ads")["warnings"], self.deployment.status()["problems"]
        return [[line for line in lines if "active at once" in line] for lines in said]


def daily_totals(deployment):
    totals = json.loads(deployment.cli("report", "ads", "--by", "day", "--json").stdout)["totals"]
    return {
        (one["day"], one["arm"]): (one["impressions"], one["clicks"], one["reward"], one["earned"])
        for one in totals
    }


def test_new_ads_are_learned_beside_three_thousand_others(deployment):
    ads = Ads(deployment)
    for number in range(3000):
        ads.show(f"old-{number}", 2)
    ads.send()
    ads.show("good", 1000, 200)
    ads.show("poor", 1000, 1)
    ads.send()

    ads.assert_serves("good", ["good", "poor"])
    rows = ads.rows()
    assert (len(rows), rows["good"]["clicks"], rows["poor"]["impressions"]) == (3002, 200, 1000)
    assert ads.limit_warnings() == [[], []] and ads.health == "healthy"


def test_with_too_many_arms_the_busiest_keep_their_places_and_all_say_so(deployment):
    ads = Ads(deployment, arms=["listed"], auto_arms=True)
    ads.show("steady", 500, 10)
    for number in range(limits.UNLISTED_ARMS + 499):
        ads.show(number, clicks=number >= limits.UNLISTED_ARMS, propensity=0.001)
    ads.send()
    ads.show("listed")
    ads.show("good", 1000, 300)
    ads.show("steady", 500, 10)
    ads.send()

    ads.assert_serves("good", ["good", "steady"])
    rows = ads.rows()
    assert [rows[arm]["impressions"] for arm in ("listed", "steady")] == [1, 1000]
    assert rows["good"]["impressions"] > 990
    assert sum(row["impressions"] for row in rows.values()) == limits.UNLISTED_ARMS + 2500
    assert rows[OTHER]["impressions"] >= 500
    assert [rows[OTHER][field] for field in ("state", "share", "p_best")] == ["other", 0, 0]
    assert OTHER not in ads.learned_arms

    def allocated():
        with deployment.store.client() as client:
            shares = json.loads(client.get(allocation_key(deployment.store, "ads")))["shares"]
        return "good" in shares and shares

    assert OTHER not in wait_until(allocated, 120)

    [in_report], [in_status] = ads.limit_warnings()
    assert "10,000 unlisted arms" in in_report and "'ads'" in in_status
    assert ads.health == "crowded"


def test_a_busy_new_segment_is_learned_after_too_many_others(deployment):
    ads = Ads(deployment, arms=["a", "b"], segment_by=["site"])
    ads.show("a", 3000, 600, context={"site": "main"})
    ads.show("b", 3000, 60, context={"site": "main"})
    for site in range(limits.SEGMENTS + 100):
        ads.show("a", context={"site": site})
    ads.send()
    ads.show("a", 1000, 20, context={"site": "new"})
    ads.show("b", 1000, 200, context={"site": "new"})
    ads.send()

    ads.assert_serves("b", None, context={"site": "new"})
    ads.assert_serves("a", None, context={"site": "main"})
    sizes = {one["segment"]: one["impressions"] for one in deployment.report("ads")["segments"]}
    assert sizes["site=new"] > 1990 and 101 <= sizes[OTHER] < 110
    assert all("2,000 segments" in line for [line] in ads.limit_warnings())


def test_a_busy_new_placement_gets_its_own_level(deployment):
    ads = Ads(deployment)
    for number in range(limits.PLACEMENTS + 2000):
        ads.show("worse", clicks=number % 100 == 0, eligible_digest=f"list-{number}")
    ads.send()
    # Pooled with the made-up placements, `worse` would look the better, since it has most of the top one.
    ads.show("worse", 4000, 400, placement="top")
    ads.show("better", 1000, 200, placement="top")
    ads.show("worse", 1000, 5, placement="footer")
    ads.show("better", 8000, 80, placement="footer")
    ads.send()

    ads.assert_serves("better", ["better", "worse"], placement="top")
    assert (
        len({cell.placement for cell in traffic.counts_of(deployment, "ads").cells}) == limits.PLACEMENTS + 3
    )
    assert all("256 placements" in line for [line] in ads.limit_warnings())


def test_a_busy_new_category_is_learned_after_too_many_others(deployment):
    ads = Ads(deployment, arms=["a", "b"], features={"page": "categorical"})
    ads.show("a", 3000, 600, context={"page": "home"})
    ads.show("b", 3000, 60, context={"page": "home"})
    for page in range(limits.CATEGORIES + 20):
        ads.show("ab"[page % 2], context={"page": f"old-{page}"})
    ads.send()
    ads.show("a", 1000, 20, context={"page": "new"})
    ads.show("b", 1000, 200, context={"page": "new"})
    ads.send()

    ads.assert_serves("b", None, context={"page": "new"})
    ads.assert_serves("a", None, context={"page": "home"})
    assert all("256 categories of `page`" in line for [line] in ads.limit_warnings())


def test_a_contextual_experiment_goes_on_learning_as_its_arms_retire(deployment):
    ads = Ads(deployment, features={"page": "categorical"})
    for age in reversed(range(1, 20)):
        for page in ("home", "news"):
            ads.show(f"old-{age}", 200, 20, age * DAY, context={"page": page})
    ads.send()
    for page, best in (("home", "a"), ("news", "old-19")):
        for arm in ("a", "old-19"):
            ads.show(arm, 2000, 400 if arm == best else 40, context={"page": page})
    ads.send()

    for page, best in (("home", "a"), ("news", "old-19")):
        ads.assert_serves(best, ["a", "old-19"], context={"page": page})
    rows = ads.rows()
    assert [(rows[arm]["state"], rows[arm]["impressions"]) for arm in ("old-18", "old-19")] == [
        ("retired", 400),
        ("live", 4400),
    ]
    assert "a fit failed" not in ads.consumer.logs()


def test_crowding_that_is_over_is_not_reported(deployment):
    ads = Ads(deployment)
    for number in range(limits.PLACEMENTS + 10):
        ads.show("a", 5, ago=2 * HOUR, placement=number)
    ads.send()
    ads.show("a", 1, 1, placement="new")
    ads.send()

    assert {"new", OTHER} <= {cell.placement for cell in traffic.counts_of(deployment, "ads").cells}
    assert ads.limit_warnings() == [[], []] and ads.health == "healthy"


def test_made_up_names_leave_the_counts_exact_and_bounded(deployment):
    """There are enough for route and join to number their labels afresh, while impressions await their clicks."""
    ads = Ads(deployment, segment_by=["user"])
    early = ads.show("early", 300, context={"user": "regular"})
    for hour in reversed(range(4)):
        for user in range(9000):
            ads.show("a", ago=2 * hour * HOUR, context={"user": f"{hour}-{user}"})
        ads.send()
    deployment.send("clicks", [{"impression_id": one} for one in early[:30]])
    ads.send()

    rows = ads.rows()
    assert {arm: (row["impressions"], row["clicks"]) for arm, row in rows.items()} == {
        "early": (300, 30),
        "a": (36_000, 0),
    }
    segments = wait_until(lambda: read_posterior(deployment.store, ads.generation).segments)
    assert "user=regular" in segments and deployment.report("ads")["segment_count"] <= 2 * limits.SEGMENTS + 1


@pytest.fixture
def churned(deployment):
    """Thirty days of 200 new ads each, and one that ran throughout. Some have retired into Redis."""
    ads, totals = Ads(deployment, reward="outcome", outcomes={"sale": 5}), {}
    for age in reversed(range(30)):
        day = times.format_time(times.now() - age * DAY)[:10]
        for arm, clicks in {"evergreen": 1, **{f"ad-{age}-{n}": n % 3 for n in range(200)}}.items():
            ids = ads.show(arm, 4, clicks, age * DAY, {"outcome": "sale"}, value=0.5)
            totals[day, arm] = 4, clicks, 5.0 * clicks, 2.5 * clicks
            if arm == "ad-29-0":
                ads.unclicked = {"impression_id": ids[0], "timestamp": times.now() - age * DAY}, (day, arm)
        if age % 10 == 0:
            ads.send()
    wait_until(lambda: any(cell.arm == RETIRED for cell in traffic.counts_of(deployment, "ads").cells))
    ads.totals = totals
    return ads


def assert_totals(deployment, totals):
    assert daily_totals(deployment) == totals
    lifetime = Counter()
    for (_, arm), sums in totals.items():
        lifetime[arm] += np.array([*sums, sums[1]])
    report = deployment.report("ads")
    assert {
        row["arm"]: [row["impressions"], row["clicks"], row["reward"], row["earned"], row["outcomes"]["sale"]]
        for row in report["arms"]
    } == {arm: sums.tolist() for arm, sums in lifetime.items()}
    assert [report["impressions"], report["earned"]] == sum(lifetime.values())[[0, 3]].tolist()


def test_retired_arms_keep_exact_totals_and_one_that_returns_is_learned_again(deployment, churned):
    assert_totals(deployment, churned.totals)
    wait_until(lambda: len(churned.learned_arms) == 1 + 200 * (limits.IDLE_DAYS + 1))
    assert churned.rows()["ad-29-0"]["state"] == "retired"
    text = deployment.cli("report", "ads").stdout
    assert text.count(" retired ") == 21 and "(4,380 more)" in text

    # A new owner has only what Redis holds.
    churned.consumer.stop()
    deployment.start("consume")
    click, key = churned.unclicked
    deployment.send("clicks", [click | {"outcome": "sale"}])
    churned.totals[key] = 4, 1, 5.0, 2.5
    churned.show("ad-28-0", 1000, 900, click={"outcome": "sale"}, value=0.5)
    churned.totals[times.format_time(times.now())[:10], "ad-28-0"] = 1000, 900, 4500.0, 2250.0
    churned.send()

    assert_totals(deployment, churned.totals)
    churned.assert_serves("ad-28-0", ["ad-28-0", "evergreen"])
    assert churned.rows()["ad-28-0"]["state"] == "live" and "ad-29-0" not in churned.learned_arms


def test_retired_totals_are_exported_imported_and_swept(deployment, churned, servers, tmp_path):
    deployment.cli("export", tmp_path / "ads.json")
    with Deployment(*servers, tmp_path) as copy:
        copy.init(partitions=1)
        copy.cli("import", tmp_path / "ads.json")
        assert_totals(copy, churned.totals)

    churned.consumer.stop()
    keys = retired_keys(deployment.store, churned.generation)
    with deployment.store.client() as client:
        sweep(deployment.store, 1)
        assert client.exists(*keys) == 2
        (tmp_path / "ads.yaml").write_text("experiments: [{name: ads, arms: auto}]")
        deployment.cli("apply", tmp_path / "ads.yaml", "--reset", "ads")
        assert client.exists(*keys) == 0
    assert deployment.report("ads")["arms"] == []
