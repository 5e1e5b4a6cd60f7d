"""`log` gives back what was counted, row by row."""

import json
import random

import polars as pl
import pytest

from stream_bandit import times
from stream_bandit.logfiles import entries
from stream_bandit.operations.joined_log import write_joined_log
from tests.faults.test_long_memory import SHOP, send_shopping, shopping
from tests.support import traffic
from tests.support.waiting import wait_until


def assert_sums(log, report):
    for arm in report["arms"]:
        own = log.filter(arm=arm["arm"])
        assert (own.height, own["click"].sum(), own["reward"].sum()) == (
            arm["impressions"],
            arm["clicks"],
            arm["reward"],
        )
        assert own["conversions"].sum() == (arm["conversions"] or 0)
        assert own["conversion_value"].sum() == (arm["conversion_value"] or 0)
        assert own.filter("discounted")["click"].sum() == arm["discounted_clicks"]


def test_its_sums_are_the_reports(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_ROWS_AT_ONCE", 1000)
    traffic.prepare(deployment, partitions=3)
    traffic.apply(deployment, [SHOP])
    deployment.start("consume")
    send_shopping(deployment, shopping(0))
    traffic.send(deployment, events := traffic.untidy_events(6000))
    deployment.drain()

    logs = {}
    for name in ("shop", "offers"):
        write_joined_log(deployment.settings, name, 0, None, out := tmp_path / f"{name}.parquet")
        assert_sums(logs.setdefault(name, pl.read_parquet(out)), deployment.report(name))
        assert logs[name]["time"].is_sorted()
    shown = {one["impression_id"]: one for one in events if one.get("experiment") == "offers"}.values()
    wanted = [
        (one["timestamp"], one["arm"], one["context"]["age"], one["context"]["device"]) for one in shown
    ]
    found = (
        logs["offers"].select(pl.col("time").dt.epoch("ms"), "arm", "context.age", "context.device").rows()
    )
    assert sorted(found, key=lambda row: row[:3]) == sorted(wanted, key=lambda row: row[:3])

    since = times.format_time(times.now() - 2 * times.DAY)[:10]
    deployment.cli("log", "shop", "--since", since, "--out", out)
    totals = json.loads(deployment.cli("report", "shop", "--since", since, "--json").stdout)["totals"]
    assert 0 < pl.read_parquet(out).height == sum(one["impressions"] for one in totals) < logs["shop"].height


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_evaluate_reads_it_with_no_flags(deployment, service, tmp_path, suffix):
    rates, rng = {"=best": 0.5, "b, c": 0.2, "d": 0.1}, random.Random(0)
    experiment = {
        "name": "e",
        "arms": [*rates],
        "policy": "uniform",
        "segment_by": ["impressions"],
        "log_eligible": True,
    }
    deployment.apply([experiment])
    wait_until(lambda: service.post("/v1/decide", json={"experiment": "e"}).is_success)
    shown = []
    for _ in range(60):
        request = {
            "experiment": "e",
            "arms": [*rng.sample([*rates], 2), "unlisted"],
            "placement": "top",
            "count": 50,
        }
        request |= {
            "context": {"impressions": "x\\, y", "email": "someone@example.com"},
            "values": dict.fromkeys(rates, 0.5),
        }
        shown += service.post("/v1/decide", json=request).json()["decisions"]
    # A policy learns between periods, so the log must span some.
    start = times.now() - 100 * len(shown)
    deployment.send("impressions", [one | {"timestamp": start + 100 * at} for at, one in enumerate(shown)])
    deployment.send(
        "clicks",
        [{"impression_id": one["impression_id"]} for one in shown if rng.random() < rates[one["arm"]]],
    )
    deployment.drain()

    said = deployment.cli("log", "e", "--since", "1h", "--out", out := tmp_path / f"log.{suffix}").stdout
    log = pl.read_csv(out) if suffix == "csv" else pl.read_parquet(out)
    assert "3,000 impressions" in said and [path.name for path in tmp_path.glob("*log*")] == [out.name]
    alike = log.select("placement", "propensity", "value", "position", "^context.*$").unique().rows()
    assert alike == [("top", pytest.approx(0.5), 0.5, 0, "x\\, y")]
    assert ("'=best" if suffix == "csv" else "=best") in log["arm"]
    result = json.loads(deployment.cli("evaluate", out, "--json").stdout)
    assert result["clicks"] == deployment.report("e")["clicks"]
    # The best of each pair would earn 0.4, and an even split 0.27.
    assert 0.3 < result["doubly_robust"]["value"] < 0.45


def test_an_empty_log_has_its_columns_and_slips_are_named(deployment, tmp_path):
    traffic.prepare(deployment, partitions=1)
    deployment.cli("log", "offers", "--out", out := tmp_path / "log.csv")
    assert out.read_text().startswith(
        "time,arm,position,placement,propensity,holdout,context.age,context.device,value,"
    )
    for arguments, cause in (
        (["offer", "--out", out], "no experiment"),
        (["offers", "--out", tmp_path / "log.xlsx"], "--out"),
        (["offers", "--out", out, "--since", "yesterday"], "--since"),
    ):
        assert cause in deployment.cli("log", *arguments, check=False).stderr
