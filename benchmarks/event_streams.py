"""Fills source topics with synthetic traffic of several shapes."""

import json
import random
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from stream_bandit import times
from stream_bandit.counts.details import arm_key
from stream_bandit.kafka.clients import make_producer
from stream_bandit.settings import Settings
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.registry import Registry
from tests.support.serializers import avro_writer, json_writer, protobuf_classes, protobuf_writer, record

Event = dict[str, Any]
# A click follows its impression by this many impressions, so that it finds it among the held rows.
_CLICK_DISTANCE = 20_000


@dataclass(frozen=True)
class Shape:
    arms: int = 10
    experiments: int = 1
    segments: int = 0
    click_rate: float = 0.02
    bad_share: float = 0.0
    partitions: int = 12
    id_prefix: str = ""
    extra_fields: Callable[[], Event] = dict
    impression_fields: Callable[[], Event] = dict
    definition: dict[str, Any] = field(default_factory=dict)
    rewrite: Callable[[Event], Event] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # Takes a registry's client, and gives the function that writes a message.
    serializer: Callable[[Any], Callable[[Event], bytes]] | None = None


class Sent(NamedTuple):
    events: int
    impressions: int
    clicks: int


@cache
def _registry() -> Registry:
    return Registry().__enter__()


def prepare(deployment: Deployment, shape: Shape) -> None:
    deployment.configure(**json.loads(json.dumps(shape.settings).replace("NAMESPACE", deployment.namespace)))
    if shape.serializer:
        deployment.configure(schema_registry_url=_registry().url)
    deployment.init(start="earliest", partitions=shape.partitions)
    common = {
        "arms": [f"arm-{arm}" for arm in range(shape.arms)],
        "segment_by": ["site"] * bool(shape.segments),
    }
    traffic.apply(
        deployment,
        [{"name": f"banner-{number}", **common, **shape.definition} for number in range(shape.experiments)],
    )


def events(shape: Shape, seed: int = 0) -> Iterator[tuple[str, str, bytes]]:
    """Endless: each event's kind, its id, and its message."""
    rng = random.Random(seed)
    encode = shape.serializer(_registry().client()) if shape.serializer else msgspec.json.Encoder().encode
    rewrite = shape.rewrite or (lambda event: event)
    due: dict[int, str] = {}
    for number in range(2**62):
        name = shape.id_prefix + uuid.UUID(int=rng.getrandbits(128)).hex
        if shape.bad_share and rng.random() < shape.bad_share:
            yield "bad", name, encode({"impression_id": name, "arm": "arm-0"})
            continue
        event: Event = {
            "impression_id": name,
            "experiment": f"banner-{int(rng.random() * shape.experiments)}",
            "arm": f"arm-{int(rng.random() * shape.arms)}",
            **shape.extra_fields(),
            **shape.impression_fields(),
        }
        if shape.segments:
            event["context"] = {"site": f"site-{int(rng.random() * shape.segments)}"}
        yield "impression", name, encode(rewrite(event))
        if rng.random() < shape.click_rate:
            due.setdefault(number + 1 + int(rng.random() * _CLICK_DISTANCE), name)
        if clicked := due.pop(number, None):
            yield "click", clicked, encode(rewrite({"impression_id": clicked, **shape.extra_fields()}))


def topics_of(settings: Settings) -> dict[str, str]:
    return {
        "impressions": (settings.impressions[0].topics or [settings.topic.impressions])[0],
        "clicks": (settings.clicks[0].topics or [settings.topic.clicks])[0],
    }


def fill(deployment: Deployment, shape: Shape, count: int) -> Sent:
    """Keyed by impression id, to topics with equal partition counts, which is what the peers' joins need."""
    tuning = {"linger.ms": 50, "queue.buffering.max.messages": 0, "partitioner": "murmur2"}
    producer, named = make_producer(deployment.settings, tuning), topics_of(deployment.settings)
    topics = {"impression": named["impressions"], "bad": named["impressions"], "click": named["clicks"]}
    sent = dict.fromkeys(topics, 0)
    for number, (kind, name, message) in zip(range(1, count + 1), events(shape), strict=False):
        producer.produce(topics[kind], message, name)
        sent[kind] += 1
        if number % 100_000 == 0:
            producer.flush()
    producer.flush()
    return Sent(count, sent["impression"], sent["click"])


