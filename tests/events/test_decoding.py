import json

import pytest

from stream_bandit.errors import InvalidInput
from stream_bandit.events.decoding import make_decoder
from stream_bandit.events.mapping import EventMapping
from stream_bandit.events.shapes import Click, Impression

PLAIN = EventMapping()
GOOD = b'{"impression_id": "a1", "experiment": "e", "arm": "blue"}'
SHOWN = EventMapping(
    where={"type": ["imp", "view"]},
    fields={
        "impression_id": ["req", "slot"],
        "experiment": "ad.campaign",
        "arm": "ad.creative",
        "context.device": "ua.kind",
    },
)
CLICKED = EventMapping(where={"type": "click"}, fields={"impression_id": ["req", "slot"], "timestamp": "at"})


def encode(*events):
    return [event if isinstance(event, bytes) else json.dumps(event).encode() for event in events]


@pytest.mark.parametrize("mapping", [PLAIN, EventMapping(fields={"arm": "arm"})])
@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"{oops", "not JSON"),
        (b"", "not JSON"),
        (GOOD + b"," + GOOD, "not JSON"),
        (GOOD.replace(b"blue", b"\xff"), "not JSON"),
        (GOOD[:-1] + b', "propensity": NaN}', "not JSON"),
        (GOOD[:-1] + b', "context": {"a": ' + b"[" * 100_000, "not JSON"),
        (None, "no value"),
        (b"[1]", "got `array`"),
        (b'{"impression_id": "a1", "experiment": "e"}', "`arm`"),
        (GOOD.replace(b'"blue"', b"null"), "`arm`"),
        (GOOD.replace(b'"blue"', b"1.5"), "`arm`"),
        (GOOD.replace(b'"a1"', b'""'), "`impression_id`"),
        (GOOD.replace(b"a1", b"a" * 2000), "`impression_id`"),
        (GOOD[:-1] + b', "timestamp": "yesterday"}', "`timestamp`"),
        (GOOD[:-1] + b', "propensity": 1.5}', "`propensity`"),
    ],
)
def test_a_bad_message_gets_a_reason_and_its_neighbours_are_read(mapping, message, reason):
    decoded = make_decoder(mapping, None)([GOOD, message, GOOD, message])
    assert decoded.impressions_at.tolist() == [0, 2]
    assert list(decoded.reasons_at) == [1, 3]
    assert reason in decoded.reasons_at[1]


def test_unknown_fields_are_ignored_and_null_means_absent():
    message = {"impression_id": 7, "value": None, "timestamp": None, "anything": {"else": [1]}}
    assert make_decoder(None, PLAIN)(encode(message)).clicks == [Click(7)]


def test_one_topic_with_both_kinds_and_others():
    ad = {"campaign": "e", "creative": 5, "unused": [1]}
    decoded = make_decoder(SHOWN, CLICKED)(
        encode(
            {"type": "click", "req": "r:1", "slot": 2, "at": 1_800_000_000},
            {"type": "view", "req": "r:1", "slot": "2", "ad": ad, "ua": {"kind": "phone"}},
            {"type": "bid", "ad": "not an object here"},
            {"type": ["odd"]},
            {"type": "imp", "req": "r", "ad": ad},
            {"type": "imp", "req": "r", "slot": 1, "ad": {"campaign": "e"}},
        )
    )
    [impression], [click] = decoded.impressions, decoded.clicks
    assert isinstance(impression, Impression)
    assert (impression.experiment, impression.arm, impression.context) == ("e", 5, {"device": "phone"})
    assert click.impression_id == impression.impression_id == "r\\:1:2"
    assert (decoded.clicks_at.tolist(), decoded.impressions_at.tolist(), list(decoded.reasons_at)) == (
        [0],
        [1],
        [4, 5],
    )
    assert "`req + slot`" in decoded.reasons_at[4]
    assert "`ad.creative`" in decoded.reasons_at[5]


@pytest.mark.parametrize(
    ("impressions", "clicks", "said"),
    [(PLAIN, PLAIN, "`where` must tell"), (None, EventMapping(fields={"arm": "x"}), "clicks.fields.arm")],
)
def test_a_mapping_that_cannot_work_is_refused(impressions, clicks, said):
    with pytest.raises(InvalidInput, match=said):
        make_decoder(impressions, clicks)


def test_a_compound_id_does_not_depend_on_its_neighbours():
    parts = [
        ("a", 1),
        ("a", "1"),
        ("a:b", "c"),
        ("a", "b:c"),
        ("a\\", ":c"),
        (7, 8),
        ("a", True),
        ("a", None),
    ]
    messages = encode(*({"type": "click", "req": req, "slot": slot} for req, slot in parts))
    decode = make_decoder(None, CLICKED)
    together = [click.impression_id for click in decode(messages).clicks]
    assert together == [click.impression_id for one in messages for click in decode([one]).clicks]
    assert together == ["a:1", "a:1", r"a\:b:c", r"a:b\:c", r"a\\:\:c", "7:8"]
