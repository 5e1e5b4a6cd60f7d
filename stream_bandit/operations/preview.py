"""`preview`: what the newest messages of the source topics would become. It commits nothing, and writes nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from difflib import get_close_matches
from typing import Any

import msgspec
import numpy as np

from stream_bandit import times
from stream_bandit.consumer.envelopes import Envelopes
from stream_bandit.consumer.labelling import IGNORED, Labeller
from stream_bandit.consumer.packing import pack
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.events.decoding import Decoded, Decoder, formats_of
from stream_bandit.events.formats.base import Registry
from stream_bandit.events.mapped import text_of
from stream_bandit.events.mapping import EACH, HEADERS
from stream_bandit.events.values import opened
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.unlisted import describe_unlisted
from stream_bandit.kafka.cluster import Cluster, Partition, partitions_of
from stream_bandit.kafka.reader import scan
from stream_bandit.kafka.registry import make_registry
from stream_bandit.operations.dead_letters import Excerpts
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import watch_experiments

# So many messages are searched for the paths and values that a typo may have meant.
_SEARCHED = 200
_DEEPEST = 6


class Reading(msgspec.Struct, omit_defaults=True):
    # "impression", "click", "conversion", "ignored" or "dead letter".
    kind: str
    event: dict[str, Any] | None = None
    reason: str | None = None


class Previewed(msgspec.Struct):
    partition: int
    offset: int
    excerpt: str
    becomes: list[Reading]


class Match(msgspec.Struct):
    setting: str
    matched: int
    tried: int
    # Where nothing matched: what the messages have instead.
    hint: str | None


class TopicPreview(msgspec.Struct):
    topic: str
    counts: dict[str, int]
    matches: list[Match]
    messages: list[Previewed]


class Preview(msgspec.Struct):
    topics: list[TopicPreview]
    clicks: int
    clicks_with_impression: int
    problems: list[str]


def preview(settings: Settings, newest: int) -> Preview:
    """Up to `newest` messages of each topic. It needs neither `init` nor Redis."""
    cluster, registry = Cluster(settings), make_registry(settings)
    topics = cluster.topics(settings.source_topics)
    # An account may have no right to a topic that it does not use.
    with suppress(BanditError):
        topics |= cluster.topics([settings.topic.conversions])
    own = settings.topic.impressions, settings.topic.clicks, settings.topic.conversions
    problems = [
        f"topic {name} does not exist" for name in settings.source_topics if name not in (*topics, *own)
    ]
    with closing(Store(settings, timeout_seconds=2)) as store:
        definitions, shown = watch_experiments(store), []
        labeller = Labeller(settings, definitions)
        try:
            labeller.refresh()
        except Unavailable as error:
            problems.append(f"experiments and arms were not checked, since {error}")
    for name, topic in topics.items():
        decoder = Decoder(settings.mappings_of(name), registry)
        if messages := _newest(settings, cluster, partitions_of({name: topic}), newest):
            outcomes = _outcomes(messages, decoder, labeller if definitions.current else None)
            shown.append(_topic_preview(settings, registry, messages, outcomes, decoder))
        elif name not in own:
            problems.append(f"topic {name} has no messages")

    outcomes = [message.becomes for topic in shown for message in topic.messages]
    impressions, clicks, conversions = (
        [one.event for each in outcomes for one in each if one.kind == kind and one.event]
        for kind in ("impression", "click", "conversion")
    )
    ids = {str(event["impression_id"]) for event in impressions}
    joined = sum(str(event["impression_id"]) in ids for event in clicks)
    problems += _problems(shown, impressions, len(clicks), joined, definitions.current)
    if conversions and impressions and not any(one.keys() & {"unit", "unit_hash"} for one in impressions):
        problems.append("no impression has a `unit` or `unit_hash`, so no conversion could be credited")
    return Preview(shown, len(clicks), joined, problems)


def _newest(settings: Settings, cluster: Cluster, partitions: list[Partition], count: int) -> list[Any]:
    """Oldest first. Any one partition may have them all."""
    beginnings, ends = cluster.beginnings(partitions), cluster.ends(partitions)
    starts = {at: max(beginnings[at], end - count) for at, end in ends.items()}
    messages = scan(settings, starts, ends)
    return sorted(messages, key=lambda message: (message.timestamp()[1], message.offset()))[-count:]


def _outcomes(messages: list[Any], decoder: Decoder, labeller: Labeller | None) -> list[list[Reading]]:
    """Without a labeller there are no experiments yet, and only the events' shapes are checked."""
    values = [message.value() for message in messages]
    decoded = decoder.decode(values, messages, labeller.uses if labeller else lambda *_: False)
    rows, reasons = _events_by_row(decoded), decoded.reasons_at
    if labeller:
        stamps = np.array([message.timestamp()[1] for message in messages])
        packed = pack(
            decoded, Envelopes(np.arange(len(messages)), stamps, np.full(len(stamps), times.now())), labeller
        )
        reasons = packed.reasons
        for row in decoded.impressions_at[packed.rows.label[decoded.impressions_at] == IGNORED].tolist():
            rows[row] = Reading(
                "ignored", reason=labeller.why_dead(str((rows[row].event or {})["experiment"]))
            )
    for row, reason in reasons.items():
        rows[row] = Reading("dead letter", reason=reason)
    stops = decoded.sizes.cumsum().tolist()
    return [rows[stop - size : stop] for stop, size in zip(stops, decoded.sizes.tolist(), strict=True)]


