import re

from fastapi.testclient import TestClient

from examples import ad_server
from stream_bandit.experiments.files import read_experiments_file
from stream_bandit.operations.apply import apply_experiments
from tests.examples.vectors import DOCS
from tests.service.calls import records


def test_the_ad_server_reports_what_it_shows_and_what_is_clicked(deployment, monkeypatch):
    deployment.init()
    apply_experiments(deployment.store, read_experiments_file(DOCS.parent / "examples/experiments.yaml"), 0)
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    with TestClient(ad_server.app) as browser:
        link, impression_id = re.search(r'href="(/click/(\w+))"', browser.get("/?visitor=1").text).groups()
        assert browser.get(link).text == "Welcome."
    assert [one["impression_id"] for one in records(deployment, "impressions")] == [impression_id]
    assert records(deployment, "clicks") == [{"impression_id": impression_id}]
