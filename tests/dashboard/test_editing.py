"""A campaign's week, in a browser."""

import subprocess

from playwright.sync_api import expect

from stream_bandit.times import MINUTE, parse_time
from tests.dashboard.browsing import assert_accessible, press, submit
from tests.dashboard.site import PHONE


def fill(page, **texts):
    for label, text in texts.items():
        page.get_by_role("dialog").get_by_label(label.replace("_", " ")).first.fill(text)


def expect_error(page, label, words):
    field = page.get_by_role("dialog").get_by_label(label, exact=True)
    expect(field).to_have_attribute("aria-invalid", "true")
    expect(page.locator(f"#{field.get_attribute('aria-describedby')}")).to_contain_text(words)


def test_a_new_experiment_shows_calls_that_work(page, site):
    taken, name = site.create(), "it's $new"
    page.goto(site.url)
    press(page, "New experiment")
    press(page, "Create")
    expect_error(page, "Name", "Give it a name")
    fill(page, Name=taken, Arms="blue\n green \n")
    expect_error(page, "Name", "has this name already")
    assert_accessible(page)
    fill(page, Name=name, Conversions_count_for="7")
    expect_error(page, "Conversions count for", "with a unit")
    fill(page, Conversions_count_for="2d")
    submit(page, "Create")
    expect(page.locator("h1")).to_have_text(name)
    assert list(site.stored(name).definition.arms_by_name) == ["blue", "green"]
    assert_accessible(page)
    for call in page.locator(".calls pre").all_text_contents():
        subprocess.run(
            ["bash", "-c", f"{call} --fail --retry 3 --retry-all-errors"], check=True, capture_output=True
        )
    expect(page.locator(".figure", has_text="Clicks").first).to_contain_text("100.00% of impressions")


def test_an_ad_is_added_with_errors_at_their_fields_then_edited_and_removed(new_page, site):
    page = new_page(**PHONE, timezone_id="America/New_York")
    name = site.create(arms=[{"name": "a", "min_share": 0.5}])
    page.goto(site.address(name))
    press(page, "Add an ad")
    fill(page, Name="b", Bid="1,5")
    expect_error(page, "Bid", "Expected a number")
    fill(page, Bid="0.4", Payload="{oops")
    expect_error(page, "Payload", "malformed")
    fill(page, Payload='{"id": 12345678901234567891}', Link="shop.example")
    expect_error(page, "Link", "https://")
    assert_accessible(page)
    fill(page, Link="https://shop.example/b", Start="2030-06-01T09:00", End="2030-05-01T09:00")
    expect_error(page, "End", "after start")
    fill(page, End="", Least_share="60")
    expect_error(page, "Least share (%)", "more than 1")
    fill(page, Least_share="7")
    expect(page.locator(".preview")).to_contain_text("least share: 7%")
    assert list(site.stored(name).definition.arms_by_name) == ["a"]
    submit(page, "Add")
    expect(page.locator(".arms tbody tr").first).to_contain_text("Starts later")
    added = site.arm(name, "b")
    assert (added.payload, added.url) == ({"id": 12345678901234567891}, "https://shop.example/b")
    assert (added.value, added.min_share, added.start) == (0.4, 0.07, parse_time("2030-06-01T13:00:00Z"))

    press(page, "Edit b")
    expect(page.get_by_label("Start", exact=True)).to_have_value("2030-06-01T09:00")
    fill(page, Start="")
    submit(page, "Save")
    expect(page.get_by_label("Edit b")).to_be_focused()
    assert site.arm(name, "b").model_dump() == added.model_dump() | {"start": None}
    press(page, "Edit b")
    press(page, "Remove…")
    expect(page.locator(".preview")).to_contain_text("Remove “b”")
    submit(page, "Remove")
    assert list(site.stored(name).definition.arms_by_name) == ["a"]


def test_a_colleagues_edit_is_never_overwritten(page, site):
    page.goto(site.address(name := site.create()))
    press(page, "Edit a")
    fill(page, Bid="2")
    expect(page.locator(".preview")).to_contain_text('With no bid, "b" will get almost no traffic')
    site.change(name, "a", value=3, payload="theirs")
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("(test) after you opened it")
    assert site.arm(name, "a").value == 3
    press(page, "Compare with the latest version")
    expect(page.locator(".preview")).to_contain_text("Bid of “a”: 3 → 2")
    site.change(name, "a", url="https://shop.example")
    submit(page, "Save")
    arm = site.arm(name, "a")
    assert (arm.value, arm.payload, arm.url) == (2, "theirs", "https://shop.example")


def test_a_holdout_is_set_marked_on_the_charts_and_undone(page, site):
    name = site.create()
    site.send_traffic(name, {"a": 0.1, "b": 0.2}, 200, ago=20 * MINUTE, span=20 * MINUTE - 5000)
    page.goto(site.address(name))
    press(page, "Holdout")
    fill(page, Arm="aa")
    expect_error(page, "Arm", "not one of the arms")
    fill(page, Arm="a", Share="10")
    submit(page, "Save")
    assert site.stored(name).definition.holdout.model_dump() == {"arm": "a", "share": 0.1}
    expect(page.locator(".changes li").first).to_contain_text("dashboardHoldout: none → 10% to “a”")
    plot = page.get_by_role("img", name="Share of traffic over time, with 1 change marked").locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 50})
    expect(page.locator(".tip")).to_contain_text("Holdout: none")
    press(page, "Undo")
    submit(page, "Undo")
    assert site.stored(name).definition.holdout is None
    page.get_by_role("button", name="Go back to this").first.click()
    submit(page, "Go back")
    assert site.stored(name).definition.holdout.arm == "a"


def test_the_winner_is_shipped_and_stays_the_winner_once_archived(phone, site):
    page, name = phone, site.create(rates={"plain": 0.05, "bold": 0.3}, each=1000, arms="auto")
    page.goto(site.address(name))
    press(page, "Ship the winner")
    expect(page.locator(".preview")).to_contain_text("no longer be served")
    submit(page, "Ship")
    assert site.stored(name).definition.usable_arms(["plain", "bold", "new"], 0) == ["bold"]
    expect(page.locator(".verdict h2")).to_have_text("bold is the winner")
    press(page, "Archive")
    submit(page, "Archive")
    expect(page.locator("h1")).to_contain_text("Archived")
    expect(page.locator(".verdict h2")).to_have_text("bold is the winner")
    assert page.get_by_role("button", name="Add an ad").count() == 0
    press(page, "Restore")
    submit(page, "Restore")
    assert not site.stored(name).archived


def test_being_frozen_or_without_a_live_arm_is_shown(page, site):
    page.goto(site.address(name := site.create(arms=["a"], frozen=True)))
    page.once("dialog", lambda question: question.accept())
    press(page, "Pause a")
    expect(page.get_by_role("alert").first).to_contain_text("No arm is live")
    expect(page.locator("h1")).to_contain_text("Frozen")
    assert_accessible(page)
    press(page, "Unfreeze")
    submit(page, "Unfreeze")
    assert not site.stored(name).definition.frozen
