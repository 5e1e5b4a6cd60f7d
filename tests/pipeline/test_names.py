"""Any name that `apply` accepts works everywhere, in every role that a name has."""

import csv
import io
import json
import random
import string

import httpx
import yaml

from stream_bandit import Decider, limits
from stream_bandit.kafka.allocations import read_allocations
from tests.service.calls import path_of
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

AWKWARD = [
    'screen 6"',
    "a\\",
    "%22",
    "a/b",
    "a/arms/b",
    "..",
    "{x}",
    "[/b]",
    "=1+1",
    "-x",
    "null",
    "1",
    "self",
    " ",
    "a=b, c",
]
ALPHABET = string.punctuation + "".join(map(chr, range(33))) + "a0\x7f\x85\u2028\u202e\ufeff\uffffé名🙂"


def names():
    rng = random.Random(0)
    letters = rng.sample(ALPHABET, len(ALPHABET))
    # Every awkward character is in one name, and the longest has them all.
    drawn = ["".join(letters[first : first + 6]) for first in range(0, len(letters), 6)]
    return [*AWKWARD, *drawn, "a\0", "".join(rng.choices(ALPHABET, k=limits.NAME_LENGTH - 1))]


def experiments_named(name):
    rewarded = {"reward": "outcome", "outcomes": {name: 1}, "window": "1s"}
    arms = [{"name": name, "attributes": {name: name}}, "a"]
    return [
        {"name": name, "arms": [name, "a"], "segment_by": [name], **rewarded},
        {
            "name": f"{name}+",
            "arms": arms,
            "features": {name: "categorical", f"{name}+": "numeric"},
            **rewarded,
        },
    ]


def test_any_name_is_served_counted_learned_reported_and_moved(deployment, servers, tmp_path):
    deployment.init(partitions=2)
    by_experiment = {one["name"]: name for name in names() for one in experiments_named(name)}
    listed = [one for name in names() for one in experiments_named(name)]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump({"experiments": listed}))
    deployment.cli("apply", tmp_path / "all.yaml")
    consumer = deployment.start("consume")
    redis_url = deployment.settings.redis_url.get_secret_value()

    with (
        httpx.Client(base_url=deployment.serve(), timeout=60) as http,
        Decider(redis_url, deployment.namespace) as decider,
    ):
        requests = {}
        for experiment, name in by_experiment.items():
            requests[experiment] = request = {
                "context": {name: name, f"{name}+": 1.5},
                "placement": name,
                "arms": [name, "a"],
            }
            shown = http.post("/v1/decide", json={"experiment": experiment, "count": 200, **request}).json()[
                "decisions"
            ]
            assert shown[0]["context"][name] == name
            shown = [one | {"timestamp": 1_700_000_000} for one in shown]
            clicks = [one | {"outcome": name} for one in shown if one["arm"] == name]
            for route, events in (("impressions", shown), ("clicks", clicks)):
                http.post(f"/v1/{route}", json=events).raise_for_status()
        assert deployment.drain()["events"]["impressions"] == 200 * len(listed)

        for experiment, name in by_experiment.items():

            def has_learned(experiment=experiment, name=name):
                return (
                    sum(
                        one.arm == name
                        for one in decider.decide_many(experiment, 100, **requests[experiment])
                    )
                    > 90
                )

            wait_until(has_learned, 60)
            http.get("/dashboard/experiment", params={"name": experiment}).raise_for_status()
            changed = http.patch(path_of(experiment, name).replace(".", "%2E"), json={"payload": name})
            assert changed.is_success, (name, changed.text)
        http.get("/dashboard/experiments").raise_for_status()
        http.get("/metrics").raise_for_status()
    wait_until(
        lambda: (
            {stored.definition.name for stored, _ in read_allocations(deployment.settings)}
            == {*by_experiment}
        )
    )

    def clicks_in(one):
        reports = json.loads(one.cli("report", "--all", "--json").stdout)["reports"]
        return {
            (report["experiment"], arm["arm"]): arm["clicks"] for report in reports for arm in report["arms"]
        }

    clicks = clicks_in(deployment)
    assert {pair for pair, count in clicks.items() if count} == {*by_experiment.items()}
    assert "\x1b" not in deployment.cli("report", "--all").stdout
    assert len(list(csv.reader(io.StringIO(deployment.cli("report", "--all", "--csv").stdout)))) == 1 + len(
        clicks
    )
    deployment.cli("export", tmp_path / "all.json")
    with Deployment(*servers, tmp_path) as moved:
        moved.init(partitions=1)
        moved.cli("import", tmp_path / "all.json")
        assert clicks_in(moved) == clicks
    assert deployment.status()["problems"] == []
    assert '"level": "error"' not in consumer.logs()
