import json

import pytest
import yaml

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.events.shapes import LINK_MARK
from stream_bandit.settings import load_settings
from tests.events.reading import Record, decode, decoder_for, rows_of
from tests.support.documents import ROOT

EVENT = {"impression_id": "a1", "experiment": "e", "arm": "blue"}
GOOD = json.dumps(EVENT).encode()
SHOWN = {
    "where": {"type": ["imp", "view"]},
    "fields": {
        "impression_id": ["req", "slot"],
        "experiment": "ad.campaign",
        "arm": "ad.creative",
        "context.device": "ua.kind",
    },
}
CLICKED = {"where": {"type": "click"}, "fields": {"impression_id": ["req", "slot"], "timestamp": "at"}}
PLAIN_AND_MAPPED = pytest.mark.parametrize("mapping", [{}, {"fields": {"arm": "arm"}}])


def on_one_topic(impressions, clicks=None):
    mappings = {"impressions": impressions} | ({"clicks": clicks} if clicks is not None else {})
    listed = {
        kind: [one | {"topics": ["t"]} for one in (each if isinstance(each, list) else [each])]
        for kind, each in mappings.items()
    }
    return decoder_for("t", **listed)


@PLAIN_AND_MAPPED
@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"{oops", "not JSON"),
        (b"", "not JSON"),
        (b"\0", "not JSON"),
        (GOOD + b"," + GOOD, "not JSON"),
        (GOOD.replace(b"blue", b"\xff"), "not JSON"),
        (GOOD[:-1] + b', "propensity": NaN}', "not JSON"),
        (GOOD[:-1] + b', "context": {"a": ' + b"[" * 100_000, "not JSON"),
        (b"\0\0\0\0\7\4a1", "set `schema_registry_url`"),
        (b"[1]", "got `array`"),
        (b'{"impression_id": "a1", "experiment": "e"}', "`arm` is missing"),
        (GOOD.replace(b'"blue"', b"null"), "`arm` is missing"),
        (GOOD.replace(b'"blue"', b"1.5"), "`arm`"),
        (GOOD.replace(b'"a1"', b'""'), "`impression_id`"),
        (GOOD.replace(b"a1", b"a" * 2000), "`impression_id`"),
        (GOOD[:-1] + b', "timestamp": "yesterday"}', "`timestamp`"),
        (GOOD[:-1] + b', "propensity": 1.5}', "`propensity`"),
        (GOOD[:-1] + b', "propensity": "NaN"}', "`propensity`"),
    ],
)
def test_a_bad_message_gets_a_reason_and_its_neighbours_are_read(mapping, message, reason):
    rows = rows_of(on_one_topic(mapping), [GOOD, message, GOOD, message])
    assert rows[::2] == [EVENT] * 2
    assert rows[1] == rows[3]
    assert reason in rows[1]


@PLAIN_AND_MAPPED
def test_quoted_numbers_are_read_a_tombstone_is_ignored_and_json_needs_no_registry(mapping):
    quoted = {
        "timestamp": "1799080000000",
        "propensity": "0.5",
        "position": "2",
        "value": "19.99",
        "holdout": "true",
    }
    messages = [
        EVENT | quoted,
        None,
        b"\0\0\0\0\7" + GOOD,
        EVENT | {"timestamp": "", "else": [1], "value": None},
    ]
    read = {"timestamp": 1799080000000, "propensity": 0.5, "position": 2, "value": 19.99, "holdout": True}
    expected = [EVENT | read, None, EVENT, EVENT]
    assert rows_of(on_one_topic(mapping), messages) == expected
    assert [rows_of(on_one_topic(mapping), [one])[0] for one in messages] == expected


@PLAIN_AND_MAPPED
def test_a_wrong_value_costs_its_event_only_where_the_field_is_used(mapping):
    messages = [EVENT | {"experiment": name, "context": 5} for name in ("e", "segmented")]
    rows = rows_of(on_one_topic(mapping), messages, uses=lambda _kind, _field, name: name == "segmented")
    assert rows == [EVENT, "Expected `object`, got `int` - at `context`"]


