"""Avro, Protobuf and JSON Schema, as confluent-kafka's serializers write them."""

import io
import itertools
import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import numpy as np
import pytest

from stream_bandit.errors import InvalidInput, Unavailable
from stream_bandit.events.formats.avro import AvroParser
from stream_bandit.events.formats.base import Schema
from stream_bandit.events.values import Values
from stream_bandit.kafka.registry import make_decoders
from stream_bandit.settings import load_settings
from tests.events.reading import decoder_for, rows_of
from tests.support.registry import Registry
from tests.support.serializers import avro_writer, json_writer, protobuf_classes, protobuf_writer, record

AT = datetime(2027, 1, 15, 8, tzinfo=UTC)
MAPPING = {
    "where": {"kind": "SHOWN"},
    "fields": {
        "impression_id": "id",
        "experiment": "ad.campaign",
        "arm": "ad.creative",
        "timestamp": "at",
        "value": "bid",
        "placement": "tags.0",
        "context.device": "extra.device",
    },
}
ID = UUID(int=7)
READ = {
    "impression_id": str(ID),
    "experiment": "e",
    "arm": "red",
    "timestamp": 1_800_000_000_000,
    "value": 0.25,
    "placement": "top",
    "context": {"device": "phone"},
}
AD = record("ads.Ad", campaign="string", creative=["null", "string"])
FIELDS = {
    "kind": {"type": "enum", "name": "Kind", "symbols": ["BID", "SHOWN"]},
    "id": {"type": "string", "logicalType": "uuid"},
    "ad": ["null", "ads.Ad"],
    "runner_up": ["null", "ads.Ad"],
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "bid": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    "tags": {"type": "array", "items": "string"},
    "extra": record("Extra", device="string"),
}
SHOWN = {
    "kind": "SHOWN",
    "id": ID,
    "ad": {"campaign": "e", "creative": "red"},
    "runner_up": None,
    "at": AT,
    "bid": Decimal("0.25"),
    "tags": ["top"],
    "extra": {"device": "phone"},
}
PROTOS = {
    "common/ad.proto": 'syntax = "proto3"; package ads; message Ad { string campaign = 1; string creative = 2; }',
    "event.proto": """
        syntax = "proto3";
        package ads;
        import "common/ad.proto";
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        enum Kind { BID = 0; SHOWN = 1; }
        message Event {
          Kind kind = 1; string id = 2; Ad ad = 3; google.protobuf.Timestamp at = 4;
          google.protobuf.DoubleValue bid = 5; repeated string tags = 6; map<string, string> extra = 7;
        }
        message Page {
          message Slate { Kind kind = 1; string id = 2; repeated Ad ads = 3;
            google.protobuf.Struct extra = 4; int64 at = 5; }
        }
    """,
}
PROTO_SHOWN = SHOWN | {"id": str(ID), "at": {"seconds": 1_800_000_000}, "bid": {"value": 0.25}}
del PROTO_SHOWN["runner_up"]


@pytest.fixture
def registry():
    with Registry() as started:
        yield started


@pytest.fixture(scope="module")
def protos(tmp_path_factory):
    return protobuf_classes(directory := tmp_path_factory.mktemp("protos"), PROTOS), directory


def reading(registry, mapping=MAPPING):
    return decoder_for(impressions=mapping, schema_registry_url=registry.url)


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"extra": {"type": "map", "values": "string"}},
        {"runner_up": ["null", "int", "string"]},
        {"runner_up": ["null", "Event"]},
    ],
)
def test_avro_with_references_unions_enums_and_logical_types(registry, changed, copies):
    write = avro_writer(registry.client(), record("Event", **FIELDS | changed), [AD])
    messages = [write(SHOWN), write(SHOWN | {"kind": "BID"}), write(SHOWN | {"ad": None})]
    assert rows_of(reading(registry), messages * copies) == [READ, None, "`ad.campaign` is missing"] * copies


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_avro_message_changes_no_other(registry, seed):
    rng, write = random.Random(seed), avro_writer(registry.client(), record("Event", **FIELDS), [AD])
    decoder, good = reading(registry), write(SHOWN)
    for _ in range(20):
        cut = rng.randrange(5, len(good))
        damaged = good[:cut] + rng.choice(
            [b"", rng.randbytes(9) + good[cut:], b"\xff" * 8 + b"\x01", good[cut:] + b"\0"]
        )
        place = rng.choice([0, 50, 100])
        rows = rows_of(decoder, [*[good] * place, damaged, *[good] * (100 - place)])
        assert rows.pop(place) == rows_of(decoder, [damaged])[0] != READ
        assert rows == [READ] * 100


