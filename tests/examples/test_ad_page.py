import sys

import httpx
from playwright.sync_api import expect, sync_playwright

from stream_bandit.experiments.files import read_experiments_file
from stream_bandit.local.ports import HOST, answers, free_port
from stream_bandit.local.process import Process
from stream_bandit.operations.apply import apply_experiments
from tests.dashboard.browsing import assert_accessible, find_browser
from tests.dashboard.conftest import QUIET
from tests.service.calls import metric, records
from tests.support.documents import ROOT
from tests.support.waiting import wait_until

PREFETCH = """href => document.head.append(Object.assign(document.createElement("script"), {
  type: "speculationrules", textContent: JSON.stringify({prefetch: [{urls: [href]}]})}))"""


def test_a_browser_reports_the_ads_that_it_shows_and_clicks(deployment):
    chromium, port = find_browser("chromium", "chromium-browser", "google-chrome"), free_port()
    site, file = f"http://{HOST}:{port}", deployment.directory / "ads.yaml"
    file.write_text((ROOT / "examples/ad_page.yaml").read_text().replace("http://localhost:8080", site))
    deployment.configure(link_keys="0123456789abcdef")
    deployment.init()
    apply_experiments(deployment.store, read_experiments_file(file), 0)
    service = deployment.serve()
    deployment.configure(link_base_url=service)
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--app-dir",
        str(ROOT),
        "examples.ad_page:app",
        "--port",
        str(port),
    ]
    with (
        Process("page", command, deployment.directory / "page.log", deployment.env) as server,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        server.wait_ready(lambda: answers(site))
        page.goto(site)
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1, 1]
        assert_accessible(page)
        wait_until(lambda: len(records(deployment, "impressions")) == 2)
        shown = {one["position"]: one for one in records(deployment, "impressions")}

        # A browser that has fetched the link ahead must still report the click.
        ad = page.get_by_role("link").nth(1)
        page.evaluate(PREFETCH, ad.get_attribute("href"))
        with httpx.Client(base_url=service) as http:
            wait_until(lambda: metric(http, "link_requests_total", kind="click", outcome="skipped") == [1])
        ad.click()
        expect(page.get_by_role("heading")).to_have_text(f"Shop for {shown[1]['arm']}")
    [click] = wait_until(lambda: records(deployment, "clicks"))
    assert click["impression_id"] == shown[1]["impression_id"]