def test_one_topic_with_both_kinds_and_others():
    ad = {"campaign": "e", "creative": 5, "unused": [1]}
    messages = [
        {"type": "click", "req": "r:1", "slot": 2, "at": 1_800_000_000},
        {"type": "view", "req": "r:1", "slot": "2", "ad": ad, "ua": {"kind": "phone"}, "context": "theirs"},
        {"type": "bid", "ad": "not an object here"},
        {"type": ["odd"]},
        {"type": "imp", "req": "r", "ad": ad},
        {"type": "imp", "req": "r", "slot": 1, "ad": {"campaign": "e"}},
    ]
    assert rows_of(on_one_topic(SHOWN, CLICKED), messages) == [
        {"impression_id": "r\\:1:2", "timestamp": 1_800_000_000},
        {"impression_id": "r\\:1:2", "experiment": "e", "arm": 5, "context": {"device": "phone"}},
        None,
        None,
        "`slot` is missing",
        "`ad.creative` is missing",
    ]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ({"value": "red"}, {}),
        ("items.1.id", {"items": [{"id": "blue"}, {"id": "red"}]}),
        ("items.1", {"items": {"1": "red"}}),
        ("a.flag.variant", {"a": {"flag.variant": "red", "flag": {"other": 1}}}),
        ("a.flag.variant", {"a": {"flag.variant": "blue", "flag": {"variant": "red"}}}),
        ("a.b.c.d", {"a.b": {"c.d": "red"}}),
        ("properties.$ad.0", {"properties": '{"$ad": ["red"]}'}),
        ("a.b.c", {"a": json.dumps({"b": json.dumps({"c": "red"})})}),
        ("$key", Record({}, b"red")),
        ("$key.ad", Record({}, b'{"ad": "red"}')),
        ("$headers.ad.id", Record({}, None, {"ad.id": b"red", "empty": None})),
    ],
)
def test_each_kind_of_path_beside_messages_where_it_leads_nowhere(path, message):
    decoder = on_one_topic(
        {"fields": {"impression_id": {"value": 1}, "experiment": {"value": "e"}, "arm": path}}
    )
    odd = [dict.fromkeys(["items", "a", "properties"], value) for value in (None, 5, "{oops", [], {})]
    read = {"impression_id": 1, "experiment": "e", "arm": "red"}
    assert rows_of(decoder, [message]) == [read]
    nowhere = read if isinstance(path, dict) else f"`{path}` is missing"
    assert rows_of(decoder, [*odd, message]) == [nowhere] * len(odd) + [read]


def test_each_item_of_a_list_is_a_row_of_its_own():
    fields = {
        "impression_id": ["id", "$index"],
        "experiment": "list",
        "arm": "items.*.id",
        "propensity": "odds.*",
    }
    decoder = on_one_topic(
        {"where": {"event": "ranking", "items.*.paid": [True, None]}, "fields": fields}, {}
    )
    ranking = {"event": "ranking", "id": "r", "list": "e"}
    messages = [
        ranking | {"items": [{"id": "a"}, {}, {"id": "c", "paid": False}, {"id": "d"}], "odds": [0.5]},
        {"impression_id": "r:3"},
        ranking | {"items": []},
        ranking,
        ranking | {"items": [{"id": "a"}] * (limits.ITEMS_PER_MESSAGE + 1)},
        ranking | {"items": '[{"id": "b"}]'},
    ]
    assert rows_of(decoder, messages) == [
        {"impression_id": "r:0", "experiment": "e", "arm": "a", "position": 0, "propensity": 0.5},
        "`items.*.id` is missing",
        None,
        {"impression_id": "r:3", "experiment": "e", "arm": "d", "position": 3},
        {"impression_id": "r:3"},
        None,
        "`items` is missing, or is not a list",
        "`items` has over 1,000 items",
        {"impression_id": "r:0", "experiment": "e", "arm": "b", "position": 0},
    ]
    assert decode(decoder, messages).sizes.tolist() == [4, 1, 1, 1, 1, 1]


def test_a_batch_or_two_lists_may_hold_both_kinds():
    shown = {"impression_id": "*.id", "experiment": {"value": "e"}, "arm": "*.ad", "position": {"value": 0}}
    decoder = on_one_topic(
        {"where": {"*.type": "view"}, "fields": shown},
        {"where": {"*.type": "click"}, "fields": {"impression_id": "*.id"}},
    )
    impression = {"impression_id": 1, "experiment": "e", "arm": "a", "position": 0}
    batch = [{"type": "click", "id": 1}, {"type": "page"}, {"type": "view", "id": 1, "ad": "a"}]
    assert rows_of(decoder, [batch, batch]) == [{"impression_id": 1}, None, impression] * 2

    shown = {"impression_id": "shown.*.id", "experiment": {"value": "e"}, "arm": "shown.*.ad"}
    decoder = on_one_topic({"fields": shown}, {"fields": {"impression_id": "clicked.*"}})
    assert rows_of(decoder, [{"shown": batch[2:], "clicked": [1, 2]}]) == [
        impression,
        {"impression_id": 1},
        {"impression_id": 2},
    ]


