import json
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from stream_bandit.cli.main import app
from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles import blocks
from stream_bandit.logfiles.evaluation import evaluate
from stream_bandit.logfiles.log import Log


def logged(rows, rates, propensities, seed=0):
    rng = np.random.default_rng(seed)
    arms = rng.choice(len(rates), rows, p=propensities)
    clicks = rng.random(rows) < np.array(rates)[arms]
    times = 1_700_000_000 + np.arange(rows)
    return pl.DataFrame(
        {"time": times, "arm": arms, "click": clicks, "propensity": np.array(propensities)[arms]}
    )


@pytest.fixture
def saved(tmp_path):
    def save(frame, **options):
        frame.write_csv(tmp_path / "log.csv")
        return Log(tmp_path / "log.csv", **options)

    return save


def test_estimates_equal_their_row_by_row_definitions(saved):
    frame = logged(200, [0.5, 0.2], [0.8, 0.2])
    result = evaluate(saved(frame), "uniform")
    arms, clicks, weights = (
        frame["arm"].to_numpy(),
        frame["click"].to_numpy(),
        0.5 / frame["propensity"].to_numpy(),
    )
    robust = []
    for row in range(len(frame)):
        mean = clicks[:row].sum() / max(row, 1)
        rates, strength = np.full(2, mean), 5 / (mean or 1)
        shown, clicked = np.bincount(arms[:row], minlength=2), np.bincount(arms[:row], clicks[:row], 2)
        for _level in ("arm", "segment"):
            rates = (clicked + strength * rates) / (shown + strength)
        robust.append(rates.mean() + weights[row] * (clicks[row] - rates[arms[row]]))
    assert result.ips.value == pytest.approx((weights * clicks).mean())
    assert result.snips.value == pytest.approx(weights @ clicks / weights.sum())
    assert result.doubly_robust.value == pytest.approx(np.mean(robust))
    assert result.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))


def test_intervals_cover_the_truth_under_uneven_weights(saved):
    covered = np.zeros(3)
    for seed in range(60):
        result = evaluate(
            saved(logged(3000, [0.02, 0.06], [0.98, 0.02], seed).with_columns(time=1_700_000_000)), "uniform"
        )
        covered += [
            low <= 0.04 <= high
            for low, high in (result.ips.interval, result.snips.interval, result.doubly_robust.interval)
        ]
    assert covered.min() >= 54


def test_a_learning_policy_finds_the_best_arm_whatever_the_order_of_rows(saved, monkeypatch):
    frame = logged(8000, [0.05, 0.05, 0.3], [1 / 3] * 3).with_columns(pl.col("time") // 200 * 200)
    result = evaluate(saved(frame), "thompson")
    assert result.snips.value == pytest.approx(0.29, abs=0.03)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 50_000)
    assert evaluate(saved(frame.reverse()), "thompson").snips.value == pytest.approx(result.snips.value)


def test_a_learning_policy_does_not_see_the_future(saved):
    # Each period's clicks all go to the arm that has had fewer, so only a look ahead could beat chance.
    rows = [
        (1_700_000_000 + period, arm, arm == period % 2, 0.5) for period in range(20) for arm in [0, 1] * 50
    ]
    frame = pl.DataFrame(rows, ["time", "arm", "click", "propensity"], orient="row")
    assert evaluate(saved(frame), "textbook").snips.value < 0.35


