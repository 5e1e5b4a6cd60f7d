"""Runs the examples in the pages about deciding, and holds their tables to the code."""

import json
import re
import subprocess

import httpx
import pytest

from stream_bandit.experiments.definition import Arm, Experiment
from stream_bandit.experiments.files import read_experiments_file
from stream_bandit.operations.apply import apply_experiments
from stream_bandit.service import metrics
from stream_bandit.settings import Settings, load_settings
from tests.service.calls import records
from tests.support.documents import DOCS, code_blocks
from tests.support.waiting import wait_until


def blocks(page, languages):
    return [block for block in code_blocks(f"docs/{page}") if block[0] in languages.split("|")]


def test_the_examples_run(deployment, monkeypatch):
    deployment.init()
    url = deployment.serve()
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    answers = []
    for page in ("experiments.md", "http.md", "python.md", "integrating.md"):
        for language, code in blocks(page, "yaml|sh|python"):
            if language == "yaml":
                (file := deployment.directory / "experiments.yaml").write_text(code)
                experiments = read_experiments_file(file)
                apply_experiments(deployment.store, experiments, 0)
                ask = {"experiment": experiments[0].name, "arms": ["blue"]}
                wait_until(lambda ask=ask: httpx.post(f"{url}/v1/decide", json=ask).is_success, 10)
            elif language == "python":
                exec(code, {})
            else:
                script = code.replace("localhost:8000", f"--fail --silent --show-error {url}")
                answers.append(subprocess.check_output(["bash", "-eo", "pipefail", "-c", script]))
    assert len(records(deployment, "impressions")) == 5
    assert len(records(deployment, "clicks")) == 4

    decision, problem = (json.loads(code) for _, code in blocks("http.md", "json"))
    [shown], [real] = decision["decisions"], json.loads(answers[0])["decisions"]
    assert (shown.keys(), len(shown["eligible_digest"])) == (real.keys(), len(real["eligible_digest"]))
    real_problem = httpx.post(f"{url}/v1/decide", json={"experiment": "sidebar", "count": 0}).json()
    assert problem == real_problem | {"title": problem["title"]}


def test_the_example_settings_load(tmp_path):
    [(_, code)] = blocks("settings.md", "yaml")
    (tmp_path / "config.yaml").write_text(code)
    assert load_settings(tmp_path / "config.yaml").topic[1:3] == ("ads.clicks", "ad-decisions")


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings.md", list(Settings.model_fields)),
        ("experiments.md", [*Experiment.model_fields, *Arm.model_fields]),
        ("http.md", [family.name.removeprefix("stream_bandit_") for family in metrics.REGISTRY.collect()]),
    ],
)
def test_every_name_has_a_row(page, names):
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", (DOCS / page).read_text(), re.MULTILINE))
    assert [name for name in names if f"`{name}" not in first_cells] == []