def test_one_topic_mixes_versions_formats_and_plain_json(registry, protos):
    client, event = registry.client(), protos[0]("ads.Event")
    as_json = PROTO_SHOWN | {"at": AT.timestamp() * 1000, "bid": 0.25}
    later = record("Event", added="long", **dict(reversed([*(FIELDS | {"runner_up": "null"}).items()])))
    messages = [
        avro_writer(client, record("Event", **FIELDS), [AD])(SHOWN),
        avro_writer(client, later, [AD])(SHOWN | {"added": 1}),
        protobuf_writer(client, event)(event(**PROTO_SHOWN)),
        json_writer(client)(as_json),
        as_json,
    ]
    unknown = (
        f"the schema registry at {registry.url[7:]} has no schema with id 99, or lacks one that it refers to"
    )
    assert (
        rows_of(reading(registry), [*messages, b"\0\0\0\0\x63", None] * 60)
        == [*[READ] * 5, unknown, None] * 60
    )


def test_protobuf_fields_that_are_not_set_and_messages_that_do_not_fit(registry, protos):
    event = protos[0]("ads.Event")
    write = protobuf_writer(registry.client(), event)
    good, bare = write(event(**PROTO_SHOWN)), write(event(kind="SHOWN", id="i", ad=SHOWN["ad"]))
    messages = [
        good,
        bare,
        write(event(kind="SHOWN", id="i")),
        write(event()),
        good[:-1],
        good[:5] + b"\2\x7e",
        good[:5],
    ]
    assert rows_of(reading(registry), messages) == [
        READ,
        {"impression_id": "i", "experiment": "e", "arm": "red", "context": {"device": None}},
        "`ad.campaign` is missing",
        None,
        "does not fit its Protobuf schema",
        *["names no type of its Protobuf schema"] * 2,
    ]


@pytest.mark.parametrize("as_source", [False, True])
def test_a_nested_protobuf_type_with_a_list_beside_another_type(registry, protos, as_source):
    slate, event = map(protos[0], ("ads.Page.Slate", "ads.Event"))
    shown = slate(kind="SHOWN", id="r", ads=[SHOWN["ad"]] * 2)
    shown.extra.update({"device": "phone"})
    messages = [protobuf_writer(registry.client(), type(one))(one) for one in (shown, event())]
    if as_source:
        for schema, text in zip(registry.schemas, PROTOS.values(), strict=True):
            schema["schema"] = text
    fields = {
        "impression_id": ["id", "$index"],
        "experiment": "ads.*.campaign",
        "arm": "ads.*.creative",
        "timestamp": "at",
        "context": "extra",
    }
    read = [
        {
            "impression_id": f"r:{at}",
            "experiment": "e",
            "arm": "red",
            "position": at,
            "context": {"device": "phone"},
        }
        for at in (0, 1)
    ]
    assert rows_of(reading(registry, MAPPING | {"fields": fields}), messages * 2) == [*read, None] * 2


def test_schema_files_beside_the_config_file(registry, protos):
    classes, directory = protos
    schema = record("Event", **FIELDS | {"ad": ["null", AD]})
    (directory / "event.avsc").write_text(json.dumps(schema), "utf-8-sig")

    def decoder(**named):
        (directory / "config.yaml").write_text(json.dumps({"impressions": MAPPING | named}))
        return make_decoders(load_settings(directory / "config.yaml"))["bandit.impressions"]

    assert rows_of(
        decoder(schema_file="event.avsc"), [avro_writer(registry.client(), schema)(SHOWN)[5:]]
    ) == [READ]
    message = classes("ads.Event")(**PROTO_SHOWN).SerializeToString()
    assert rows_of(decoder(schema_file="event.proto", message="Event"), [message, b""]) == [READ, None]
    with pytest.raises(InvalidInput, match=r"set `message` to one of ads\.Event, ads\.Page"):
        decoder(schema_file="event.proto")
    (directory / "broken.proto").write_text('syntax = "proto3";\nmessage {')
    with pytest.raises(InvalidInput, match=r"broken\.proto:2"):
        decoder(schema_file="broken.proto")


