import httpx
import pytest

from stream_bandit import limits
from tests.service.calls import records, refusal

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
        (IMPRESSION | {"propensity": 2}, "[1].propensity"),
        (IMPRESSION | {"timestamp": "yesterday"}, "[1].timestamp"),
        (IMPRESSION | {"context": {"page": "x" * limits.EVENT_BYTES}}, "[1].context"),
    ],
)
def test_one_bad_event_refuses_the_whole_array(http, shared, bad, field):
    good = IMPRESSION | {"impression_id": "refused"}
    assert refusal(http.post("/v1/impressions", json=[good, bad])) == (422, field)
    assert good not in records(shared, "impressions")


def test_too_many_events_are_refused(http):
    clicks = [{"impression_id": 1}] * (limits.EVENTS_PER_REQUEST + 1)
    assert refusal(http.post("/v1/clicks", json=clicks)) == (413, "body")


def test_a_topic_that_is_read_in_another_shape_is_not_written(deployment):
    deployment.init()
    deployment.configure(
        impressions={"fields": {"arm": "ad.creative"}}, clicks={"topics": ["theirs"], "where": {"a": 1}}
    )
    with httpx.Client(base_url=deployment.serve()) as http:
        assert refusal(http.post("/v1/impressions", json=IMPRESSION)) == (409, "impressions")
        assert http.post("/v1/clicks", json={"impression_id": "a1"}).status_code == 202
