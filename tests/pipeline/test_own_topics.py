"""Users' own topics, from `preview` to exact counts, and what is said when a set-up is broken."""

import json
import ssl

import pytest

from stream_bandit.counts import columns
from stream_bandit.dashboard.overview import read_overview
from stream_bandit.kafka.clients import make_admin, make_producer
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.operations.retry import Retried, retry_dead_letters
from stream_bandit.operations.topics import TopicPlan, create_topics
from tests.faults.harness import QUICK_GROUPS, start_sabotaged
from tests.support import traffic
from tests.support.certificates import make_certificates
from tests.support.registry import Registry
from tests.support.serializers import avro_writer, record
from tests.support.waiting import wait_until

HERO = {"name": "hero", "arms": ["blue", "red"]}
RANKED = {"impression_id": ["id", "items.*.id"], "experiment": "items.*.list", "arm": "items.*.id"}


def shown(number, **fields):
    return {"impression_id": number, "experiment": "hero", "arm": ["blue", "red"][number % 2], **fields}


def start(deployment, experiments=(HERO,), **settings):
    deployment.configure(**settings)
    deployment.init(partitions=2)
    deployment.apply(experiments)
    return deployment.start("consume")


def tallies(deployment):
    return {name: count for name, count in deployment.drain()["events"].items() if count}


def problems_once(deployment, count):
    """Those of `status`, which the dashboard must share."""
    problems = wait_until(lambda: len(found := deployment.status()["problems"]) == count and found)
    page = read_overview(deployment.store, "", 0)
    assert page.problems == problems
    assert "healthy" not in [one.health for one in page.experiments]
    return "\n".join(problems)


def test_lists_count_exactly_once_through_a_crash_and_batches_that_must_be_cut(deployment):
    deployment.configure(kafka=QUICK_GROUPS, impressions={"fields": RANKED})
    deployment.init(partitions=1)
    deployment.apply([{"name": "hero", "arms": "auto"}])
    lengths = [1 + 37 * number % 90 for number in range(1500)]
    rankings = [
        {"id": n, "items": [{"id": at, "list": "hero"} for at in range(size)]}
        for n, size in enumerate(lengths)
    ]
    deployment.send("impressions", [*rankings, rankings[1]])
    deployment.send("clicks", [{"impression_id": f"{number}:0"} for number in range(1500)])
    start_sabotaged(deployment, "kill", "route: all batches written", 2).wait(60)
    deployment.start("consume")

    assert tallies(deployment) == {"impressions": sum(lengths), "clicks": 1500, "duplicates": lengths[1]}
    counts = traffic.counts_of(deployment, "hero")
    assert {(cell.arm, cell.position) for cell in counts.cells} == {(str(at), at) for at in range(90)}


def test_retry_counts_each_item_once_whether_some_or_all_of_its_message_was_dead(deployment):
    consumer = start(deployment, impressions={"fields": RANKED})
    items = [{"id": "blue", "list": "hero"}, {"id": "red", "list": "later"}, {"id": "x", "list": "last"}]
    deployment.send("impressions", [{"id": "some", "items": items}, {"id": "all", "renamed": items}])
    deployment.send("clicks", [{"impression_id": name} for name in ("some:red", "all:blue")])
    assert tallies(deployment) == {"impressions": 1, "dead_letters": 3, "waiting_clicks": 2}
    assert retry_dead_letters(deployment.settings) == Retried(still_unusable=2)

    renamed = json.loads(json.dumps(RANKED).replace("items", "renamed"))
    deployment.configure(impressions=[{"fields": RANKED}, {"where": {"id": "all"}, "fields": renamed}])
    for name, expected in (("later", {"impressions": 4, "dead_letters": 2}), ("last", {"impressions": 6})):
        deployment.apply([{"name": name, "arms": "auto"}])
        for _ in range(2):
            retry_dead_letters(deployment.settings)
            assert tallies(deployment) == expected | {"clicks": 2}
    consumer.stop()
    deployment.start("consume")
    assert retry_dead_letters(deployment.settings) == Retried(recovered_before=2)
    assert deployment.cli("dead-letters", "list").stdout == "no dead letters\n"


def test_a_dead_letter_keeps_the_key_and_headers_that_a_mapping_needs(deployment):
    start(deployment)
    producer = make_producer(deployment.settings)
    producer.produce(
        deployment.settings.topic.impressions,
        b'{"experiment": "hero"}',
        b"i1",
        headers={"ad": b"red", "odd": b"\xff"},
    )
    producer.flush()
    assert tallies(deployment) == {"dead_letters": 1}
    deployment.configure(impressions={"fields": {"impression_id": "$key", "arm": "$headers.ad"}})
    retry_dead_letters(deployment.settings)
    deployment.send("clicks", [{"impression_id": "i1"}])
    deployment.drain()
    assert traffic.counted(deployment, columns.CLICKS) == {("hero", "red"): 1}


