import json
import shutil
import subprocess

import jsonschema
import msgspec
import numpy as np
import pytest

from stream_bandit.decisions.allocation import build_allocation, snapshot_in
from stream_bandit.errors import BanditError
from stream_bandit.experiments.changes import with_arm
from stream_bandit.kafka.allocations import read_allocations
from tests.decisions.given import NOW, posterior_after, stored_experiment
from tests.examples.vectors import DOCS, SCHEMA, VECTORS, expected_of, schema
from tests.service.calls import records
from tests.support.waiting import wait_until

GO_EXAMPLE = DOCS.parent / "examples" / "go"
needs_go = pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
vectors = json.loads(VECTORS.read_text())


def allocation_after(clicks, **fields):
    stored = stored_experiment(**fields)
    posterior = posterior_after(stored.definition, clicks)
    return msgspec.json.encode(build_allocation(stored, posterior, NOW, np.random.default_rng(0)))


def test_the_schema_and_vectors_are_what_the_serving_code_gives():
    assert json.loads(SCHEMA.read_text()) == schema()
    for allocation in vectors["allocations"].values():
        jsonschema.validate(allocation, schema())
    for case in vectors["cases"]:
        assert case == case | expected_of(vectors["allocations"][case["allocation"]], case["request"])


def test_a_vector_that_can_be_checked_on_paper():
    # Green outranks red in three rankings of four, and the floor is 0.03.
    [case] = [case for case in vectors["cases"] if case["name"] == "the leader is not eligible"]
    assert case["propensities"] == [pytest.approx({"green": 0.97 * 0.75 + 0.015, "red": 0.97 * 0.25 + 0.015})]


def test_a_stored_allocation_still_starts_a_service_and_another_format_is_refused():
    stored, posterior = snapshot_in(json.dumps(vectors["allocations"]["plain"]).encode())
    assert posterior.estimates(stored.definition, ["blue", "green"], "").mean == pytest.approx(
        [0.03, 0.02], abs=0.005
    )
    with pytest.raises(BanditError, match="format 2"):
        snapshot_in(b'{"format": 2}')


def test_shares_follow_from_the_rankings_in_each_segment():
    clicks = {("a", "os=x"): 80, ("b", "os=x"): 5, ("a", "os=y"): 5, ("b", "os=y"): 80}
    allocation = json.loads(allocation_after(clicks, arms=["a", "b"], segment_by=["os"]))
    for value, leader in [("x", "a"), ("y", "b")]:
        shares = allocation["segments"][f"os={value}"]["shares"]
        assert [pytest.approx(shares)] == expected_of(allocation, {"now": NOW, "context": {"os": value}})[
            "propensities"
        ]
        assert shares[leader] > 0.95


def test_auto_arms_are_ranked_once_they_have_been_seen():
    assert json.loads(allocation_after({"x": 80, "y": 5}, arms="auto"))["shares"]["x"] > 0.95


def test_many_arms_and_segments_still_fit_in_a_message():
    clicks = {(str(arm), f"site={site}"): 20 for arm in range(200) for site in range(100)}
    assert len(allocation_after(clicks, arms=list(range(200)), segment_by=["site"])) < 4_000_000


@needs_go
def test_the_go_example_passes_the_vectors():
    subprocess.run(["go", "test", "-count=1", "."], cwd=GO_EXAMPLE, check=True)


@needs_go
def test_the_go_example_decides_from_a_fresh_allocation():
    allocation = allocation_after({"a": 200, "b": 90, "c": 1}, floor=0)
    done = subprocess.run(
        ["go", "run", ".", "b", "c"], cwd=GO_EXAMPLE, input=allocation, capture_output=True, check=True
    )
    assert (
        json.loads(done.stdout).items()
        >= {"experiment": "ads", "arm": "b", "propensity": pytest.approx(1)}.items()
    )


def test_the_consumer_publishes_fits_pauses_and_archiving(deployment):
    deployment.init()
    deployment.apply([{"name": "ads/1", "arms": ["a", "b"]}])
    deployment.start("consume")

    def published():
        with deployment.store.client() as redis:
            return json.loads(
                redis.get(f"{deployment.namespace}:{{{deployment.namespace}}}:allocation:ads/1") or "{}"
            )

    jsonschema.validate(wait_until(published, 30), schema())
    deployment.send(
        "impressions", ({"impression_id": n, "experiment": "ads/1", "arm": "ab"[n % 2]} for n in range(400))
    )
    deployment.send("clicks", ({"impression_id": n} for n in range(0, 200, 2)))
    wait_until(lambda: published()["shares"]["a"] > 0.95, 30)
    deployment.editor.update("ads/1", lambda one: with_arm(one, "a", {"paused": True}))
    wait_until(lambda: published()["shares"] == {"b": 1.0}, 10)
    archived = deployment.editor.set_archived("ads/1", True).after
    wait_until(lambda: published()["archived"] and published() in records(deployment, "allocations"), 10)
    assert published()["arms"] == []
    assert [stored for stored, _ in read_allocations(deployment.settings)] == [archived]
