"""What the pages show, in a browser."""

import csv
import itertools

import httpx
import pytest
from playwright.sync_api import expect

from stream_bandit import times
from tests.dashboard.browsing import assert_accessible, poll, press
from tests.dashboard.site import DESKTOP, LONG, MARKUP
from tests.service.calls import metric
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def banner(site):
    return site.create("banner", {"plain": 0.05, "bold": 0.2}, 2000)


@pytest.fixture(scope="module")
def network(site):
    rates = {f"{LONG}{index}": 0.5 if index == 15 else 0.05 for index in range(30)}
    arms = [{"name": name, "value": 0.002} for name in [*rates, "unseen"]]
    return site.create("network", rates, arms=arms, segment_by=["device"])


def test_the_overview_leads_to_an_experiment_and_its_verdict(either, site, banner):
    page = either
    page.goto(f"{site.url}/#/experiments?search=banner")
    card = page.get_by_role("link", name="banner")
    expect(card).to_contain_text("Winnerbold")
    expect(card).to_contain_text("12.50%")
    assert_accessible(page)
    card.click()
    expect(page.locator(".verdict h2")).to_have_text("bold is the winner")
    expect(page.get_by_role("row", name="Winner")).to_contain_text("2,00040020.00%")
    expect(page.get_by_role("row", name="Ruled out")).to_contain_text("plain")
    expect(page.get_by_role("row", name="top")).to_contain_text("4,00050012.50%")
    expect(page.locator("canvas")).to_have_count(4)
    assert_accessible(page)
    page.locator(".u-over").first.hover()
    expect(page.locator(".tip")).to_contain_text("bold")
    page.get_by_role("link", name="Pipeline", exact=True).click()
    expect(page.locator(".tallies")).to_be_visible()
    assert_accessible(page)


def test_long_names_bids_and_small_values_can_be_read(either, site, network):
    page = either
    page.goto(site.address(network))
    expect(page.locator(".arms tbody tr").first).to_contain_text(f"{LONG}15")
    expect(page.locator(".arms [data-label=Bid]").first).to_have_text("0.002")
    expect(page.locator(".key")).to_contain_text("22 others")
    cut = "names => names.filter(name => name.scrollWidth > name.parentNode.clientWidth + 1).length"
    assert page.locator("bdi").evaluate_all(cut) == 0
    assert_accessible(page)
    page.get_by_label("Find an arm").fill("unseen")
    expect(page.locator(".arms [data-label=Estimate]")).to_have_text("–")  # noqa: RUF001


def test_every_view_names_the_same_leader(page, site):
    name = site.create(
        rates=dict.fromkeys("abcdefgh", 0.1), arms=[*"abcdefgh", "unseen"], segment_by=["device"]
    )
    report = site.deployment.report(name)
    page.goto(f"{site.url}/#/experiments?search={name}")
    expect(page.locator(".leader b")).to_have_text(report["leader"])
    page.locator(".summary").click()
    for place in (".verdict h2 bdi", ".arms tbody tr:first-child bdi"):
        expect(page.locator(place)).to_have_text(report["leader"])
    expect(page.locator("[data-label=Leader]")).to_have_text(report["segments"][0]["leader"])


def test_conversions_and_discounted_clicks_are_shown(page, site):
    page.set_viewport_size({"width": 1060, "height": 700})
    name = site.create(arms=[{"name": arm, "value": 0.25} for arm in "ab"], conversions={"window": "1d"})
    units = ["buyer", *["bot"] * 300]
    began = times.now() - times.MINUTE
    events = [{"impression_id": f"{name}-{index}", "timestamp": began} for index in range(len(units))]
    shown = [
        one | {"experiment": name, "arm": "a", "unit": unit} for one, unit in zip(events, units, strict=True)
    ]
    site.deployment.send("impressions", shown)
    site.deployment.send("clicks", events)
    site.deployment.drain()
    site.deployment.send("conversions", [{"unit": "buyer", "value": 19.9, "arms": ["a"]}])
    page.goto(site.address(name))
    expect(page.locator(".figure", has_text="Conversions")).to_have_text("Conversions1worth 19.90")
    expect(page.locator(".arms [data-label=Conversions]", has_text="worth")).to_have_text("1worth 19.90")
    expect(page.locator(".arms [data-label=Clicks]", has_text="301")).to_contain_text("discounted")
    expect(page.get_by_label("Pause a")).to_be_visible()
    assert page.locator(".card:has(.arms)").evaluate("card => card.scrollWidth - card.clientWidth") == 0
    assert_accessible(page)


def test_small_numbers_keep_their_digits(page, site):
    page.goto(site.url)
    calls = "f.signed(0.034), f.signed(1e-17), f.signed(1234.5), f.rate(0.0000175)"
    written = page.evaluate(f"import('./assets/format.js').then(f => [{calls}])")
    assert written == ["+0.034", "0", "+1,235", "0.00175%"]


