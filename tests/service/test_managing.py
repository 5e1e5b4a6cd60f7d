from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.calls import create, decide, path_of, refusal


def test_what_get_returns_can_be_put_back(http):
    arms = [{"name": "a", "payload": {"n": [1]}, "start": "2020-01-01"}, "b"]
    path = path_of(create(http, arms=arms, window="90m", sticky="7d", holdout={"arm": "a", "share": 0.1}))
    read = http.get(path)
    assert read.json()["window"] == "90m"
    again = http.put(path, content=read.content, headers={"If-Match": read.headers["etag"]})
    assert (again.status_code, again.headers["etag"]) == (200, read.headers["etag"])
    assert read.json() in http.get("/v1/experiments").json()["experiments"]


def test_a_stale_etag_changes_nothing(http):
    name = create(http)
    stale = {"If-Match": http.get(path_of(name)).headers["etag"]}
    assert http.put(path_of(name), json={"arms": ["x"]}, headers=stale).status_code == 200
    assert refusal(http.put(path_of(name), json={"arms": ["y"]}, headers=stale)) == (412, "If-Match")
    assert refusal(http.patch(path_of(name, "y"), json={}, headers=stale)) == (412, "If-Match")
    assert refusal(http.delete(path_of(name), headers=stale)) == (412, "If-Match")
    only_new = {"If-None-Match": "*"}
    assert refusal(http.put(path_of(name), json={"arms": ["y"]}, headers=only_new)) == (412, "If-None-Match")
    assert {one["arm"] for one in decide(http, name, count=20)} == {"x"}


def test_a_pause_takes_effect_at_once_and_overrides_every_share(http):
    name = create(
        http, arms=[{"name": "a", "min_share": 0.4}, "b"], holdout={"arm": "a", "share": 0.4}, floor=0.1
    )
    decide(http, name, count=100)
    assert http.patch(path_of(name, "a"), json={"paused": True}).json()["arms"][0]["min_share"] == 0.4
    assert {(one["arm"], one["propensity"]) for one in decide(http, name, count=100)} == {("b", 1.0)}
    http.patch(path_of(name, "b"), json={"paused": True})
    assert refusal(http.post("/v1/decide", json={"experiment": name})) == (422, "arms")


def test_simultaneous_patches_all_stand(http):
    name = create(http)
    added = [f"new-{index}" for index in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda arm: http.patch(path_of(name, arm), json={}).status_code, added)) == {200}
    assert {arm["name"] for arm in http.get(path_of(name)).json()["arms"]} == {"a", "b", "c", *added}


def test_deleting_archives_and_putting_restores(http):
    name = create(http)
    assert http.delete(path_of(name)).status_code == 204
    assert refusal(http.post("/v1/decide", json={"experiment": name})) == (404, "experiment")
    assert refusal(http.get(path_of(name))) == (404, "experiment")
    assert refusal(http.patch(path_of(name, "a"), json={})) == (404, "experiment")
    assert name in [one["name"] for one in http.get("/v1/experiments?archived=true").json()["experiments"]]
    assert decide(http, create(http, name))


def test_a_change_of_meaning_needs_a_reset(http):
    path, revenue = path_of(create(http)), {"arms": ["a"], "reward": "revenue"}
    assert refusal(http.put(path, json=revenue)) == (409, "reward")
    assert http.put(f"{path}?reset=true", json=revenue).json()["reward"] == "revenue"


def test_bad_changes_name_their_field(http):
    name = create(http)
    assert refusal(http.put(path_of(name), json={"arms": ["a"], "floor": 2})) == (422, "floor")
    assert refusal(http.put(path_of(name), json={"name": "other", "arms": ["a"]})) == (422, "name")
    assert refusal(http.put(path_of(name), json={"arms": ["a"], "window": "29d"})) == (422, "window")
    assert refusal(http.patch(path_of(name, "a"), json={"pause": True})) == (422, "pause")
    assert refusal(http.patch(path_of(name, "a"), json={"name": "z"})) == (422, "name")
    assert refusal(http.delete(path_of("missing"))) == (404, "experiment")


@pytest.mark.parametrize(
    "name", ["a/b", "x/report", "x/arms/y", "<b>&\"'", "広告 🎈", "50%25 ?#", "a\tb", "{x}:*"]
)
def test_names_may_hold_any_text(http, name):
    create(http, name, arms=["plain"])
    assert http.patch(path_of(name, name), json={"payload": 1}).status_code == 200
    assert [arm["name"] for arm in http.get(path_of(name)).json()["arms"]] == ["plain", name]
    [decision] = decide(http, name, arms=[name])
    assert (decision["experiment"], decision["arm"]) == (name, name)
    assert [arm["arm"] for arm in http.get(f"{path_of(name)}/report", timeout=30).json()["arms"]].count(
        name
    ) == 1


@pytest.mark.parametrize(
    ("arms", "arm", "fields"),
    [
        (["a", "b"], "bb", {"paused": True}),
        (["a", "b"], "deleted", {"paused": False}),
        (["a", "b"], "bb", {"value": 5}),
        (["a", "été"], "Ete ", {"payload": 1}),
        ([{"name": "a", "value": 1}], "A", {"value": 5}),
        ([{"name": "a", "value": 1, "payload": 1}], "aa", {"value": 5}),
    ],
)
def test_a_slip_adds_no_arm_but_put_adds_any(http, arms, arm, fields):
    name = create(http, arms=arms)
    before = http.get(path_of(name)).json()
    assert refusal(http.patch(path_of(name, arm), json=fields)) == (404, "arm")
    assert http.get(path_of(name)).json() == before
    assert http.put(path_of(name, arm), json=fields).status_code == 201
    assert http.delete(path_of(name, arm)).json() == before
    assert refusal(http.delete(path_of(name, arm))) == (404, "arm")


def test_under_auto_any_name_can_be_paused(http):
    name = create(http, arms=["a"], auto_arms=True)
    assert len(http.patch(path_of(name, "b"), json={"paused": False}).json()["arms"]) == 1
    http.patch(path_of(name, "A"), json={"paused": True}).raise_for_status()
    assert {one["arm"] for one in decide(http, name, arms=["a", "A"], count=20)} == {"a"}


def test_put_replaces_an_arm_and_keeps_its_pause(http):
    name = create(http, arms=[{"name": "a", "value": 1, "paused": True}, "b"])
    replaced = http.put(path_of(name, "a"), json={"payload": 1})
    arm = replaced.json()["arms"][0]
    assert (replaced.status_code, arm["payload"], arm["value"], arm["paused"]) == (200, 1, None, True)


def test_changes_are_listed_and_reverted(http):
    path = path_of(name := create(http, arms=["a"]))
    stale = {"If-Match": http.get(path).headers["etag"]}
    http.patch(path_of(name, "b"), json={})
    http.delete(path)
    changes = http.get(f"{path}/history").json()["changes"]
    assert [(one["action"], one["by"], one["via"]) for one in changes] == [
        (action, "anonymous", "http") for action in ("created", "updated", "archived")
    ]
    assert http.get(f"{path}/history?last=1").json()["changes"] == changes[2:]
    assert len(http.post(f"{path}/revert").json()["arms"]) == 2
    assert refusal(http.post(f"{path}/revert", headers=stale)) == (412, "If-Match")
    assert refusal(http.post(f"{path}/revert", json={"to": changes[0]["version"]})) == (422, "body")
    http.post(f"{path}/revert", params={"to": changes[0]["version"]}).raise_for_status()
    assert {one["arm"] for one in decide(http, name, count=20)} == {"a"}
    assert refusal(http.get(f"{path_of('missing')}/history")) == (404, "experiment")
