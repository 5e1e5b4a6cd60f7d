"""A unit leaves the service, `Decider` and `Publisher` only as its hash, and as the same one."""

import json

import pytest

from stream_bandit import Decider, InvalidInput, Publisher
from stream_bandit.store.units import read_unit_hasher
from tests.service.calls import create, decide, metric, records, refusal
from tests.support.waiting import wait_until

UNIT = "ann@example.com"


@pytest.fixture
def hashed(shared):
    return read_unit_hasher(shared.store).text(UNIT)


def written(shared, topic, field, value):
    found = records(shared, topic)
    assert UNIT not in json.dumps(found)
    return [one for one in found if one.get(field) == value]


def test_every_decision_for_a_unit_carries_its_hash(http, shared, hashed):
    plain, sticky = create(http), create(http, sticky="1h")
    made = decide(http, plain, unit=UNIT, slots=2, count=2) + decide(http, sticky, unit=UNIT, count=2)
    assert [one["unit_hash"] for one in made] == [hashed] * 6
    assert made[-1]["repeat"]
    assert "unit_hash" not in decide(http, plain)[0]
    assert (
        wait_until(lambda: written(shared, "decisions", "impression_id", made[0]["impression_id"]))
        == made[:1]
    )

    with Decider(shared.settings.redis_url.get_secret_value(), shared.namespace) as decider:
        local = [decider.decide(plain, unit=UNIT), *decider.decide_many(plain, unit=UNIT, slots=2)]
        assert [one.unit_hash for one in local] == [hashed] * 3
        assert decider.decide(plain, unit=0).unit_hash == decide(http, plain, unit="0")[0]["unit_hash"]
        assert decider.decide(plain).unit_hash is decider.decide(plain, unit="").unit_hash is None


def test_events_are_written_with_the_hash_alone(http, shared, hashed):
    name = create(http)
    own = {"impression_id": 1, "experiment": name, "arm": "a"}
    [decision] = decide(http, name, unit=UNIT)
    order = {"event_id": name, "value": 9.5, "arms": ["a"]}
    assert http.post("/v1/impressions", json=[decision, own | {"unit": UNIT}, own | {"unit": ""}]).is_success
    assert http.post("/v1/conversions", json=order | {"unit": UNIT}).status_code == 202
    assert http.post("/v1/conversions", json=[order | {"unit_hash": hashed}]).json() == {"accepted": 1}
    with Publisher(shared.settings.kafka_bootstrap, shared.namespace) as publisher:
        publisher.impression(decision)
        publisher.impression(own, unit=UNIT)
        publisher.conversion(UNIT, **order)
        publisher.conversion(unit_hash=hashed, **order)
        with pytest.raises(InvalidInput, match=r"^unit: is required"):
            publisher.conversion("", **order)

    impressions = written(shared, "impressions", "experiment", name)
    assert sorted(one.get("unit_hash", "") for one in impressions) == ["", *[hashed] * 4]
    assert not any("unit" in one for one in impressions)
    assert written(shared, "conversions", "event_id", name) == [order | {"unit_hash": hashed}] * 4
    assert metric(http, "http_events_total", kind="conversions") == [2]
    assert "/v1/conversions" in http.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        ({"value": 1}, "[1].unit"),
        ({"unit": 10**1024}, "[1].unit"),
        ({"unit_hash": "not-sixteen-hex!"}, "[1].unit_hash"),
        ({"unit": 1, "arms": "a"}, "[1].arms"),
    ],
)
def test_a_bad_conversion_is_refused_by_its_field(http, bad, field):
    assert refusal(http.post("/v1/conversions", json=[{"unit": 1}, bad])) == (422, field)
