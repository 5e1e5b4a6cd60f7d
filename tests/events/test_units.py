"""The hash of a unit, and conversions in each shape and format."""

import io
import json
from hashlib import blake2b

import fastavro
import pytest

from stream_bandit.consumer.used_fields import UsedFields
from stream_bandit.events.units import UnitHasher
from tests.decisions.given import stored_experiment
from tests.events.reading import Record, decoder_for, rows_of
from tests.support.serializers import protobuf_classes, record

HASHER = UnitHasher(b"k" * 32)
HASH = "0123456789abcdef"
TOPIC = "bandit.conversions"
ORDERS = {"fields": {"unit": "buyer", "value": "total", "arms": "ads"}}


def test_the_hash_is_keyed_and_an_integer_is_its_text():
    assert HASHER.text(7) == HASHER.text("7") == blake2b(b"7", key=b"k" * 32, digest_size=8).hexdigest()
    assert len({HASHER.text("7"), HASHER.text("07"), UnitHasher(b"other").text("7")}) == 3


@pytest.mark.parametrize(
    ("units", "hashes", "expected"),
    [
        ([], [], []),
        ([None, None], [None, None], ["0", "0"]),
        ([None, None], [HASH, "f" * 16], [HASH, "f" * 16]),
        (["a", 0, "", "", None], [HASH, None, HASH, None, None], [*map(HASHER.text, "a0"), HASH, "0", "0"]),
        ([None] * 3, ["z" * 16, HASH, None], [HASHER.text("z" * 16), HASH, "0"]),
        ([None] * 2, ["00 11 22 33 4455", HASH], [HASHER.text("00 11 22 33 4455"), HASH]),
    ],
)
def test_a_column_takes_each_rows_unit_or_else_its_hash(units, hashes, expected):
    assert HASHER.numbers(units, hashes).tolist() == [int(one, 16) for one in expected]


def test_a_conversion_needs_a_unit_or_its_hash():
    whole = {
        "unit": 0,
        "event_id": "o1",
        "value": -2.5,
        "outcome": "refund",
        "timestamp": 1.8e9,
        "arms": ["a", 7],
    }
    good = [whole, {"unit_hash": HASH}]
    bad = [{}, {"unit": ""}, {"unit": [1]}, {"unit_hash": "0" * 16}, {"unit": 1, "arms": ["a"] * 1001}]
    rows = rows_of(decoder_for(TOPIC), good + bad)
    assert rows[:4] == [*good, "`unit` is missing", "`unit` is missing"]
    assert [reason.rpartition(" - at ")[2] for reason in rows[4:]] == ["`unit`", "`unit_hash`", "`arms`"]


def test_conversions_are_mapped_beside_other_events():
    mappings = {
        "clicks": {"topics": ["shop"], "where": {"type": "click"}},
        "conversions": [
            {"topics": ["shop"], "where": {"type": "order"}, **ORDERS},
            {
                "topics": ["shop"],
                "where": {"type": "basket"},
                "fields": {"unit": ["site", "$key"], "event_id": ["id", "$index"], "arms": "items.*.sku"},
            },
        ],
    }
    messages = [
        {"type": "click", "impression_id": 1},
        {"type": "order", "buyer": "ann", "total": "9.5", "ads": '["a", "b"]'},
        {"type": "order", "total": 1},
        Record({"type": "basket", "site": "uk", "id": "o", "items": [{"sku": "a"}, {"sku": 7}]}, b"bob"),
        {"type": "visit"},
    ]
    assert rows_of(decoder_for("shop", **mappings), messages) == [
        {"impression_id": 1},
        {"unit": "ann", "value": 9.5, "arms": ["a", "b"]},
        "`buyer` is missing",
        {"unit": "uk:bob", "event_id": "o:0", "arms": ["a"]},
        {"unit": "uk:bob", "event_id": "o:1", "arms": [7]},
        None,
    ]


def test_conversions_in_avro_and_protobuf(tmp_path):
    orders = [{"buyer": "ann", "total": 2.5, "ads": ["a"]}, {"buyer": "bob", "total": 1.0, "ads": []}]
    schema = record("Order", buyer="string", total="double", ads={"type": "array", "items": "string"})
    (tmp_path / "order.avsc").write_text(json.dumps(schema))
    proto = (
        'syntax = "proto3"; message Order { string buyer = 1; double total = 2; repeated string ads = 3; }'
    )
    order_class = protobuf_classes(tmp_path, {"order.proto": proto})("Order")

    def as_avro(order):
        fastavro.schemaless_writer(out := io.BytesIO(), schema, order)
        return out.getvalue()

    for file, write in (
        ("order.avsc", as_avro),
        ("order.proto", lambda one: order_class(**one).SerializeToString()),
    ):
        decoder = decoder_for(TOPIC, conversions=ORDERS | {"schema_file": tmp_path / file})
        assert rows_of(decoder, list(map(write, [*orders, orders[0] | {"buyer": ""}]))) == [
            {"unit": "ann", "value": 2.5, "arms": ["a"]},
            {"unit": "bob", "value": 1.0},
            "`buyer` is missing",
        ]


@pytest.mark.parametrize("wrong", [{"unit": {"id": 1}}, {"unit_hash": "short"}])
def test_a_wrong_unit_costs_an_impression_only_where_conversions_are_credited(wrong):
    uses = UsedFields({"plain": stored_experiment(), "shop": stored_experiment(conversions={"window": "1d"})})
    plain, shop = ({"impression_id": 1, "experiment": name, "arm": "a"} for name in ("plain", "shop"))
    kept, reason = rows_of(decoder_for(), [plain | wrong, shop | wrong], uses=uses)
    assert kept == plain
    assert reason.endswith(f"at `{next(iter(wrong))}`")


def test_an_outcome_that_no_experiment_uses_costs_no_conversion():
    messages = [{"unit": 1, "outcome": {}}, {"unit": 1, "value": "much"}]
    kept, reason = rows_of(decoder_for(TOPIC), messages, uses=UsedFields({}))
    assert kept == {"unit": 1}
    assert reason.endswith("at `value`")


def test_a_topic_of_that_name_that_is_mapped_as_clicks_stays_so():
    decoder = decoder_for(TOPIC, clicks={"topics": [TOPIC]})
    assert rows_of(decoder, [{"impression_id": 1, "unit": "ann"}]) == [{"impression_id": 1}]
