"""`simulate`, and the files that it reads."""

import json
import shlex
import subprocess

import numpy as np
import pytest
from typer.testing import CliRunner

from stream_bandit.cli.main import app
from stream_bandit.errors import InvalidInput
from stream_bandit.local.process import STREAM_BANDIT
from stream_bandit.simulation.files import read_world
from stream_bandit.simulation.learners import POLICIES
from stream_bandit.simulation.rates_file import read_rates
from stream_bandit.simulation.scenarios import SCENARIOS
from tests.support.documents import DOCS, code_blocks

EXAMPLE = dict(code_blocks("docs/simulating.md", "Your own scenario"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "launch.yaml").write_text(EXAMPLE["yaml"])
    (tmp_path / "rates.csv").write_text(EXAMPLE["csv"])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *arguments], catch_exceptions=False).stdout


def test_the_documented_scenario_gives_the_same_json_in_one_process_or_two(folder):
    arguments = shlex.split(EXAMPLE["sh"])[1:]
    done = subprocess.run([*STREAM_BANDIT, *arguments, "--processes=2"], capture_output=True, check=True)
    policies = json.loads(done.stdout)["policies"]
    assert list(policies) == list(POLICIES)
    assert (
        0
        < policies["default"]["standard_error"]
        < policies["default"]["regret"]
        < policies["uniform"]["regret"]
    )
    assert policies["default"]["regret"] < policies["default"]["p95"] <= policies["default"]["worst"]
    assert (folder / "regret.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(simulate("launch.yaml", "--runs=20", "--json", "--processes=1"))["policies"] == policies


def test_one_run_of_a_built_in_scenario():
    arguments = "steady", "--runs=1", "--policy=uniform"
    result = json.loads(simulate(*arguments, "--json"))["policies"]["uniform"]
    assert result["standard_error"] is None and result["p95"] == result["worst"] == result["regret"]
    assert f"{result['regret']:.2%}" in simulate(*arguments)


def test_a_contextual_scenario_has_policies_of_its_own():
    arguments = "context-linear", "--runs=1", "--json", "--policy=default", "--policy=no-context"
    policies = json.loads(simulate(*arguments))["policies"]
    assert 0 < policies["default"]["regret"] < policies["no-context"]["regret"]


def test_the_help_and_the_docs_name_every_scenario():
    shown, page = simulate("--help"), (DOCS / "simulating.md").read_text()
    assert [name for name in SCENARIOS if name not in shown or f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stedy"], "neither a file nor one of steady"),
        (["rates.csv"], "expected a YAML scenario"),
        (["steady", "--policy=no-context"], "--policy: 'no-context'"),
        (["steady", "--policy=best"], "--policy: 'best'"),
        (["steady", "--plot=chart.doc"], "--plot: the file's name"),
        (["steady", "--plot=nowhere/chart.png"], "--plot: there is no directory"),
    ],
)
def test_wrong_usage_is_refused_before_any_work(folder, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        simulate(*arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rates: gone.csv", "gone.csv: No such file"),
        ("step: 10m", "rates: Field required"),
        ("rates: rates.csv\nstep: 10", "step: expected a duration"),
        ("rates: rates.csv\nstep: 9999d", "step: the steps must add up"),
        ("rates: rates.csv\nimpressions_per_step: 0", "impressions_per_step"),
        ("rates: rates.csv\nclick_delay: {mean: 30s}", "click_delay.mean"),
    ],
)
def test_a_wrong_scenario_names_the_field(folder, text, message):
    (folder / "wrong.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        read_world(folder / "wrong.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n0.02,\n0.5,1e-3\n",
        '\ufeff"a", b\r\n\r\n2%, \r\n .5 ,"0.001"',
        ",\na,b\r0.02,\r50%,0.1%\r\r",
        "a;b\n0,02;\n0,5;0,1%\n",
        "a\tb\n0.02\t\n0.5\t0.001\n",
        "a,b,\n0.02,,\n0.5,0.001,\n,,\n,,\n",
    ],
)
def test_rates_as_people_and_spreadsheets_write_them(tmp_path, text):
    (tmp_path / "rates.csv").write_bytes(text.encode())
    arms, rates = read_rates(tmp_path / "rates.csv")
    assert arms == ["a", "b"]
    np.testing.assert_equal(rates, [[0.02, np.nan], [0.5, 0.001]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a,b\n", "then a line of rates"),
        (b"a,b\n0.1,2\n", "line 2: '2' for 'b' is not a rate"),
        (b"a,b\n0.1,nan\n", "line 2: 'nan' for 'b'"),
        (b"a,b\n0.1\n", "line 2: has 1 fields"),
        (b"a,b\n0,1,0,2\n", "line 2: has 4 fields"),
        (b"a,a\n0.1,0.2\n", "line 1: 'a' is named 2 times"),
        (b",a\n0,0.2\n", "line 1: column 1 needs a name"),
        (b"0.1,0.2\n0.1,0.2\n", "line 1: these are rates"),
        ("a,b\n0.1,0.2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_doubtful_rates_are_refused_with_their_line(tmp_path, text, message):
    (tmp_path / "rates.csv").write_bytes(text)
    with pytest.raises(InvalidInput, match=message):
        read_rates(tmp_path / "rates.csv")