def _events_by_row(decoded: Decoded) -> list[Reading]:
    rows = [Reading("ignored")] * int(decoded.sizes.sum())
    for kind, columns, places in (
        ("impression", *decoded[0:2]),
        ("click", *decoded[2:4]),
        ("conversion", *decoded[4:6]),
    ):
        for place, *values in zip(places.tolist(), *columns, strict=True):
            named = zip(columns._fields, values, strict=True)
            rows[place] = Reading(
                kind, {name: value for name, value in named if value is not None and value is not False}
            )
    return rows


def _topic_preview(
    settings: Settings,
    registry: Registry | None,
    messages: list[Any],
    outcomes: list[list[Reading]],
    decoder: Decoder,
) -> TopicPreview:
    topic, excerpts = messages[0].topic(), Excerpts(settings)
    seen = _values_by_path(settings, registry, messages[-_SEARCHED:])
    return TopicPreview(
        topic,
        dict(Counter(one.kind for each in outcomes for one in each)),
        [
            Match(what, one.found, one.tried, None if one.found else _hint(one.path, seen))
            for what, one in sorted(decoder.matches.items())
        ],
        [
            Previewed(message.partition(), message.offset(), excerpts.of(topic, message.value()), becomes)
            for message, becomes in zip(messages, outcomes, strict=True)
        ],
    )


def _values_by_path(
    settings: Settings, registry: Registry | None, messages: list[Any]
) -> dict[str, Counter[str]]:
    formats = formats_of(settings.mappings_of(messages[0].topic()), registry)
    parts = formats.parse([message.value() for message in messages], np.arange(len(messages)))
    headers = ({HEADERS: {name: text_of(value) for name, value in one.headers() or ()}} for one in messages)
    seen: dict[str, Counter[str]] = {}
    for whole in (*(one for part in parts for one in part.values.items), *headers):
        for path, value in _leaves(whole, ()):
            seen.setdefault(path, Counter())[str(value)[:40]] += 1
    return seen


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    value = opened(value)
    if len(path) < _DEEPEST and isinstance(value, dict | list):
        for step, one in value.items() if isinstance(value, dict) else ((EACH, one) for one in value):
            yield from _leaves(one, (*path, str(step)))
    elif value is not None:
        yield ".".join(path), value


def _hint(path: str, seen: dict[str, Counter[str]]) -> str | None:
    if path in seen:
        return f"`{path}` has {', '.join(value for value, _ in seen[path].most_common(5))}"
    meant = [one for one in seen if one.endswith(f".{path}")] or get_close_matches(path, seen, 1)
    return f"is it `{meant[0]}`?" if meant else None


def _problems(
    shown: list[TopicPreview],
    impressions: list[dict[str, Any]],
    clicks: int,
    joined: int,
    experiments: dict[str, StoredExperiment],
) -> Iterator[str]:
    for topic in shown:
        for match in topic.matches:
            if match.tried and not match.matched:
                yield f"no message in {topic.topic} matches `{match.setting}`" + (
                    f": {match.hint}" if match.hint else ""
                )
        reasons = Counter(one.reason for message in topic.messages for one in message.becomes if one.reason)
        for reason, count in reasons.most_common(5):
            yield f"{count:,} in {topic.topic} would not be counted: {reason}"
    if not impressions:
        yield "no message becomes an impression"
    elif clicks and not joined:
        yield "no click found its impression among these messages: check that both carry the same impression_id"
    arms: dict[str, set[str]] = {}
    for event in impressions:
        arms.setdefault(str(event["experiment"]), set()).add(str(event["arm"]))
    for name in arms.keys() & experiments.keys():
        if warning := describe_unlisted(experiments[name].definition, arms[name]):
            yield f"experiment {name!r}: {warning}"
