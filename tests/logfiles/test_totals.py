import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_bandit import times
from stream_bandit.analysis.reading import read_report
from stream_bandit.counts import columns
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.logfiles import totals
from stream_bandit.logfiles.log import Log
from stream_bandit.operations import replay_totals
from stream_bandit.operations.apply import apply_experiments
from stream_bandit.operations.rebuild import rebuild
from stream_bandit.operations.replay import replay
from stream_bandit.operations.transfer import export_experiments, import_experiments
from stream_bandit.store.checkpoints import append_delta
from stream_bandit.store.counts import read_counts
from stream_bandit.store.experiments import read_experiment
from tests.analysis.commands import in_process
from tests.analysis.traffic import shown
from tests.logfiles.test_replay import Killed, count_and_publish, delete_keys
from tests.support.deployment import Deployment

HEADER = "Day,Ad,Impressions,Clicks\n"
FIRST = HEADER + "2025-05-01,a,5000,40\n2025-05-01,b,3000,45\n2025-05-02,a,700,1\n2025-05-02,b,50,0\n"
# It starts a day later, by when that day was complete.
LATER = HEADER + "2025-05-02,a,4000,30\n2025-05-02,b,2000,25\n2025-05-03,a,100,2\n"
OF_FIRST, OF_BOTH = {"a": (5700, 41), "b": (3050, 45)}, {"a": (9100, 72), "b": (5000, 70)}
BANNER = {"name": "banner", "arms": ["a", "b"]}


@pytest.fixture
def send(deployment, tmp_path):
    deployment.init(partitions=1)
    deployment.apply([BANNER])

    def send(content, to=deployment, experiment="banner", **options):
        (tmp_path / "totals.csv").write_text(content)
        return replay(to.settings, Log(tmp_path / "totals.csv", **options), experiment)

    return send


def counts_of(deployment, name="banner"):
    return next(read_counts(deployment.store, [read_experiment(deployment.store, name)]))


def counted(deployment, name="banner"):
    impressions, clicks = map(counts_of(deployment, name).total_by_arm, (columns.IMPRESSIONS, columns.CLICKS))
    return {arm: (impressions[arm], clicks[arm]) for arm in impressions}


def test_exports_that_repeat_grow_or_overlap_count_once(deployment, send):
    header, *rows = FIRST.splitlines()
    resaved = "\r\n".join([header, *reversed(rows)]).replace(",", ";")
    assert [send(content).impressions for content in (FIRST, FIRST, resaved)] == [8750, 0, 0]
    assert counted(deployment) == OF_FIRST
    assert send(LATER).impressions == 5350
    assert "2 rows are lower" in send(FIRST).notes[0]
    assert counted(deployment) == OF_BOTH
    late_click = send(LATER.replace("100,2", "100,3") + "2025-05-04,b,7000000000,1\n")
    assert (late_click.impressions, late_click.clicks) == (7_000_000_000, 2)
    days = in_process(deployment, "report", "banner", "--by", "day", "--csv").splitlines()
    assert days[3] == "banner,2025-05-02,a,4000,30,30.0,0.0,0,0.0"

    apply_experiments(deployment.store, [parse_experiment(BANNER)], 0, reset=["banner"])
    assert send(FIRST).impressions == 8750
    assert counted(deployment) == OF_FIRST


def test_totals_of_another_shape_are_refused_where_they_overlap(deployment, send):
    segmented = parse_experiment(BANNER | {"segment_by": ["device"]})
    apply_experiments(deployment.store, [segmented], 0, reset=["banner"])
    send(FIRST)
    for other in (
        HEADER + "2025-05-02 09:00,a,10,1\n2025-05-02 10:00,a,10,1\n",
        HEADER + "2025-04-21,a,10,1\n2025-04-28,a,10,1\n",
        "Ad,Impressions,Clicks\na,5700,41\n",
        "Day,Ad,Device,Impressions,Clicks\n2025-05-01,a,phone,900,9\n",
    ):
        with pytest.raises(InvalidInput, match=r"'a' would have totals .* which overlap"):
            send(other)
    with pytest.raises(InvalidInput, match=r"row 2.*in the future"):
        send(HEADER + "2098-01-01,a,10,1\n")
    assert counted(deployment) == OF_FIRST
    by_device = "Day,Ad,Device,Region,Impr.,Clicks\n" + "".join(
        f"2025-05-03,a,{cells},10,1\n" for cells in ("phone,north", "phone,south", "desktop,north")
    )
    assert send(by_device).impressions == 30
    segments = {one.segment: one.impressions for one in read_report(deployment.store, "banner").segments}
    assert segments == {"device=": 8750, "device=phone": 20, "device=desktop": 10}


def test_totals_without_dates_are_lifetime_totals(deployment, send):
    for content in ("a,900,9\nb,500,1\nTotal,1400,10\n", "a,1000,12\nb,500,1\n"):
        send("Ad,Impressions,Clicks\n" + content)
    assert counted(deployment) == {"a": (1000, 12), "b": (500, 1)}


