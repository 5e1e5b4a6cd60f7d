from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.browsing import find_browser
from tests.dashboard.site import DESKTOP, PHONE, Site
from tests.support.deployment import Deployment

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    found = find_browser("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture(scope="session")
def site(servers, tmp_path_factory):
    """Tests share it, each with experiments of its own."""
    with Deployment(*servers, tmp_path_factory.mktemp("dashboard")) as deployment:
        yield Site(deployment)
        assert "Traceback" not in deployment.logs()


@pytest.fixture
def new_page(browser):
    """Fails the test on a script error, a breach of the page's policy, or a request to another origin."""
    faults, origins = [], set()

    def open_page(**options):
        page = contexts.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        return page

    with ExitStack() as contexts:
        yield open_page
    assert [fault for fault in faults if not str(fault).startswith("Failed to load resource")] == []
    assert len(origins) == 1


@pytest.fixture
def page(new_page):
    return new_page(**DESKTOP)


@pytest.fixture
def phone(new_page):
    return new_page(**PHONE)


@pytest.fixture(params=["desktop", "phone"])
def either(new_page, request):
    """The phone is dark too, so that both schemes' contrast is checked."""
    return new_page(**DESKTOP if request.param == "desktop" else PHONE | {"color_scheme": "dark"})
