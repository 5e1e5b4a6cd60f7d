from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect

from stream_bandit import times
from tests.support.deployment import Deployment

MARKUP = '<img src=x onerror="throw 1"> & a/b?#%'
KEY = "managing-key-of-the-test"


def send_traffic(deployment, experiment, rates, each):
    """`each` impressions of every arm over an hour, which ended two hours ago."""
    began, impressions, clicks = times.now() - 3 * times.HOUR, [], []
    for arm, rate in rates.items():
        for index in range(each):
            event = {
                "impression_id": f"{experiment}{arm}:{index}",
                "timestamp": began + index * times.HOUR // each,
            }
            facts = {
                "experiment": experiment,
                "arm": arm,
                "propensity": 1 / len(rates),
                "context": {"device": MARKUP},
            }
            impressions.append(event | facts)
            if index % 100 < 100 * rate:
                clicks.append(event | {"timestamp": event["timestamp"] + 5000})
    deployment.send("impressions", impressions)
    deployment.send("clicks", clicks)


@pytest.fixture(scope="module")
def url(browser, servers, tmp_path_factory):
    with Deployment(*servers, tmp_path_factory.mktemp("dashboard")) as deployment:
        deployment.init()
        wide = {f"ad-{index}": 0.5 if index == 150 else 0.02 for index in range(200)}
        deployment.apply(
            [
                {"name": "banner", "arms": ["plain", "bold"]},
                {"name": "catalogue", "arms": list(wide)},
                {"name": "personal", "arms": ["a", "b"], "features": {"device": "categorical"}},
                {"name": MARKUP, "arms": [MARKUP, "__proto__"], "segment_by": ["device"]},
                *({"name": f"unused-{index:02}", "arms": ["a", "b"]} for index in range(29)),
            ]
        )
        deployment.start("consume")
        send_traffic(deployment, "banner", {"plain": 0.05, "bold": 0.2}, 2000)
        send_traffic(deployment, "catalogue", wide, 100)
        send_traffic(deployment, MARKUP, {MARKUP: 0.1, "__proto__": 0.1}, 100)
        send_traffic(deployment, "personal", {"a": 0.1, "b": 0.2}, 100)
        deployment.send("impressions", [MARKUP.encode()])
        served = deployment.serve()
        deployment.drain()
        yield served


def test_the_overview_leads_to_an_experiment_and_its_verdict(page, url):
    page.goto(url)
    card = page.get_by_role("link", name="banner")
    expect(card).to_contain_text("Winnerbold")
    expect(card).to_contain_text("12.50%")
    card.click()
    expect(page.locator(".verdict h2")).to_have_text("bold is the winner")
    expect(page.get_by_role("row", name="Winner")).to_contain_text("2,00040020.00%")
    expect(page.get_by_role("row", name="Ruled out")).to_contain_text("plain")
    expect(page.locator("canvas")).to_have_count(4)
    page.locator(".u-over").first.hover()
    expect(page.locator(".tip")).to_contain_text("bold")
    dots = page.locator('.arm[title="bold"] i').evaluate_all("dots => dots.map(dot => dot.style.background)")
    assert len(dots) >= 3
    assert len(set(dots)) == 1


def test_many_experiments_are_paged_and_searched(page, url):
    page.goto(url)
    expect(page.locator(".summary")).to_have_count(24)
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".summary")).to_have_count(9)
    page.get_by_label("Find an experiment").press_sequentially("USED-07")
    expect(page.locator(".summary h2")).to_have_text(["unused-07"])
    page.locator(".summary").click()
    expect(page.get_by_text("Waiting for the first impression")).to_be_visible()


def test_two_hundred_arms_fit_a_phone(page, url):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{url}/#/experiment?name=catalogue")
    expect(page.locator(".arms tbody tr").first).to_contain_text("ad-150")
    expect(page.locator(".key")).to_contain_text("192 others")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".arms tbody tr")).to_have_count(200)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Find an arm").fill("ad-199")
    expect(page.locator(".arms tbody tr")).to_have_count(1)


def test_names_and_dead_letters_stay_text_and_such_an_arm_can_be_paused(page, url):
    def is_paused():
        return httpx.get(f"{url}/v1/experiments/{quote(MARKUP, safe='')}").json()["arms"][0]["paused"]

    page.goto(url)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.get_by_role("rowheader", name=f"device={MARKUP}")).to_be_visible()
    page.get_by_label(f"Pause {MARKUP}").click()
    expect(page.get_by_role("row", name="Paused")).to_contain_text(MARKUP)
    assert is_paused()
    page.get_by_label(f"Resume {MARKUP}").click()
    expect(page.get_by_label(f"Pause {MARKUP}")).to_be_enabled()
    assert not is_paused()
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Pipeline", exact=True).click()
    expect(page.locator(".letters code")).to_have_text(MARKUP)
    expect(page.locator(".tallies dd").first).to_have_text("24,400")
    assert page.locator("main img").count() == 0


def test_a_contextual_experiment_shows_its_features(page, url):
    page.goto(f"{url}/#/experiment?name=personal")
    expect(page.get_by_role("row", name="device")).to_contain_text("±0%")


def test_results_stay_on_screen_while_disconnected(page, url):
    page.goto(f"{url}/#/experiment?name=banner")
    expect(page.locator(".connection")).to_have_text("Live")
    page.context.set_offline(True)
    expect(page.locator(".connection")).to_have_text("Disconnected")
    expect(page.locator(".verdict h2")).to_have_text("bold is the winner")
    page.context.set_offline(False)
    expect(page.locator(".connection")).to_have_text("Live")


def test_an_empty_service_with_keys_asks_for_one(page, deployment):
    deployment.configure(manage_keys=[KEY])
    deployment.init()
    page.goto(deployment.serve())
    for key, answer in (("wrong", "not accepted"), (KEY, "No experiments yet")):
        page.get_by_label("Managing key").fill(key)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text(answer)).to_be_visible()
    deployment.apply([{"name": "banner", "arms": ["a", "b"]}])
    page.get_by_role("link", name="banner").click()
    page.get_by_label("Pause a").click()
    expect(page.get_by_label("Resume a")).to_be_visible()


def test_only_shipped_assets_are_served_under_a_strict_policy(url):
    assert "default-src 'none'" in httpx.get(url).headers["content-security-policy"]
    tag = httpx.get(f"{url}/assets/app.js").headers["etag"]
    assert httpx.get(f"{url}/assets/app.js", headers={"If-None-Match": tag}).status_code == 304
    assert httpx.get(f"{url}/assets/..%2Froutes.py").status_code == 404
    for library in ("uplot", "preact", "htm"):
        assert "Licen" in httpx.get(f"{url}/assets/vendor/{library}/LICENSE").text