def test_days_that_were_counted_from_events_are_left_out(deployment, send):
    live = shown("a", 600, 1, time=times.parse_time("2025-05-02T18:00"))
    append_delta(deployment.store, {read_experiment(deployment.store, "banner").generation: live})
    for is_repeat in (False, True):
        assert "1 rows are left out" in (outcome := send(FIRST)).notes[0]
        assert bool(outcome.sent_before) == is_repeat
        assert counted(deployment) == OF_FIRST | {"a": (5600, 41)}


@pytest.mark.parametrize("step", ["write_totals", "publish_record"])
def test_a_run_that_dies_midway_is_completed_by_the_next(deployment, send, monkeypatch, step):
    monkeypatch.setattr(totals, "_MOST_ROWS", 1)
    real, calls = getattr(replay_totals, step), []

    def die_at_third(*arguments):
        calls.append(step)
        if len(calls) == 3:
            raise Killed
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(replay_totals, step, die_at_third)
        send(FIRST)
    assert counted(deployment) != OF_FIRST
    send(FIRST)
    assert counted(deployment) == OF_FIRST
    # Kafka has every record too: a Redis that loses them with their counts gets them back.
    for keys in ("replays:*", "deltas*"):
        delete_keys(deployment, keys)
    assert "restored 8,750" in send(LATER).notes[0]
    assert counted(deployment) == OF_BOTH


def test_of_two_runs_at_once_only_one_counts(deployment, send, monkeypatch):
    real = replay_totals.write_totals

    def after_a_rival(*arguments):
        monkeypatch.setattr(replay_totals, "write_totals", real)
        send(FIRST)
        return real(*arguments)

    monkeypatch.setattr(replay_totals, "write_totals", after_a_rival)
    with pytest.raises(BanditError, match="another replay"):
        send(FIRST)
    assert counted(deployment) == OF_FIRST


def test_totals_go_through_rebuild_export_and_import_once(deployment, send, servers, tmp_path):
    send(HEADER + "2025-01-01,a,99,9\n")
    apply_experiments(deployment.store, [parse_experiment(BANNER)], 0, reset=["banner"])
    for content in (FIRST, LATER):
        send(content)
    count_and_publish(deployment)
    delete_keys(deployment)
    assert any("recovered 14,100 impressions" in note for note in rebuild(deployment.settings))
    export_experiments(deployment.settings, tmp_path / "export.json")
    with Deployment(*servers, tmp_path) as other:
        other.init(partitions=1)
        import_experiments(other.settings, tmp_path / "export.json")
        for one in (deployment, other):
            assert counted(one) == OF_BOTH
            assert send(LATER, one).impressions == 0


def test_totals_teach_rates_but_no_delays_and_need_a_stated_split_for_a_verdict(deployment, send):
    valued = {"name": "even", "arms": [{"name": "a", "value": 2}, {"name": "b", "value": 2}]}
    deployment.apply([valued, BANNER | {"name": "personal", "features": {"age": "numeric"}}])
    content = HEADER + "".join(
        f"2025-05-0{day},a,50000,500\n2025-05-0{day},b,50000,750\n" for day in range(1, 8)
    )
    send(content)
    send(content, experiment="even", split="even")
    with pytest.raises(InvalidInput, match="each impression's context"):
        send(content, experiment="personal")
    with deployment.store.client() as client:
        client.hset(deployment.store.key("watermarks"), 0, times.now())
    plain, even = (read_report(deployment.store, name) for name in ("banner", "even"))
    assert [arm.mean for arm in plain.arms] == pytest.approx([0.01, 0.015], rel=0.05)
    assert (plain.winner, plain.gain_over_even_split, plain.warnings) == (None, None, [])
    assert (even.winner, even.earned, even.gain_over_even_split.value) == ("b", 17_500, pytest.approx(0))
    assert not set(counts_of(deployment).columns) & set(columns.DELAYS)


def test_a_record_fits_in_a_kafka_message_however_long_the_names():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"arm": [rng.bytes(128).hex() for _ in range(9000)], "impressions": 5, "click": 1})
    levels = totals.levels_of(rows, parse_experiment(BANNER), times.now())
    blobs = [blob for _, blob in totals.encoded_parts(levels)]
    assert max(map(len, blobs)) < 700_000 < sum(map(len, blobs))
    assert pl.concat(map(totals.decode_levels, blobs)).equals(levels)


def test_the_stored_sample_of_a_record_still_counts(deployment, send):
    sample = json.loads((Path(__file__).parents[1] / "formats" / "totals-record-2.json").read_text())
    sample["generation"] = read_experiment(deployment.store, "banner").generation
    deployment.send("replays", [sample], key="sample")
    send(LATER)
    assert counted(deployment) == OF_BOTH