def _nested(event: Event) -> Event:
    kind = "imp" if "arm" in event else "click"
    ad = {"campaign": event.get("experiment"), "creative": event.get("arm")}
    return {"type": kind, "req": event["impression_id"], "slot": 1, "ad": ad}


def _avro(client: Any) -> Callable[[Event], bytes]:
    ad = record("Ad", campaign=["null", "string"], creative=["null", "string"])
    kind = {"type": "enum", "name": "Kind", "symbols": ["imp", "click"]}
    return avro_writer(client, record("Event", type=kind, req="string", slot="int", ad=["null", ad]))


def _protobuf(client: Any) -> Callable[[Event], bytes]:
    source = """syntax = "proto3";
        message Event { Kind type = 1; string req = 2; int32 slot = 3; Ad ad = 4; }
        message Ad { string campaign = 1; string creative = 2; }
        enum Kind { imp = 0; click = 1; }"""
    with tempfile.TemporaryDirectory() as directory:
        message_class = protobuf_classes(Path(directory), {"event.proto": source})("Event")
    write = protobuf_writer(client, message_class)
    return lambda event: write(message_class(**event))


def _decided() -> Event:
    rival, odds = arm_key(f"arm-{random.randrange(10)}"), random.randrange(2000)
    return {
        "propensity": random.random(),
        "position": 0,
        "payload": None,
        "holdout": False,
        "eligible_digest": f"r{rival:08x}{odds:04x}00050400000000",
        "placement": f"slot-{random.randrange(8)}",
        "value": random.randrange(1, 100) / 100,
        "rate": 0.02,
    }


_MAPPED = {"topics": ["NAMESPACE.ad-events"], "fields": {"impression_id": ["req", "slot"]}}
_PADDING = {f"unused_{number}": f"some text that nothing reads, number {number}" for number in range(36)}

HEADLINE = Shape()
OTHER_SHAPES = {
    "forwarded decisions, with rivals, placements and bids": Shape(impression_fields=_decided),
    "the same with units, in an experiment with conversions": Shape(
        impression_fields=lambda: (
            _decided() | {"unit_hash": f"{random.randrange(1, 10**6) * 0x9E3779B97F4A:016x}"[-16:]}
        ),
        definition={"conversions": {"window": "7d"}},
    ),
    "producers' own units": Shape(impression_fields=lambda: {"unit": f"user-{random.randrange(10**6)}"}),
    "50% clicks": Shape(click_rate=0.5),
    "200-character ids": Shape(id_prefix="x" * 168),
    "RFC 3339 times": Shape(extra_fields=lambda: {"timestamp": times.format_time(times.now())}),
    "2 KB events": Shape(extra_fields=lambda: _PADDING),
    "10% bad messages": Shape(bad_share=0.1),
    "64 partitions": Shape(partitions=64),
    "1,000 arms": Shape(arms=1000),
    "1,000 segments": Shape(segments=1000),
    "1,000 experiments": Shape(experiments=1000),
}
_NESTED = Shape(
    rewrite=_nested,
    settings={
        "impressions": _MAPPED
        | {
            "where": {"type": "imp"},
            "fields": _MAPPED["fields"] | {"experiment": "ad.campaign", "arm": "ad.creative"},
        },
        "clicks": _MAPPED | {"where": {"type": "click"}},
    },
)
FORMATS = {
    f"{name}, mapped and nested": replace(_NESTED, serializer=serializer)
    for name, serializer in {
        "JSON": None,
        "JSON Schema": json_writer,
        "Avro": _avro,
        "Protobuf": _protobuf,
    }.items()
}
