"""Leap seconds, and `t` and `z` in lower case, wherever a time is read."""

import json

import numpy as np
import pytest

from stream_bandit.counts import columns
from stream_bandit.events.decoding import make_decoder
from stream_bandit.events.mapping import EventMapping
from stream_bandit.events.timing import event_times
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.operations.install import parse_start
from stream_bandit.times import parse_time
from tests.support import traffic
from tests.support.rfc_3339 import NOT_TIMES, RFC_3339


@pytest.mark.parametrize("field", ["timestamp", "at"])
@pytest.mark.parametrize("kind", ["impressions", "clicks"])
def test_in_events(kind, field):
    mapping = EventMapping(fields={} if field == "timestamp" else {"timestamp": field})
    decode = make_decoder(mapping, None) if kind == "impressions" else make_decoder(None, mapping)
    stamps = [*NOT_TIMES, *RFC_3339, None]
    events = [{"impression_id": str(stamp), "experiment": "e", "arm": "a", field: stamp} for stamp in stamps]
    decoded = decode([*(json.dumps(event).encode() for event in events), None])
    read = getattr(decoded, kind)
    assert [event.impression_id for event in read] == [*RFC_3339, "None"]
    assert event_times([event.timestamp for event in read], np.full(len(read), 5)).tolist() == [
        *RFC_3339.values(),
        5,
    ]
    assert all(f"`{field}`" in decoded.reasons_at[place] for place in range(len(NOT_TIMES)))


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
