"""What the browser tests say again and again."""

import os
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

_AXE = Axe()


def find_browser(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"this test needs {names[0]} on PATH")
    return found


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def submit(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def poll(page):
    """Has the page ask now, rather than within two seconds."""
    page.evaluate("dispatchEvent(new Event('visibilitychange'))")


def assert_accessible(page):
    """By all of axe's rules, and with nothing wider than the screen."""
    results = _AXE.run(page)
    assert results.violations_count == 0, results.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
