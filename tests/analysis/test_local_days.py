import json

import pytest

from stream_bandit.analysis.local_days import parse_zone
from stream_bandit.analysis.totals import local_totals_of
from stream_bandit.counts.retirement import totals_by_arm
from stream_bandit.counts.table import Counts
from stream_bandit.errors import InvalidInput
from stream_bandit.store.checkpoints import append_delta
from stream_bandit.store.experiments import read_experiment
from stream_bandit.times import DAY, HOUR, parse_time
from tests.analysis.commands import in_process
from tests.analysis.traffic import added, shown


def days(stamps, zone, age, each=100, since=None, retired=None):
    """`each` impressions at each time, as they are kept `age` after the last."""
    times = [parse_time(stamp) for stamp in stamps]
    counts = added([shown("a", each, 1, time=time) for time in times], max(times, default=0) + age)
    totals = local_totals_of("e", counts, since, not since, retired or Counts(), parse_zone(zone))
    return [(one.day, one.impressions, one.exact) for one in totals]


@pytest.mark.parametrize(
    ("stamps", "day"),
    [
        (["2025-03-09T04:59", "2025-03-09T05:00", "2025-03-10T03:59", "2025-03-10T04:00"], "2025-03-09"),
        (["2025-11-02T03:59", "2025-11-02T04:00", "2025-11-03T04:59", "2025-11-03T05:00"], "2025-11-02"),
    ],
)
def test_days_of_23_and_25_hours(stamps, day):
    before, changing, after = days(stamps, "America/New_York", DAY)
    assert (before[1:], changing, after[1:]) == ((100, True), (day, 200, True), (100, True))


def test_a_half_hour_zone_is_exact_only_while_buckets_are_under_an_hour():
    stamps = ["2025-06-01T18:05", "2025-06-01T18:35"]
    assert days(stamps, "Asia/Kolkata", HOUR) == [("2025-06-01", 100, True), ("2025-06-02", 100, True)]
    assert days(stamps, "+05:30", DAY) == [("2025-06-01", 200, False)]


def test_old_days_are_exact_only_where_their_times_prove_it():
    stamps = ["2025-06-01T08:00-05:00", "2025-06-01T22:15-05:00"]
    assert days(stamps, "UTC-5", 90 * DAY, each=1) == [("2025-06-01", 2, True)]
    assert days(stamps, "UTC-5", 90 * DAY) == [("2025-06-01", 200, False)]
    assert days(stamps, "UTC", 90 * DAY) == [("2025-06-01", 100, True), ("2025-06-02", 100, True)]
    for since, exact in (("2025-06-01", False), ("2025-05-30", True)):
        assert days(stamps, "UTC-5", 90 * DAY, since=parse_time(since)) == [(None, 200, exact)]


def test_retired_arms_have_only_utc_days():
    retired = totals_by_arm(shown("gone", 7, 1, time=parse_time("2025-06-01T01:00")), DAY)
    assert days([], "Asia/Tokyo", 0, retired=retired) == [("2025-06-01", 7, False)]
    assert days([], "Asia/Tokyo", 0) == []


@pytest.mark.parametrize("zone", ["Mars/Olympus", "America", "", "UTC+25"])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(InvalidInput, match="--time-zone"):
        parse_zone(zone)


def test_every_form_of_the_report_marks_rows_that_are_not_exact(deployment):
    deployment.init(partitions=1)
    deployment.apply([{"name": "e", "arms": ["a", "b"]}])
    evening = parse_time("2025-06-01T22:15-05:00")
    parts = [shown("a", 1, 1, time=evening), shown("b", 50, 0, time=evening)]
    generation = read_experiment(deployment.store, "e").generation
    append_delta(deployment.store, {generation: added(parts, evening + 9 * DAY)})
    command = "report", "e", "--by", "day", "--time-zone", "America/Chicago"
    assert in_process(deployment, *command, "--csv").splitlines() == [
        "experiment,day,arm,impressions,clicks,reward,earned,conversions,conversion_value,exact",
        "e,2025-06-01,a,1,1,1.0,0.0,0,0.0,True",
        "e,2025-06-01,b,50,0,0.0,0.0,0,0.0,False",
    ]
    printed = json.loads(in_process(deployment, *command, "--json"))
    assert (printed["time_zone"], printed["totals"][1]["exact"]) == ("America/Chicago", False)
    done = deployment.cli(*command)
    assert "~50" in done.stdout and "1 of the rows, up to 2025-06-01, are not exact" in done.stderr