def test_two_topics_may_differ_in_shape():
    mappings = [
        {"topics": ["old"], "fields": {"arm": "banner"}},
        {"topics": ["new"], "fields": {"arm": "ad.id"}},
    ]
    message = EVENT | {"banner": "b", "ad": {"id": "c"}}
    topics = "old", "new", "bandit.impressions"
    assert [rows_of(decoder_for(one, impressions=mappings), [message])[0]["arm"] for one in topics] == [
        "b",
        "c",
        "blue",
    ]


@pytest.mark.parametrize(
    ("impressions", "clicks", "said"),
    [
        ({}, {}, "`where` must tell"),
        ([SHOWN, SHOWN], None, r"impressions\[0\] and impressions\[1\] share a topic"),
        (SHOWN, {"fields": {"arm": "x"}}, "clicks.fields.arm"),
        ({"fields": {"position": "$index"}}, None, "needs a path with"),
        ({"schema_file": "absent.avsc"}, None, "absent.avsc: No such file"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(impressions, clicks, said):
    with pytest.raises(InvalidInput, match=said):
        on_one_topic(impressions, clicks)


def test_a_compound_id_does_not_depend_on_its_neighbours():
    parts = [
        ("a", 1),
        ("a", "1"),
        ("a", 1.0),
        ("a:b", "c"),
        ("a", "b:c"),
        ("a\\", ":c"),
        (7, 8),
        ("a", True),
        ("a", None),
    ]
    messages, decoder = (
        [{"type": "click", "req": req, "slot": slot} for req, slot in parts],
        on_one_topic(SHOWN, CLICKED),
    )
    *read, wrong, missing = together = rows_of(decoder, messages)
    assert together == [rows_of(decoder, [one])[0] for one in messages]
    assert [one["impression_id"] for one in read] == ["a:1"] * 3 + [r"a\:b:c", r"a:b\:c", r"a\\:\:c", "7:8"]
    assert ("got `bool` - at `req + slot`" in wrong, missing) == (True, "`slot` is missing")


@pytest.mark.parametrize(
    "title", ["Lists", "Conversions", "Snowplow", "Segment", "PostHog", "CloudEvents", "Debezium"]
)
def test_the_manuals_mappings(title, tmp_path):
    section = (ROOT / "docs" / "topics.md").read_text().split(f"### {title}\n")[1]
    config, examples = (section.split(f"```{kind}\n")[1].split("```")[0] for kind in ("yaml", "json"))
    (tmp_path / "config.yaml").write_text(config)
    topic = load_settings(tmp_path / "config.yaml").clicks[0].topics[0]
    decoder, messages = (
        decoder_for(topic, **yaml.safe_load(config)),
        list(map(json.loads, examples.splitlines())),
    )

    rows = rows_of(decoder, messages)
    if title == "Conversions":
        assert rows.pop() == {"unit": rows[0]["unit"], "event_id": "o1", "value": 39.9, "arms": ["red"]}
    impression, *_, click = rows
    assert (impression["experiment"], impression["arm"]) == ("hero", "red")
    assert click["impression_id"] == impression["impression_id"]
    if title == "CloudEvents":
        binary = [
            Record(one.pop("data"), None, {f"ce_{key}": text.encode() for key, text in one.items()})
            for one in messages
        ]
        assert rows_of(decoder, binary) == rows


def test_no_mapping_applies_to_what_links_write(tmp_path):
    (schema := tmp_path / "view.avsc").write_text(
        '{"type": "record", "name": "View", "fields": [{"name": "id", "type": "string"}]}'
    )
    fields = {"impression_id": "id", "experiment": {"value": "ads"}, "arm": {"value": "a"}}
    decoder = decoder_for(impressions={"schema_file": schema, "fields": fields})
    linked = LINK_MARK + b'"impression_id":"x","experiment":"ads","arm":"b"}'
    own, from_link, tombstone, damaged = rows_of(decoder, [b"\x02y", linked, None, linked[:-5]])
    assert (own["impression_id"], from_link["arm"], tombstone, type(damaged)) == ("y", "b", None, str)
