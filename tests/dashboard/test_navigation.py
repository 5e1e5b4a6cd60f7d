"""Finding things, and staying in place, in a browser."""

import pytest
from playwright.sync_api import expect

from stream_bandit.experiments.changes import without_arm
from tests.dashboard.browsing import poll, press


@pytest.fixture(scope="module")
def listing(site):
    names = ["list Zoo", "list école", *(f"list ad-{number}" for number in range(1, 27))]
    broken = {"name": "list zz", "arms": [{"name": "a", "paused": True}]}
    site.deployment.apply([*({"name": name, "arms": ["a"]} for name in names), broken])
    return f"{site.url}/#/experiments?search=list"


def names_in_rows(page):
    return page.locator(".arms tbody bdi").all_text_contents()


def test_pages_are_in_order_and_back_returns_to_the_same_place(phone, listing):
    page, cards = phone, phone.locator(".summary h2")
    page.goto(listing)
    expect(cards).to_have_text([f"list ad-{number}" for number in range(1, 25)])
    expect(page.get_by_role("alert").filter(has_text="attention")).to_contain_text("list zz")
    cards.nth(15).scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    cards.nth(15).click()
    expect(page.locator("h1")).to_have_text("list ad-16")
    page.go_back()
    expect(cards).to_have_count(24)
    assert page.evaluate("scrollY") == place > 1000
    press(page, "Next")
    expect(cards).to_have_text(["list ad-25", "list ad-26", "list école", "list Zoo", "list zz"])
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(cards).to_have_count(24)
    expect(page.get_by_role("button", name="Next")).to_be_in_viewport()


def test_search_forgives_and_says_when_nothing_matches(page, listing):
    page.goto(listing)
    search = page.get_by_label("Find an experiment")
    search.fill("")
    search.press_sequentially(" ECOLE  list ")
    expect(page.locator(".summary h2")).to_have_text(["list école"])
    search.fill("nothing")
    expect(page.get_by_text("No experiment matches “nothing”")).to_be_visible()
    page.get_by_role("link", name="show only").click()
    expect(page.locator(".summary", has_text="list zz")).to_contain_text("No live arms")
    expect(page.locator(".summary", has_text="list ad-1")).to_have_count(0)


def test_an_address_that_makes_no_sense_is_no_outage(page, site, listing):
    for query in ("page=x", "page=-1", f"page={'9' * 5000}"):
        page.goto(f"{listing}&{query}")
        expect(page.locator(".pager")).to_contain_text(f"Page {2 if '9' in query else 1} of 2")
    page.goto(site.address(site.create(rates={"a": 0.1, "b": 0.1}), span="week"))
    expect(page.get_by_role("button", name="All", exact=True)).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".connection")).to_have_text("Live")
    page.goto(f"{site.url}/#/experiment")
    expect(page.locator("h1")).to_have_text("No such experiment")


def test_a_second_tap_cannot_reach_another_arm(phone, site):
    page, name = phone, site.create(rates={"a": 0.3, "b": 0.1, "c": 0.1}, each=1000)
    page.goto(site.address(name))
    button = page.get_by_label("Pause a")
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    button.tap()
    expect(page.get_by_label("Resume a")).to_have_attribute("aria-disabled", "false")
    # The winner's card above has changed its height.
    assert page.get_by_label("Resume a").bounding_box() == pytest.approx(box, abs=1)
    page.get_by_label("Pause b").dblclick(delay=300)
    expect(page.get_by_label("Resume b")).to_have_attribute("aria-disabled", "false")
    assert site.stored(name).definition.live_arms(0) == ["c"]


def test_rows_and_focus_stay_put_under_traffic(page, site):
    name = site.create(rates={"a": 0.3, "b": 0.1, "c": 0.05})
    page.goto(site.address(name))
    page.get_by_label("Pause a").press("Enter")
    expect(page.get_by_label("Resume a")).to_be_focused()
    site.send_traffic(name, {"b": 0.1, "c": 0.9}, 500)
    expect(page.locator(".arms [data-label=Impressions]").last).to_have_text("600")
    assert names_in_rows(page) == ["a", "b", "c"]
    expect(page.get_by_label("Resume a")).to_be_focused()
    press(page, "Best first")
    expect(page.locator(".arms tbody bdi")).to_have_text(["c", "b", "a"])


def test_paused_arms_are_found_among_many(phone, site):
    arms = [{"name": f"été-{number}", "paused": number in (70, 170)} for number in range(200)]
    phone.goto(site.address(site.create(arms=arms)))
    phone.get_by_label("Show", exact=True).select_option(label="Paused (2)")
    press(phone, "Resume été-70")
    expect(phone.get_by_label("Pause été-70")).to_be_visible()
    assert names_in_rows(phone) == ["été-70", "été-170"]
    phone.get_by_label("Show", exact=True).select_option("")
    press(phone, "Show more")
    expect(phone.locator(".arms tbody tr")).to_have_count(200)
    phone.get_by_label("Find an arm").fill("ETE-199 ")
    expect(phone.locator(".arms tbody bdi")).to_have_text(["été-199"])
    phone.get_by_label("Find an arm").fill("winter")
    expect(phone.get_by_text("No arm matches")).to_be_visible()


def test_a_failure_is_on_screen_until_recovery(phone, site):
    phone.goto(site.address(site.create(rates={"iPad": 0.1, "b": 0.1})))
    expect(phone.get_by_label("Pause iPad")).to_be_visible()
    phone.context.set_offline(True)
    press(phone, "Pause iPad")
    message = phone.locator(".message p")
    expect(message).to_contain_text("“iPad” may not have been paused", use_inner_text=True)
    expect(message).to_be_in_viewport()
    expect(phone.locator(".connection")).to_have_text("Disconnected")
    phone.context.set_offline(False)
    poll(phone)
    expect(message).to_have_count(0, timeout=5000)


def test_resume_on_a_stale_row_brings_back_no_deleted_arm(page, site):
    name = site.create(arms=["a", {"name": "..", "paused": True}])
    page.goto(site.address(name))
    expect(page.get_by_label("Resume ..")).to_be_visible()
    page.route("**/dashboard/experiment?*", lambda route: route.abort())
    site.deployment.editor.update(name, lambda current: without_arm(current, ".."))
    press(page, "Resume ..")
    expect(page.locator(".message")).to_contain_text("no longer in this experiment")
    assert list(site.stored(name).definition.arms_by_name) == ["a"]