def test_context_columns_segment_the_policy(saved):
    phone, desk = logged(3000, [0.4, 0.05], [0.5, 0.5]), logged(3000, [0.05, 0.4], [0.5, 0.5], seed=1)
    frame = pl.concat([phone.with_columns(device=pl.lit("phone")), desk.with_columns(device=pl.lit("desk"))])
    frame = frame.with_columns(pl.col("time") // 100 * 100)
    assert evaluate(saved(frame), "thompson").snips.value < 0.27
    assert evaluate(saved(frame, context=("device",)), "thompson").snips.value > 0.36


def test_warnings(saved):
    assert evaluate(saved(logged(2000, [0.1, 0.1], [0.5, 0.5])), "arm:1").warnings == []
    assert (
        "few weights dominate"
        in evaluate(saved(logged(2000, [0.1, 0.1], [0.995, 0.005])), "arm:1").warnings[0]
    )
    wrong = logged(2000, [0.1, 0.1], [0.5, 0.5]).with_columns(propensity=0.25)
    assert "average 2.00" in evaluate(saved(wrong), "uniform").warnings[0]


def test_experiments_in_one_log_are_not_mixed(saved, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    parts = [
        logged(rows, [0.5], [1.0]).with_columns(experiment=pl.lit(name))
        for name, rows in (("a", 90), ("b", 60))
    ]
    log = saved(pl.concat(parts))
    assert [evaluate(log, "uniform", name).impressions for name in "ab"] == [90, 60]
    with pytest.raises(InvalidInput, match="holds 2 experiments"):
        evaluate(log, "uniform")


@pytest.mark.parametrize("policy", ["best", "arm:9"])
def test_an_unknown_policy_is_refused(saved, policy):
    with pytest.raises(InvalidInput, match="--policy"):
        evaluate(saved(logged(10, [0.5], [1.0])), policy)


def test_open_bandit(open_bandit):
    result = json.loads(
        CliRunner().invoke(app, ["evaluate", str(open_bandit), "--policy", "uniform", "--json"]).stdout
    )
    assert (result["ips"]["value"], result["snips"]["value"]) == pytest.approx(
        (0.00300863, 0.00318942), abs=1e-8
    )


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    page = Path("docs/your-logs.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.S)[1])
    command, output = re.search(r"\$ stream-bandit (evaluate .*?)\n(.*?)```", page, re.S).groups()
    assert CliRunner().invoke(app, shlex.split(command)).stdout.split() == output.split()


def with_lists(rows, seed=0):
    """Each row offers 2 of 6 arms. The best that any policy can earn is about 12%, though arm 5 has 20%."""
    rng, rates = np.random.default_rng(seed), np.array([0.02, 0.03, 0.05, 0.08, 0.12, 0.2])
    lists = rng.random((rows, 6)).argsort()[:, :2]
    frame = {
        "time": 1_700_000_000 + np.arange(rows) // 1000 * 1000,
        "arm": lists[:, 0],
        "click": rng.random(rows) < rates[lists[:, 0]],
        "propensity": 0.5,
        "offered": [f"{first}|{second}" for first, second in lists],
    }
    return pl.DataFrame(frame), rates[lists]


@pytest.mark.parametrize("policy", ["thompson", "uniform", "arm:5"])
def test_varied_lists_give_a_figure_only_with_their_column(saved, monkeypatch, policy):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100_000)
    frame, rates = with_lists(20_000)
    with pytest.raises(InvalidInput, match=r"no estimate.*--eligible-column"):
        evaluate(saved(frame), policy)
    best, even = rates.max(axis=1), rates.mean(axis=1)
    truth = {"thompson": best, "uniform": even, "arm:5": np.where(best == 0.2, best, even)}[policy].mean()
    result = evaluate(saved(frame, columns={"eligible": "offered"}), policy)
    assert [one.value for one in (result.ips, result.snips, result.doubly_robust)] == pytest.approx(
        [truth] * 3, abs=0.008
    )
    assert len(result.warnings) == (policy == "arm:5")
    stated = saved(frame.drop("propensity"), columns={"eligible": "offered"}, split="even")
    assert evaluate(stated, policy).snips.value == pytest.approx(result.snips.value)


def test_an_arm_that_came_late_withholds_only_the_figures_that_need_it(saved):
    frame = pl.concat([logged(1000, [0.1, 0.1], [0.5, 0.5]), logged(1000, [0.1] * 3, [1 / 3] * 3)])
    assert evaluate(saved(frame), "arm:0").snips.value == pytest.approx(0.1, abs=0.03)
    with pytest.raises(InvalidInput, match="no estimate"):
        evaluate(saved(frame), "arm:2")


def test_rare_arms_are_not_taken_for_ineligible_ones(saved):
    for seed in range(30):
        frame = logged(1000, [0.1, 0.1], [0.994, 0.006], seed).with_columns(time=1_700_000_000)
        assert evaluate(saved(frame), "uniform").impressions == 1000


def test_a_stated_split(saved):
    log = saved(pl.DataFrame({"arm": [1.0, 2.0] * 4, "click": [0, 1, 1, 1, 0, 1, 0, 0]}))
    for split in ("even", "0.5"):
        arguments = ["evaluate", str(log.path), "--propensity", split, "--policy", "arm:2", "--json"]
        assert json.loads(CliRunner().invoke(app, arguments).stdout)["ips"]["value"] == 0.75
    with pytest.raises(InvalidInput, match="--propensity even"):
        evaluate(log, "uniform")
    uneven = logged(1000, [0.1, 0.1], [0.8, 0.2])
    with pytest.raises(InvalidInput, match="has its own"):
        evaluate(saved(uneven, split="even"), "uniform")
    with pytest.raises(InvalidInput, match=r"where that split gives it 50\.0%"):
        evaluate(saved(uneven.drop("propensity"), split="even"), "uniform")


def test_totals_give_what_their_rows_would(saved):
    rows = logged(4000, [0.05, 0.2], [0.7, 0.3]).with_columns(pl.col("time") // 1000 * 1000)
    totals = rows.group_by("time", "arm", "propensity").agg(pl.sum("click"), impressions=pl.len())
    for policy in ("uniform", "thompson"):
        wanted, found = evaluate(saved(rows), policy), evaluate(saved(totals), policy)
        for name in ("ips", "snips", "doubly_robust"):
            assert getattr(found, name).interval == pytest.approx(getattr(wanted, name).interval)
    assert "learns only 3 times" in found.warnings[0]
    with pytest.raises(InvalidInput, match="all of one period"):
        evaluate(saved(totals.unique("arm").drop("time")), "thompson")