@pytest.mark.parametrize("status", [401, 404, 429, 500, None])
def test_only_a_plain_not_found_gives_a_message_up(registry, status):
    message, decoder = (
        avro_writer(registry.client(), record("Event", **FIELDS), [AD])(SHOWN),
        reading(registry),
    )
    registry.outage = status
    if not status:
        registry.__exit__()
    with pytest.raises(Unavailable, match="refused the credentials" if status == 401 else "is unavailable"):
        rows_of(decoder, [message])
    if status:
        registry.outage = None
        assert rows_of(decoder, [message]) == [READ]


def random_type(rng, names, depth=0):
    """A type, and a function that makes values of it."""
    simple = {
        "long": lambda: rng.randrange(-(2**62), 2**62),
        "boolean": lambda: rng.random() < 0.5,
        "double": rng.random,
        "string": lambda: "é" * rng.randrange(3),
        "bytes": lambda: rng.randbytes(2),
    }
    kind = rng.choice(
        [*simple, "enum", "fixed", "decimal", "date", *["record", "array", "map", "union"] * 2 * (depth < 3)]
    )
    kind, name = kind if depth else "record", f"T{next(names)}"
    if kind in simple:
        return kind, simple[kind]
    if kind == "record":
        fields = {key: random_type(rng, names, depth + 1) for key in "abc"}
        return record(name, **{key: one for key, (one, _) in fields.items()}), lambda: {
            key: make() for key, (_, make) in fields.items()
        }
    inner, make = random_type(rng, names, depth + 1) if kind in ("array", "map", "union") else (None, None)
    return {
        "enum": ({"type": "enum", "name": name, "symbols": ["X", "Y"]}, lambda: rng.choice("XY")),
        "fixed": ({"type": "fixed", "name": name, "size": 2}, lambda: rng.randbytes(2)),
        "decimal": (FIELDS["bid"], lambda: Decimal(rng.randrange(-999, 999)).scaleb(-2)),
        "date": ({"type": "int", "logicalType": "date"}, lambda: rng.randrange(2**31)),
        "array": ({"type": "array", "items": inner}, lambda: [make() for _ in range(rng.randrange(3))]),
        "map": (
            {"type": "map", "values": inner},
            lambda: {key: make() for key in rng.sample("abc", rng.randrange(3))},
        ),
        "union": (
            inner if isinstance(inner, list) else rng.sample(["null", inner], 2),
            lambda: rng.choice([None, make()]),
        ),
    }[kind]


@pytest.mark.parametrize("seed", range(60))
def test_a_block_of_avro_is_read_as_its_messages_are_singly(seed):
    schema, make = random_type(random.Random(seed), itertools.count())
    parser, written, messages = (
        AvroParser(Schema("AVRO", json.dumps(schema), {})),
        [make() for _ in range(60)],
        [],
    )
    for value in written:
        fastavro.schemaless_writer(stream := io.BytesIO(), schema, value)
        messages.append(stream.getvalue())
    [(values, _, _)], [(first, _, _)] = parser(messages, np.arange(60)), parser(messages[:9], np.arange(9))
    assert type(values) is not type(first)
    assert (values.items, first.items) == (written, written[:9])
    for path in itertools.product("ab0", repeat=3):
        for steps in (path[:1], path[:2], path):
            assert (values.at(steps) or [None] * 60) == (Values(written).at(steps) or [None] * 60)


def test_a_value_that_a_library_cannot_convert_costs_only_its_own_message(registry, protos):
    slate = protos[0]("ads.Page.Slate")
    write, good, odd = protobuf_writer(registry.client(), slate), slate(id="r"), slate(id="r")
    odd.extra.update({"age": float("nan")})
    fields = {"impression_id": "id", "experiment": "id", "arm": "id", "context": "extra"}
    read = {"impression_id": "r", "experiment": "r", "arm": "r"}
    rows = rows_of(reading(registry, {"fields": fields}), [write(one) for one in (good, odd, good)])
    assert (rows[::2], rows[1].startswith("cannot be read")) == ([read, read], True)