def test_a_secured_registry_that_is_unset_then_down_then_back(deployment, tmp_path):
    certificates, tls = make_certificates(tmp_path), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificates.key_and_certificate)
    properties = {"ssl.ca.location": str(certificates.authority), "basic.auth.user.info": "ads:hunter2"}
    with Registry("ads:hunter2", tls) as registry:
        schema = record("Shown", impression_id="long", experiment="string", arm="string")
        write, consumer = avro_writer(registry.client(**properties), schema), start(deployment)
        deployment.send("impressions", [write(shown(0))])
        assert tallies(deployment) == {"dead_letters": 1}
        listed = deployment.cli("dead-letters", "list").stdout
        assert "set `schema_registry_url`" in listed and "(schema 1)" in listed
        consumer.stop()

        registry.outage = 503
        deployment.env["STREAM_BANDIT_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO"] = properties[
            "basic.auth.user.info"
        ]
        deployment.configure(
            schema_registry_url=registry.url,
            schema_registry={"ssl.ca.location": properties["ssl.ca.location"]},
        )
        consumer = deployment.start("consume")
        deployment.send("impressions", [write(shown(number)) for number in range(1, 500)])
        wait_until(lambda: any("schema registry" in problem for problem in deployment.status()["problems"]))
        registry.outage = None
        assert tallies(deployment) == {"impressions": 499, "dead_letters": 1}

        assert '"arm":"blue"' in deployment.cli("dead-letters", "list").stdout
        deployment.cli("dead-letters", "retry")
        assert tallies(deployment) == {"impressions": 500}
        assert "hunter2" not in consumer.logs()


@pytest.mark.parametrize(("rewards", "dead"), [(["click"], 0), (["click", "revenue"], 0), (["revenue"], 1)])
def test_a_field_that_an_experiment_never_uses_costs_it_no_event(deployment, rewards, dead):
    start(
        deployment,
        [
            HERO | {"name": name, "reward": reward}
            for name, reward in zip(["hero", "shop"], rewards, strict=False)
        ],
    )
    deployment.send(
        "impressions", [shown(0, value="top", context="none", placement={}, holdout="control"), shown(1)]
    )
    deployment.send(
        "clicks",
        [{"impression_id": 0, "value": "top-button"}, {"impression_id": 1, "value": "19.99", "outcome": []}],
    )
    assert tallies(deployment) == {"impressions": 2, "clicks": 2 - dead} | (
        {"dead_letters": 1} if dead else {}
    )
    assert traffic.counted(deployment, columns.REWARD)["hero", "red"] == (19.99 if dead else 1)


def test_slips_in_a_mapping_are_named_by_preview_and_status_until_they_are_mended(deployment):
    topic = f"{deployment.namespace}.theirs"

    def configure(time, click):
        deployment.configure(
            impressions={"topics": [topic], "where": {"type": "view"}, "fields": {"timestamp": time}},
            clicks={"topics": [topic], "where": {"type": click}},
        )

    configure("shownAtt", "clik")
    create_topics(deployment.settings, Cluster(deployment.settings), [TopicPlan(topic, 2, {})])
    events = [
        *(shown(number, type="view", shownAt=1.8e9) for number in range(4)),
        {"type": "click", "impression_id": 1},
    ]
    deployment.send(topic, events)
    said = deployment.cli("preview").stdout
    assert "`impressions.fields.timestamp: shownAtt`: is it `shownAt`?" in said
    assert "`clicks.where.type: clik`: `type` has view, click" in said
    assert '-> impression: {"impression_id":' in said

    # It has written nothing.
    admin = make_admin(deployment.settings)
    assert [name for name in admin.list_topics(timeout=10).topics if deployment.namespace in name] == [topic]
    assert not [
        one for one in admin.list_consumer_groups().result().valid if deployment.namespace in one.group_id
    ]
    with deployment.store.client() as client:
        assert not list(client.scan_iter(f"{deployment.namespace}:*"))

    deployment.init(start="earliest", partitions=2)
    deployment.apply([HERO])
    assert "no consumer is running" in problems_once(deployment, 1)
    consumer = deployment.start("consume")
    said = problems_once(deployment, 2)
    assert "timestamp: shownAtt" in said and "type: clik" in said

    consumer.stop()
    configure("shownAt", "click")
    preview = json.loads(deployment.cli("preview", "--json").stdout)
    assert (preview["clicks"], preview["clicks_with_impression"], preview["problems"]) == (1, 1, [])
    assert [(one["matched"], one["tried"]) for one in preview["topics"][0]["matches"]] == [
        (1, 5),
        (4, 4),
        (4, 5),
    ]
    deployment.start("consume")
    deployment.send(topic, events)
    wait_until(lambda: deployment.drain()["problems"] == [])


def test_all_messages_ignored_is_a_problem(deployment):
    start(deployment, unknown_experiments="ignore")
    deployment.send("impressions", [shown(0, experiment="Hero")])
    wait_until(lambda: deployment.drain()["consumers"])
    assert "none becomes an impression" in problems_once(deployment, 1)
    assert "unknown experiment 'Hero'" in deployment.cli("preview").stdout
    deployment.send("impressions", [shown(1)])
    assert deployment.drain()["problems"] == []


@pytest.mark.parametrize(
    ("arms", "named"), [(["v0", "v1"], "'v0', 'v1'"), (["Blue", "red"], "'Blue', where")]
)
def test_traffic_to_arms_under_other_names_is_a_problem_until_they_are_listed(deployment, arms, named):
    start(deployment)
    deployment.send("impressions", [shown(number, arm=arms[number % 2]) for number in range(40)])
    assert tallies(deployment) == {"impressions": 40}
    wait_until(lambda: named in problems_once(deployment, 1))
    assert named in deployment.report("hero")["warnings"][0]
    assert named in deployment.cli("preview").stdout
    deployment.apply([HERO | {"arms": arms}])
    wait_until(lambda: deployment.status()["problems"] == [])
