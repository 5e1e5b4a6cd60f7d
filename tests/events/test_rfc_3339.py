"""Leap seconds, and `t` and `z` in lower case, wherever a time is read."""

import httpx
import numpy as np
import pytest

from stream_bandit import Publisher
from stream_bandit.counts import columns
from stream_bandit.events.timing import event_times
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.operations.install import parse_start
from stream_bandit.times import parse_time
from tests.events.reading import decode, decoder_for
from tests.support import traffic
from tests.support.rfc_3339 import NOT_TIMES, RFC_3339


@pytest.mark.parametrize("field", ["timestamp", "at"])
@pytest.mark.parametrize("kind", ["impressions", "clicks"])
def test_in_events(kind, field):
    decoder = decoder_for(
        f"bandit.{kind}", **{kind: {"fields": {} if field == "timestamp" else {"timestamp": field}}}
    )
    stamps = [*filter(None, NOT_TIMES), *RFC_3339, None]
    events = [{"impression_id": str(stamp), "experiment": "e", "arm": "a", field: stamp} for stamp in stamps]
    decoded = decode(decoder, events)
    read = getattr(decoded, kind)
    times = event_times(read.timestamp, np.full(len(read.timestamp), 5)).tolist()
    assert dict(zip(read.impression_id, times, strict=True)) == RFC_3339 | {"None": 5}
    assert [f"`{field}`" in reason for reason in decoded.reasons_at.values()] == [True] * (
        len(stamps) - len(times)
    )


@pytest.mark.parametrize(("text", "moment"), RFC_3339.items())
def test_in_definitions_and_flags(text, moment):
    period = {"start": text, "end": "2018-01-01"}
    experiment = parse_experiment({"name": "e", "arms": [{"name": "a", **period}], "excluded": [period]})
    assert experiment.arms[0].start == experiment.excluded[0].start == parse_start(text) == moment


@pytest.mark.parametrize("text", NOT_TIMES)
def test_what_is_no_time_is_still_refused(text):
    with pytest.raises(ValueError, match="expected a time"):
        parse_time(text)


def test_through_kafka(deployment):
    traffic.prepare(deployment, partitions=1)
    deployment.start("consume")
    events = [{"impression_id": text, "timestamp": text} for text in RFC_3339]
    deployment.send("impressions", [event | {"experiment": "banner", "arm": "a"} for event in events])
    deployment.send("clicks", events)
    assert deployment.drain()["events"]["dead_letters"] == 0
    assert traffic.counted(deployment, columns.CLICKS) == {("banner", "a"): len(RFC_3339)}


def test_over_http_and_by_the_publisher(deployment):
    traffic.prepare(deployment, partitions=1)
    deployment.start("consume")
    shown = [{"impression_id": at, "timestamp": at, "experiment": "banner", "arm": "a"} for at in RFC_3339]
    httpx.post(f"{deployment.serve()}/v1/impressions", json=shown, timeout=30).raise_for_status()
    with Publisher(deployment.settings.kafka_bootstrap, deployment.namespace) as publisher:
        for text in RFC_3339:
            publisher.click(text, timestamp=text)
    deployment.drain()
    assert traffic.counted(deployment, columns.CLICKS) == {("banner", "a"): len(RFC_3339)}
