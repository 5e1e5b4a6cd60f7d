"""What a user has frozen or reset stays so."""

import yaml

from stream_bandit import Decider
from stream_bandit.counts import columns
from stream_bandit.kafka.allocations import read_allocations
from tests.support import traffic
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

ADS = {"name": "ads", "arms": ["a", "b"]}


def send(deployment, prefix, clicked_arm):
    shown = [{"impression_id": f"{prefix}{n}", "experiment": "ads", "arm": "ab"[n % 2]} for n in range(2000)]
    deployment.send("impressions", shown)
    deployment.send("clicks", [one for one in shown[:600] if one["arm"] == clicked_arm])


def share_of(arm, deployment):
    with Decider(deployment.settings.redis_url.get_secret_value(), deployment.namespace) as decider:
        return sum(one.arm == arm for one in decider.decide_many("ads", 1000)) / 1000


def test_a_frozen_experiment_makes_the_same_choices_after_a_rebuild_or_a_move(deployment, servers, tmp_path):
    deployment.init(partitions=2)
    deployment.apply([ADS])
    consumer = deployment.start("consume")
    send(deployment, "before", "a")
    wait_until(lambda: share_of("a", deployment) > 0.95)
    deployment.apply([ADS | {"frozen": True}])
    wait_until(lambda: any(stored.definition.frozen for stored, _ in read_allocations(deployment.settings)))
    for prefix in ("after", "later"):
        send(deployment, prefix, "b")
    deployment.drain()
    consumer.stop()
    deployment.cli("export", tmp_path / "all.json")

    with deployment.store.client() as client:
        client.delete(*client.scan_iter(deployment.store.key("*")))
    deployment.cli("rebuild")
    with Deployment(*servers, tmp_path) as moved:
        moved.init(partitions=2)
        moved.cli("import", tmp_path / "all.json")
        for one in (deployment, moved):
            one.start("consume")
        for one in (deployment, moved):
            wait_until(lambda one=one: one.status()["progress"] and read_allocations(one.settings))
            one.drain()
            assert traffic.counted(one, columns.CLICKS) == {("ads", "a"): 300, ("ads", "b"): 600}
            assert share_of("a", one) > 0.95


def test_a_backlog_from_before_a_reset_is_tallied_but_stays_out_of_the_new_counts(deployment, tmp_path):
    deployment.init(partitions=2)
    deployment.apply([ADS])
    send(deployment, "before", "a")
    (tmp_path / "ads.yaml").write_text(yaml.safe_dump({"experiments": [ADS]}))
    deployment.cli("apply", tmp_path / "ads.yaml", "--reset", "ads")
    send(deployment, "after", "b")
    deployment.start("consume")

    assert deployment.drain()["events"]["impressions"] == 4000
    assert traffic.counted(deployment, columns.IMPRESSIONS) == {("ads", "a"): 1000, ("ads", "b"): 1000}
    assert traffic.counted(deployment, columns.CLICKS) == {("ads", "b"): 300}
    wait_until(lambda: share_of("b", deployment) > 0.95)
