import gzip
import io
import json
import re
from datetime import UTC, datetime

import polars as pl
import pytest

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles import blocks
from stream_bandit.logfiles.log import Log
from stream_bandit.times import parse_time
from tests.support.rfc_3339 import RFC_3339

PLAIN = "timestamp,arm,click,propensity\n2026-03-14 10:00:00,café,1,0.25\n2026-03-02 11:30:00,7,0,0.75\n"
TIMES = [1773482400000, 1772451000000]
EXPECTED = [("café", True, TIMES[0], 0.25), ("7", False, TIMES[1], 0.75)]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return pl.concat(Log(path, **options).blocks()).drop("row").rows()

    return read


def with_times(first, second):
    return PLAIN.replace("2026-03-14 10:00:00", first).replace("2026-03-02 11:30:00", second)


SAME = {
    "plain": PLAIN,
    "bom": "\ufeff" + PLAIN,
    "gzip": gzip.compress(PLAIN.encode()),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "semicolons and decimal commas": "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
    "header case": PLAIN.replace("timestamp,arm,click,propensity", "TimeStamp,ARM,Clicked,Propensity Score"),
    "title": "Export of March, by day\n\n" + PLAIN,
    "true and false": PLAIN.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "whole numbers with a point": PLAIN.replace(",1,", ",1.0,").replace(",0,", ",0.00,"),
    "empty rows": PLAIN.replace("0.25\n", "0.25\n\n,,,\n  \n") + "\n\n",
    "trailing separators": PLAIN.replace("5\n", "5,\n"),
    "an id with a point": PLAIN.replace(",7,", ",7.0,"),
    "accents apart": PLAIN.replace("é", "e\u0301"),
    "zones": with_times("2026-03-14T11:00:00.000+01:00", "2026-03-02T11:30:00Z"),
    "offsets": with_times("2026-03-14T04:30:00-05:30", "2026-03-02T13:30:00+02:00"),
    "offsets without a colon": with_times("2026-03-14T11:00:00+01:00", "2026-03-02T13:30:00+0200"),
    "epoch units": with_times("1773482400", "1772451000000000000"),
    "day first": with_times("14/03/2026 10:00", "02/03/2026 11:30"),
    "month first": with_times("3/14/2026 10:00:00 AM", "3/2/2026 11:30:00 AM"),
    "dots": with_times("14.03.2026 10:00:00", "02.03.2026 11:30:00"),
    "month names": with_times("14 Mar 2026 10:00:00", '"March 2, 2026 11:30"'),
    "json lines": "\ufeff"
    + "\n\n".join(
        json.dumps({"arm": arm, "click": click, "timestamp": time, "propensity": propensity})
        for (arm, click, time, propensity) in [EXPECTED[0], (7, *EXPECTED[1][1:])]
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(read, name):
    assert read(SAME[name]) == EXPECTED


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_with_its_own_types(read, tmp_path, pack):
    moments = pl.Series([datetime.fromtimestamp(time / 1000, UTC) for time in TIMES])
    frame = {"arm": ["café", "7"], "click": [1, 0], "time": moments.dt.convert_time_zone("Asia/Tokyo")}
    pl.DataFrame(frame | {"propensity": [0.25, 0.75]}).cast({"arm": pl.Categorical}).write_parquet(
        tmp_path / "p"
    )
    assert read(pack((tmp_path / "p").read_bytes())) == EXPECTED


WRONG = [
    (PLAIN.replace(",0,", ",2,"), "row 3, column 'click': expected 1 or 0"),
    (PLAIN.replace(",0,", ",,"), "row 3, column 'click'.*it is empty"),
    (
        "Title\n\n" + PLAIN.replace("0.25\n", "0.25\n\n").replace("0.75", "75%"),
        "row 6, column 'propensity'.*'75%'",
    ),
    (PLAIN.replace("0.75", "0"), "row 3, column 'propensity'"),
    (PLAIN.replace("0.75", "0,75"), "row 3: more cells than the header"),
    (PLAIN.replace(",7,", ",,"), "row 3, column 'arm'"),
    (PLAIN.replace(",7,", ',7" screen,'), "row 3: a quote is not closed"),
    (with_times("01/03/2026 10:00", "02/03/2026 11:30"), "row 2.*--time-format '%d/%m/%Y %H:%M'"),
    (with_times("46095.4", "46083.5"), "row 2, column 'timestamp'.*'46095.4'"),
    (PLAIN + "Total,,1,\n", "row 4"),
    (PLAIN.encode("latin-1"), "row 2: not UTF-8"),
    (PLAIN.encode("utf-16"), "not UTF-8"),
    (PLAIN.replace("arm", "banner"), "--arm-column.*'banner'"),
    (PLAIN.replace("propensity", "click"), "'click' twice"),
    (PLAIN.partition("\n")[0], "no rows"),
    ("", "empty"),
    (gzip.compress(PLAIN.encode())[:-12], "ended before"),
    (b"PAR1 and no more", "log"),
    ('{"arm": "a", "click": 1}\n\n{"arm": "a", "click": "maybe"}', "row 3, column 'click'"),
    ('{"arm": "a", "click": 1}\n{"arm": "a", "cl', "row 2: expected one whole JSON object"),
    ('# March\n{"arm": "a", "click": 1}', "row 1: expected one whole JSON object"),
    (with_times("14.03.26 10:00:00", "02.03.26 11:30:00"), "row 2, column 'timestamp'"),
    ('[{"arm": "a", "click": 1}]', "JSON array"),
    ("ad,click,date\na,0,2506070809\n", "may be a date or an epoch time"),
    ("ad,click,date\na,0,1406202508\n", "'1406202508' may be a date"),
    ("ad,click,date\na,0,2025060708\na,0,2025060709\na,0,2025063199\n", "row 4, column 'date'"),
    ("ad;click\nblue;0\n1,20211E+17;0\n", "row 3, column 'ad': a spreadsheet has rounded"),
    ("impression_id,ad,click\n9.87654e+18,a,0\n", "'impression_id': a spreadsheet has rounded"),
    ("ad,click\n120210987654321000,0\n120210987654322000,0\n", "rounded ids such as '120210987654321000'"),
    ("ad,click\na,-1\na,1\n", "row 2, column 'click'"),
    ("ad,impressions,clicks\na,10,11\n", "row 2: 11 clicks of 10"),
    ("ad,impressions,clicks\na,0,0\n", "no rows with impressions"),
    ("ad,impressions,clicks\na,10.5,1\n", "row 2, column 'impressions'"),
    ("ad,impressions,clicks\na,4.000,1\n", "a whole number.*'4.000'"),
    ("ad,impressions,clicks,cost\na,10,1,$0.50\na,30,2,$1.25\n", "row 3: an earlier row has 'a'"),
]


@pytest.mark.parametrize(("content", "message"), WRONG, ids=[message for _, message in WRONG])
def test_a_wrong_file_is_refused_with_its_row_and_cause(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


def test_flags_name_columns_and_the_spelling_of_times(read):
    content = with_times("01/03/2026 10:00", "02/03/2026 11:30").replace("arm", "banner")
    rows = read(content, columns={"arm": "Banner", "propensity": ""}, time_format="%d/%m/%Y %H:%M")
    assert rows[1] == ("7", False, TIMES[1])


def test_fractions_and_zones_may_differ_from_row_to_row(read):
    endings = {"": 0, ".5": 500, ".250Z": 250, ".125999+00:00": 125, "Z": 0, ".010-00:01": 60_010, ".020": 20}
    content = "arm,click,time\n" + "".join(f"a,0,2026-03-14T10:00:00{ending}\n" for ending in endings)
    assert [time - TIMES[0] for _, _, time in read(content)] == list(endings.values())


def test_an_optional_time_may_be_absent_in_the_first_rows(read):
    content = "arm,click,at\na,0,NA\na,0,\na,1,2026-03-14 10:00:00\n"
    assert [row[2] for row in read(content, columns={"click_time": "at"})] == [None, None, TIMES[0]]


def test_nested_json_fields_are_columns(read):
    line = (
        '{"impression_id": 12345678901234567890, "ad": {"name": "a"}, "click": 0, "context": {"app": true}}'
    )
    assert read(line, columns={"arm": "ad.name"}, context=("app",)) == [
        ("a", False, "12345678901234567890", "true")
    ]


@pytest.mark.parametrize("block_bytes", [40, 97, 1000])
def test_blocks_may_be_cut_anywhere(read, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    content = "impression_id,arm,click\n" + "".join(f'{row % 70},"a\n""{row}",0\n' for row in range(100))
    assert read(content) == [(f'a\n"{row}', False, str(row)) for row in range(70)]
    with pytest.raises(InvalidInput, match="row 102,"):
        read(content + "x,a,b\n")


def test_leap_seconds_and_lower_case_are_rfc_3339(read):
    content = "arm,click,time\n" + "".join(f"a,0,{text}\n" for text in RFC_3339)
    assert [time for _, _, time in read(content)] == list(RFC_3339.values())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_named_encoding(read, encoding, pack):
    assert read(pack(SAME["crlf"].encode(encoding)), encoding=encoding) == EXPECTED


@pytest.mark.parametrize("encoding", ["ascii", "klingon", "hex"])
def test_an_encoding_that_does_not_fit_is_named(read, encoding):
    with pytest.raises(InvalidInput, match=f"--encoding {encoding}"):
        read(PLAIN, encoding=encoding)


@pytest.mark.parametrize(
    ("stamp", "time_format", "moment"),
    [
        ("20250607", None, "2025-06-07"),
        ("2025060708", None, "2025-06-07T08:00"),
        ("2025060708.0", None, "2025-06-07T08:00"),
        ("202506070809", None, "2025-06-07T08:09"),
        ("20250607080910", None, "2025-06-07T08:09:10"),
        ("25060708", "%y%m%d%H", "2025-06-07T08:00"),
        ("2025-06-07 8 PM", "%Y-%m-%d %I %p", "2025-06-07T20:00"),
        ("2025060708", "epoch", "2034-03-04T04:51:48"),
        ("1701011200", None, "2023-11-26T15:06:40"),
    ],
)
def test_dates_written_as_digits(read, stamp, time_format, moment):
    assert read(f"arm,click,date\na,0,{stamp}\n", time_format=time_format) == [
        ("a", False, parse_time(moment))
    ]


def test_a_time_format_needs_a_time_column(read):
    assert read("ad,click,hour\na,0,25060708\n", time_format="%y%m%d%H")[0][2] == parse_time(
        "2025-06-07T08:00"
    )
    with pytest.raises(InvalidInput, match="--time-column"):
        read("ad,click,when\na,0,25060708\n", time_format="%y%m%d%H")


def test_long_ids_that_are_whole_are_kept(read):
    arms = ["120210987654321010", "120210987654321000", "10000000000000000000", "1e5"]
    assert [row[0] for row in read("ad,click\n" + "".join(f"{arm},0\n" for arm in arms))] == arms


def test_vowpal_wabbit_costs(read):
    line = '{{"_label_cost": {}, "_label_probability": 0.6, "_label_Action": 2, "a": [2, 1]}}\n'
    assert read(line.format(-1.0) + line.format(-0.0), columns={"eligible": "a"}) == [
        ("2", click, 0.6, ["1", "2"]) for click in (True, False)
    ]
    with pytest.raises(InvalidInput, match="a cost of -1"):
        read(line.format(1))


def test_a_column_that_a_flag_names_is_not_also_found_by_its_name(read):
    assert read("experiment,click\nold,0\nnew,1\n", columns={"arm": "Experiment"}) == [
        ("old", False),
        ("new", True),
    ]


@pytest.mark.parametrize(
    "cell", ["7|é a", "é a; 7.0", "7,é a,7", '["\\u00e9 a", 7]', "['é a', '7']", '{7,"é a"}', ["é a", "7"]]
)
def test_eligible_lists(read, cell):
    frame, file = pl.DataFrame({"arm": ["7"], "click": [0], "from": [cell]}), io.BytesIO()
    frame.write_csv(file) if isinstance(cell, str) else frame.write_parquet(file)
    assert read(file.getvalue(), columns={"eligible": "from"}) == [("7", False, ["7", "é a"])]


@pytest.mark.parametrize(
    ("cell", "message"), [("b|c", "'a' is not among"), ("", "it is empty"), ("[]", "among")]
)
def test_a_list_must_hold_its_rows_arm(read, cell, message):
    with pytest.raises(InvalidInput, match=f"row 2, column 'from'.*{message}"):
        read(f"arm,click,from\na,0,{cell}\n", columns={"eligible": "from"})


@pytest.mark.parametrize("number", ["4200", "4,200", "4.200", "4 200", "4'200", "4200.0", "4200,000"])
def test_totals_as_platforms_export_them(read, number):
    content = (
        "Ad report\nMay 2025\nStatus;Ad name;Impr.;Clicks;CTR\n"
        f"On;a;{number};37;0,88%\nOn;b;50;--;0%\nOff;c;0;0;\nTotal: Account; --;4250;37;0,87%\n"
    )
    assert read(content) == [("a", 37, 4200), ("b", 0, 50)]


def test_a_log_of_single_impressions_may_have_a_column_of_that_name(read):
    assert read("ad,click,impressions\na,yes,1\na,no,1\n") == [("a", True), ("a", False)]
    assert read("impression_id,ad,click,impressions\nx,a,1,12\n") == [("a", True, "x")]
