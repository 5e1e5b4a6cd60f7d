"""The key screen, and a new installation's first page."""

from playwright.sync_api import expect

from stream_bandit.store.history import read_history
from tests.dashboard.browsing import assert_accessible, press, submit

DECIDING, MANAGING, READING = (f"{kind}-key-of-the-test" for kind in ("deciding", "managing", "reading"))


def test_each_kind_of_key_gets_its_own_answer(phone, deployment):
    def enter(key, answer):
        page.get_by_label("Managing key").fill(key)
        press(page, "Open")
        expect(page.get_by_text(answer)).to_be_visible()

    page = phone
    deployment.configure(decide_keys=[DECIDING], manage_keys={"campaigns": MANAGING}, read_keys=[READING])
    deployment.init(partitions=1)
    page.goto(deployment.serve())
    enter("wrong", "not accepted")
    enter("wrong again", "not accepted. (Try 2)")
    enter(DECIDING, "That is a deciding key")
    assert_accessible(page)
    # It goes on asking, so a service that comes to accept the key is noticed.
    page.wait_for_event("response", lambda response: response.status == 403)

    enter(MANAGING, "No experiments yet")
    assert_accessible(page)
    press(page, "Create the first experiment")
    page.get_by_label("Name").fill("banner")
    page.get_by_label("Arms").fill("a\nb")
    submit(page, "Create")
    expect(page.locator(".calls pre").first).to_contain_text("Bearer $DECIDE_KEY")
    assert [(one.by, one.via) for one in read_history(deployment.store, "banner")] == [
        ("campaigns", "dashboard")
    ]

    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Enter your key")
    assert page.evaluate("sessionStorage.length") == 0
    enter(READING, "· read-only")
    expect(page.locator(".changes")).to_contain_text("campaigns")
    assert page.locator("main button").all_text_contents() == ["Results CSV", "Daily CSV", "Best first"]
