"""Fills source topics with synthetic traffic of several shapes."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_bandit import times
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.events.units import UnitHasher
from stream_bandit.kafka.clients import make_producer
from stream_bandit.settings import Settings
from tests.decisions.given import NOW, posterior_after, stored_experiment
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.registry import Registry
from tests.support.serializers import avro_writer, json_writer, protobuf_classes, protobuf_writer, record

Event = dict[str, Any]
# An impression's id, the impression, and its chance of a click.
Shown = tuple[str, Any, float]
# A click follows its impression by this many impressions, so that it finds it among the held rows.
_CLICK_DISTANCE = 20_000

# The network. Some placements are busier than others, and their click rates differ tenfold.
_PLACEMENTS = {
    f"site-{number // 3}/{('top', 'side', 'feed')[number % 3]}": 10 ** (number * 11 % 36 / 35)
    for number in range(36)
}
_POSITION_FACTORS = 1.0, 0.7, 0.5
_UNITS = 1_000_000
_REQUESTS_PER_SECOND = 5_000
# Brings the clicks on the chosen ads to about 2%.
_BASE_RATE = 0.0057


def _made_up(shape: Shape, rng: Random) -> Iterator[Shown]:
    """Impressions as a producer would write them, with arms, experiments and segments equally likely."""
    while True:
        name = f"{shape.id_prefix}{rng.getrandbits(128):032x}"
        event: Event = {
            "impression_id": name,
            "experiment": f"banner-{int(rng.random() * shape.experiments)}",
            "arm": f"arm-{int(rng.random() * shape.arms)}",
            **shape.extra_fields(),
            **shape.impression_fields(rng),
        }
        if shape.segments:
            event["context"] = {"site": f"site-{int(rng.random() * shape.segments)}"}
        yield name, event, shape.click_rate


def network_requests(shape: Shape, rng: Random) -> Iterator[Event]:
    """Endless requests to decide, each with its own list of 20 to 60 ads and their bids."""
    draws, arms = np.random.default_rng(rng.getrandbits(64)), _arms(shape)
    popularity = 1 / (np.arange(shape.arms) + 30)
    listed = draws.choice(shape.arms, 500_000, p=popularity / popularity.sum())
    bids = draws.lognormal(-1, 0.3, shape.arms)[listed] * draws.lognormal(0, 0.3, len(listed))
    # A list is a stretch of this sequence, which is far quicker than drawing each afresh.
    offers = [(arms[arm], bid) for arm, bid in zip(listed.tolist(), bids.round(3).tolist(), strict=True)]
    placements = rng.choices(
        list(_PLACEMENTS), [1 / (rank + 5) for rank in range(len(_PLACEMENTS))], k=10_000
    )
    while True:
        start = int(rng.random() * (len(offers) - 60))
        values = dict(offers[start : start + 20 + int(rng.random() * 41)])
        yield {
            "arms": list(values),
            "values": values,
            "placement": rng.choice(placements),
            "unit": f"user-{int(rng.random() * _UNITS)}",
            "slots": len(_POSITION_FACTORS),
        }


def _decided(shape: Shape, rng: Random) -> Iterator[Shown]:
    """The service's own decisions, from a posterior that has seen each ad 1,000 times."""
    draws, arms = np.random.default_rng(rng.getrandbits(64)), _arms(shape)
    stored = stored_experiment(name="banner-0", arms=arms, **shape.definition)
    appeal = dict(zip(arms, draws.lognormal(0, 0.3, shape.arms).tolist(), strict=True))
    clicks = {arm: draws.binomial(1000, shape.click_rate * appeal[arm]) for arm in arms}
    chooser = Chooser(stored, posterior_after(stored.definition, clicks), DrawBudget(), draws)
    hasher = UnitHasher(rng.randbytes(32))
    for number, request in enumerate(network_requests(shape, rng)):
        unit_hash, level = hasher.text(request["unit"]), _BASE_RATE * _PLACEMENTS[request["placement"]]
        for decision in chooser.decide(NOW + number * times.SECOND / _REQUESTS_PER_SECOND, **request):
            # The service takes its ids from the system, which cannot be seeded.
            decision.impression_id, decision.unit_hash = f"{rng.getrandbits(128):032x}", unit_hash
            chance = level * appeal[decision.arm] * _POSITION_FACTORS[decision.position]
            yield decision.impression_id, decision, chance


def _arms(shape: Shape) -> list[str]:
    return [f"arm-{arm}" for arm in range(shape.arms)]


@dataclass(frozen=True)
class Shape:
    impressions: Callable[[Shape, Random], Iterator[Shown]] = _made_up
    arms: int = 10
    experiments: int = 1
    segments: int = 0
    click_rate: float = 0.02
    bad_share: float = 0.0
    partitions: int = 12
    id_prefix: str = ""
    extra_fields: Callable[[], Event] = dict
    impression_fields: Callable[[Random], Event] = lambda _: {}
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
    common = {"arms": _arms(shape), "segment_by": ["site"] * bool(shape.segments)}
    traffic.apply(
        deployment,
        [{"name": f"banner-{number}", **common, **shape.definition} for number in range(shape.experiments)],
    )


def events(shape: Shape, seed: int = 0) -> Iterator[tuple[str, str, bytes]]:
    """Endless: each event's kind, its id, and its message."""
    rng = Random(seed)
    encode = shape.serializer(_registry().client()) if shape.serializer else msgspec.json.Encoder().encode
    rewrite = shape.rewrite or (lambda event: event)
    due: dict[int, str] = {}
    for number, (name, event, click_chance) in enumerate(shape.impressions(shape, rng)):
        if shape.bad_share and rng.random() < shape.bad_share:
            yield "bad", name, encode({"impression_id": name, "arm": "arm-0"})
            continue
        yield "impression", name, encode(rewrite(event))
        if rng.random() < click_chance:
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


_MAPPED = {"topics": ["NAMESPACE.ad-events"], "fields": {"impression_id": ["req", "slot"]}}
_PADDING = {f"unused_{number}": f"some text that nothing reads, number {number}" for number in range(36)}

# An ad network that forwards its decisions unchanged.
HEADLINE = Shape(impressions=_decided, arms=3000, definition={"conversions": {"window": "7d"}})
# The least that an impression can say. The shapes below vary it.
TIDY = Shape()
# Nearly every impression falls in a cell of its own.
MANY_CELLS = Shape(
    arms=1000,
    segments=1000,
    impression_fields=lambda rng: {
        "position": rng.randrange(10),
        "eligible_digest": f"list-{rng.randrange(200)}",
    },
)
OTHER_SHAPES = {
    "producers' own units": Shape(impression_fields=lambda rng: {"unit": f"user-{rng.randrange(_UNITS)}"}),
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
