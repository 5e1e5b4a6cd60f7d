from collections import Counter

import httpx
import jsonschema
import msgspec
import pytest

from stream_bandit import Decider, Decision, limits
from stream_bandit.events.shapes import Impression
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.published import write_posteriors
from stream_bandit.store.units import read_unit_hasher
from tests.decisions.given import FEATURES, assert_follow_their_propensities, contextual_posterior
from tests.service.calls import create, decide, metric, path_of, records, refusal
from tests.support.waiting import wait_until


def test_a_decision_is_a_valid_impression_and_is_published(http, shared):
    name = create(http, arms=[{"name": "a", "payload": {"image": "a.png"}}], segment_by=["device"])
    [decision] = decide(
        http, name, arms=["a"], context={"device": "phone", "email": "x@example.com"}, unit="u1"
    )
    assert decision == {
        "impression_id": decision["impression_id"],
        "experiment": name,
        "arm": "a",
        "propensity": 1.0,
        "position": 0,
        "payload": {"image": "a.png"},
        "holdout": False,
        "eligible_digest": "r00000000000000010000000000",
        "rate": 0.5,
        "context": {"device": "phone"},
        "unit_hash": read_unit_hasher(shared.store).text("u1"),
    }
    assert msgspec.convert(decision, Impression).arm == "a"
    wait_until(lambda: decision in records(shared, "decisions"))
    assert metric(http, "decisions_total", experiment=name) == [1]


def test_batches_and_slates(http):
    name = create(http)
    decisions = decide(http, name, slots=2, count=500)
    assert [one["position"] for one in decisions] == [0, 1] * 500
    assert len({one["impression_id"] for one in decisions}) == 1000
    assert all(top["arm"] != below["arm"] for top, below in zip(decisions[::2], decisions[1::2], strict=True))
    assert sorted(one["arm"] for one in decide(http, name, slots=5)) == ["a", "b", "c"]


def test_integers_are_names_and_null_is_absent(http):
    create(http, "2027", arms=[7, 8])
    [decision] = decide(http, 2027, arms=[7, "unlisted"], context=None, unit=None, slots=None, count=None)
    assert (decision["experiment"], decision["arm"]) == ("2027", "7")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"arms": []}, "arms"),
        ({"arms": ["unlisted"]}, "arms"),
        ({"arms": "a"}, "arms"),
        ({"arms": ["a", None]}, "arms[1]"),
        ({"arms": ["a"] * (limits.ARMS + 1)}, "arms"),
        ({"arm": ["a"]}, "arm"),
        ({"count": 0}, "count"),
        ({"count": 10_000, "slots": 2}, "count"),
        ({"slots": 1.5}, "slots"),
        ({"unit": "u" * (limits.ID_LENGTH + 1)}, "unit"),
        ({"context": {"device": ["phone"]}}, "context.device"),
        ({"context": dict.fromkeys(map(str, range(limits.CONTEXT_FIELDS + 1)))}, "context"),
        ({"experiment": None}, "experiment"),
    ],
)
def test_a_bad_request_names_its_field(http, fields, field):
    name = create(http, segment_by=["device"])
    assert refusal(http.post("/v1/decide", json={"experiment": name} | fields)) == (422, field)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"", (400, "body")),
        (b"experiment=x", (400, "body")),
        (b'{"experiment": "\xff"}', (400, "body")),
        (b"[]", (422, "body")),
        (b"{}", (422, "experiment")),
        (b'{"experiment": "missing"}', (404, "experiment")),
        (b'{"experiment": "x", "context": {"a": ' + b"[" * 100_000, (422, "body")),
        (b" " * (limits.DECIDE_BODY_BYTES + 1), (413, "body")),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused(http, body, expected):
    assert refusal(http.post("/v1/decide", content=body)) == expected


def test_a_body_in_chunks_is_read_up_to_the_limit(http):
    name = create(http)
    padded = [b" " * 100_000, b'{"experiment": "%b"}' % name.encode(), b" " * 100_000]
    assert http.post("/v1/decide", content=iter(padded)).status_code == 200
    assert refusal(http.post("/v1/decide", content=iter(padded * 6))) == (413, "body")