def test_no_axis_label_is_cut(phone, site):
    phone.add_init_script("""
        const fill = CanvasRenderingContext2D.prototype.fillText;
        window.labels = {};
        CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
            const { actualBoundingBoxLeft: left, actualBoundingBoxRight: right } = this.measureText(text);
            labels[text] = x - left >= 0 && x + right <= this.canvas.width;
            fill.call(this, text, x, y);
        };
    """)
    name = site.create(reward="revenue")
    events = [{"impression_id": f"{name}{at}", "timestamp": times.now() - at * 5000} for at in range(400)]
    site.deployment.send("impressions", [one | {"experiment": name, "arm": "a"} for one in events])
    site.deployment.send("clicks", [one | {"value": 0.00175} for one in events[::10]])
    site.deployment.drain()
    phone.goto(site.address(name))
    expect(phone.get_by_role("img", name="Reward per impression").locator("canvas")).to_be_visible()
    labels = phone.evaluate("labels")
    assert any(text.startswith("0.0001") for text in labels)
    assert all(labels.values()), labels


def test_the_pipelines_charts_are_not_joined_across_a_silence(page, site):
    def answer_a_minute_later(route):
        answer = route.fetch().json()
        route.fulfill(json=answer | {"now": answer["now"] + next(minutes) * times.MINUTE})

    minutes = itertools.count()
    page.route("**/dashboard/pipeline?*", answer_a_minute_later)
    page.goto(f"{site.url}/#/pipeline")
    expect(page.locator("canvas")).to_have_count(2)
    expect(page.locator(".figure strong").first).to_have_text("–")  # noqa: RUF001
    page.unroute_all(behavior="ignoreErrors")


def test_viewers_see_the_same_colours_whenever_they_came(new_page, site):
    def colours(page):
        return page.locator(".key .arm").evaluate_all("arms => arms.map(arm => arm.innerHTML)")

    name = site.create(rates={"b": 0.1, "c": 0.1}, arms="auto")
    early, late = new_page(**DESKTOP), new_page(**DESKTOP)
    early.goto(site.address(name))
    expect(early.locator(".key .arm")).to_have_count(2)
    site.send_traffic(name, {"a": 0.1}, 100)
    late.goto(site.address(name))
    for page in (early, late):
        expect(page.locator(".key .arm")).to_have_count(3)
    assert colours(early) == colours(late)


def test_names_and_dead_letters_stay_text(page, site):
    site.create(MARKUP, {MARKUP: 0.1, "__proto__": 0.1}, segment_by=["device"])
    site.deployment.send("impressions", [MARKUP.encode()])
    page.goto(f"{site.url}/#/experiments?search=onerror")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.get_by_role("rowheader", name=f"device={MARKUP}")).to_be_visible()
    press(page, f"Pause {MARKUP}")
    expect(page.locator(".changes li").first).to_contain_text(f"Pause “{MARKUP}”")
    assert site.arm(MARKUP, MARKUP).paused
    assert page.locator("main img, .message img").count() == 0
    page.get_by_role("link", name="Pipeline", exact=True).click()
    expect(page.locator(".letters code")).to_have_text(MARKUP)
    assert page.locator("main img").count() == 0


def test_a_contextual_experiment_shows_its_features(page, site):
    page.goto(site.address(site.create(rates={"a": 0.1, "b": 0.2}, features={"device": "categorical"})))
    expect(page.get_by_role("row", name="device")).to_contain_text("±0%")


def test_results_download_as_csv_that_runs_no_formula(page, site):
    page.goto(site.address(site.create("=été/1", {"=1+1": 0.1, "b": 0.2})))
    for button, ending in (("Results CSV", "results"), ("Daily CSV", "days")):
        with page.expect_download() as download:
            press(page, button)
        assert download.value.suggested_filename == f"été-1-{ending}.csv"
        rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        assert {(row["experiment"], row["arm"]) for row in rows} == {("'=été/1", "'=1+1"), ("'=été/1", "b")}
        assert sum(int(row["clicks"]) for row in rows) == 30


def test_results_stay_on_screen_while_disconnected(page, site, banner):
    page.goto(site.address(banner))
    expect(page.locator(".connection")).to_have_text("Live")
    for is_offline, words in ((True, "Disconnected"), (False, "Live")):
        page.context.set_offline(is_offline)
        poll(page)
        expect(page.locator(".connection")).to_have_text(words)
        expect(page.locator(".verdict h2")).to_have_text("bold is the winner")


def test_only_shipped_assets_are_served_under_a_strict_policy(site):
    url = site.url
    assert "default-src 'none'" in httpx.get(url, timeout=30).headers["content-security-policy"]
    tag = httpx.get(f"{url}/assets/app.js", timeout=30).headers["etag"]
    assert httpx.get(f"{url}/assets/app.js", headers={"If-None-Match": tag}, timeout=30).status_code == 304
    assert httpx.get(f"{url}/assets/..%2Froutes.py", timeout=30).status_code == 404
    for library in ("uplot", "preact", "htm"):
        assert "Licen" in httpx.get(f"{url}/assets/vendor/{library}/LICENSE", timeout=30).text


def test_winner_and_health_are_metrics(site, banner):
    idle = site.create(arms=[{"name": "a", "paused": True}])
    with httpx.Client(base_url=site.url, timeout=30) as http:
        wait_until(lambda: metric(http, "experiment_winner", experiment=banner, arm="bold") == [1])
        wait_until(lambda: metric(http, "experiment_health", experiment=idle, health="no_live_arms") == [1])
        assert metric(http, "experiment_live_arms", experiment=banner) == [2]
