import httpx
import pytest

from stream_bandit import limits
from tests.service.calls import create, path_of, records, refusal

IMPRESSION = {"impression_id": "a1", "experiment": "ads", "arm": "blue"}


def test_kafka_has_the_events_once_they_are_accepted(http, shared):
    one = IMPRESSION | {"impression_id": "accepted", "timestamp": "2027-01-02T03:04:05Z"}
    assert (
        http.post("/v1/impressions", json=one | {"payload": "dropped", "position": None}).status_code == 202
    )
    clicks = [{"impression_id": "accepted", "value": 2.5}, {"impression_id": 7}]
    assert http.post("/v1/clicks", json=clicks).status_code == 202
    assert http.post("/v1/clicks", json=[]).json() == {"accepted": 0}
    assert one in records(shared, "impressions")
    assert [click for click in records(shared, "clicks") if click in clicks] in (clicks, clicks[::-1])


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        ({"impression_id": "b", "experiment": "ads"}, "[1].arm"),
        (IMPRESSION | {"arm": 10**limits.NAME_LENGTH}, "[1].arm"),
        (IMPRESSION | {"experiment": -(10 ** (limits.NAME_LENGTH - 1))}, "[1].experiment"),
        (IMPRESSION | {"placement": 10**limits.NAME_LENGTH}, "[1].placement"),
        (IMPRESSION | {"impression_id": 10**limits.ID_LENGTH}, "[1].impression_id"),
        (IMPRESSION | {"propensity": 2}, "[1].propensity"),
        (IMPRESSION | {"timestamp": "yesterday"}, "[1].timestamp"),
        (IMPRESSION | {"context": {"page": "x" * limits.EVENT_BYTES}}, "[1].context"),
    ],
)
def test_one_bad_event_refuses_the_whole_array(http, shared, bad, field):
    good = IMPRESSION | {"impression_id": "refused"}
    assert refusal(http.post("/v1/impressions", json=[good, bad])) == (422, field)
    assert good not in records(shared, "impressions")


def test_integers_are_held_to_the_length_of_their_text(http):
    name, long_name, long_id = create(http, arms="auto"), 10**limits.NAME_LENGTH, 10**limits.ID_LENGTH
    ask, click = {"experiment": name, "arms": [1]}, {"impression_id": 1}
    for path, body, field in [
        ("clicks", lambda less: click | {"outcome": long_name - less}, "outcome"),
        ("clicks", lambda less: click | {"event_id": long_id - less}, "event_id"),
        ("decide", lambda less: ask | {"arms": [1, long_name - less]}, "arms[1]"),
        ("decide", lambda less: ask | {"placement": long_name - less}, "placement"),
        ("decide", lambda less: ask | {"unit": long_id - less}, "unit"),
    ]:
        assert refusal(http.post(f"/v1/{path}", json=body(0))) == (422, field)
        assert http.post(f"/v1/{path}", json=body(1)).is_success


def test_only_declared_context_reaches_kafka(http, shared):
    segmented, contextual = create(http, segment_by=["device"]), create(http, features={"age": "numeric"})
    plain, archived = create(http), create(http, segment_by=["device"])
    http.delete(path_of(archived))
    # Not through this service, which may not have seen it yet.
    shared.apply([{"name": "just-applied", "arms": ["a"], "segment_by": ["device", "country"]}])
    kept = {
        "just-applied": {"device": "tv"},
        segmented: {"device": "tv"},
        contextual: {"age": 31},
        archived: {"device": "tv"},
        plain: None,
        "not-defined": None,
    }
    context = {"device": "tv", "age": 31, "email": "x@example.com"}
    events = [
        {"impression_id": "private", "experiment": name, "arm": "a", "context": context} for name in kept
    ]
    assert http.post("/v1/impressions", json=events).json() == {"accepted": len(kept)}
    written = [one for one in records(shared, "impressions") if one["impression_id"] == "private"]
    assert {one["experiment"]: one.get("context") for one in written} == kept


def test_too_many_events_are_refused(http):
    clicks = [{"impression_id": 1}] * (limits.EVENTS_PER_REQUEST + 1)
    assert refusal(http.post("/v1/clicks", json=clicks)) == (413, "body")


def test_a_topic_that_is_read_in_another_shape_is_not_written(deployment):
    deployment.init()
    deployment.configure(
        impressions={"fields": {"arm": "ad.creative"}}, clicks={"topics": ["theirs"], "where": {"a": 1}}
    )
    with httpx.Client(base_url=deployment.serve(), timeout=30) as http:
        assert refusal(http.post("/v1/impressions", json=IMPRESSION)) == (409, "impressions")
        assert http.post("/v1/clicks", json={"impression_id": "a1"}).status_code == 202