def test_other_errors_are_problem_documents_too(http):
    assert refusal(http.get("/v1/decide")) == (405, None)
    assert refusal(http.get("/v2")) == (404, None)
    assert refusal(http.get("/v1/experiments?archived=perhaps")) == (422, "archived")


def test_the_openapi_document_describes_what_is_served(http):
    document = http.get("/openapi.json").json()
    operation = document["paths"]["/v1/decide"]["post"]
    request = {"experiment": create(http, holdout={"arm": "a", "share": 0.5}), "arms": ["a", "b"], "count": 9}
    answer = http.post("/v1/decide", json=request).json()
    for part, value in [(operation["requestBody"], request), (operation["responses"]["200"], answer)]:
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.validate(value, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({}, schema)
    assert "//cdn" not in http.get("/docs").text
    assert http.get("/docs/assets/swagger-ui.css").status_code == 200


def test_clicks_move_traffic_to_the_better_arm(deployment):
    deployment.init()
    deployment.start("consume")
    with httpx.Client(base_url=deployment.serve(), timeout=30) as http:
        name = create(http)
        shown = decide(http, name, count=900)
        assert http.post("/v1/impressions", json=shown).status_code == 202
        clicks = [{"impression_id": one["impression_id"]} for one in shown if one["arm"] == "b"]
        assert http.post("/v1/clicks", json=clicks).json() == {"accepted": len(clicks)}
        events = deployment.drain()["events"]
        assert (events["impressions"], events["clicks"]) == (900, len(clicks))
        wait_until(lambda: Counter(one["arm"] for one in decide(http, name, count=200))["b"] > 180)
        assert metric(http, "posterior_fitted_timestamp_seconds", experiment=name)[0] > 0


def test_workers_share_metrics_and_pauses_but_not_ids_or_draws(deployment):
    deployment.init()
    deployment.configure(publish_decisions=False)
    deployment.apply([{"name": "ads", "arms": list("abcdefgh")}])
    with httpx.Client(
        base_url=deployment.serve("--workers", 2), headers={"Connection": "close"}, timeout=30
    ) as http:
        wait_until(lambda: metric(http, "service_ready") == [1, 1], 60)
        batches = [decide(http, "ads", count=30) for _ in range(40)]
        assert len({one["impression_id"] for batch in batches for one in batch}) == 1200
        assert len({"".join(one["arm"] for one in batch) for batch in batches}) == 40
        wait_until(lambda: metric(http, "decisions_total", experiment="ads") == [1200])

        http.patch(path_of("ads", "a"), json={"paused": True})
        ask = {"experiment": "ads", "arms": ["a"]}
        wait_until(lambda: all(http.post("/v1/decide", json=ask).status_code == 422 for _ in range(30)))
    assert deployment.processes[-1].stop() == 0
    assert records(deployment, "decisions") == []


def test_stopping_publishes_the_last_decisions(deployment):
    deployment.init()
    with httpx.Client(base_url=deployment.serve(), timeout=30) as http:
        decisions = decide(http, create(http), count=50)
    assert deployment.processes[-1].stop() == 0
    assert sorted(records(deployment, "decisions"), key=str) == sorted(decisions, key=str)


def test_features_reach_the_model_over_http_and_in_process(http, shared):
    name = create(http, arms=list("abcd"), features=FEATURES, floor=0.2)
    stored = read_experiment(shared.store, name)
    write_posteriors(shared.store, {stored.generation: contextual_posterior(stored.definition)})
    old = {"age": 60, "email": "x@example.com"}
    wait_until(lambda: Counter(one["arm"] for one in decide(http, name, context=old, count=100))["b"] > 60)
    over_http = msgspec.convert(decide(http, name, context=old, slots=2, count=3000), list[Decision])
    with Decider(shared.settings.redis_url.get_secret_value(), shared.namespace) as decider:
        in_process = [decider.decide(name, context=old) for _ in range(3000)]
    assert_follow_their_propensities(over_http + in_process, "abcd")
    assert over_http[0].context == in_process[0].context == {"age": 60}
    assert refusal(http.post("/v1/decide", json={"experiment": name, "context": {"age": "x"}})) == (
        422,
        "context.age",
    )
