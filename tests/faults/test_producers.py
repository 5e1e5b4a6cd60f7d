"""Producers meet fatal errors. With the gapless guarantee, a batch that the broker refuses is one."""

import httpx
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from stream_bandit.kafka.clients import make_admin
from tests.faults.harness import QUICK_GROUPS, Load
from tests.service.calls import records
from tests.support import traffic
from tests.support.waiting import wait_until

GAPLESS = {"enable.idempotence": True, "enable.gapless.guarantee": True}
FATAL = "starting a new producer after a fatal error"


def limit_messages(system, topic, size):
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    admin = make_admin(system.settings)
    admin.incremental_alter_configs([resource])[resource].result()


def test_a_consumer_goes_on_and_counts_exactly(system, seed):
    system.configure(kafka=QUICK_GROUPS | GAPLESS)
    consumer = system.start("consume")
    with Load(system, seed) as load:
        for topic in (system.settings.topic.allocations, system.settings.topic.shuffle):
            load.wait_for_counting()
            before = consumer.logs().count(FATAL)
            limit_messages(system, topic, 100)
            wait_until(lambda before=before: consumer.logs().count(FATAL) > before)
            limit_messages(system, topic, 1_048_588)
    traffic.assert_exact(system, load.events)
    assert consumer.running
    assert "Traceback" not in consumer.logs()


def test_a_service_goes_on_writing_events_and_decisions(system):
    system.configure(kafka=GAPLESS)
    with httpx.Client(base_url=system.serve(), timeout=30) as http:
        service, topic = system.processes[-1], system.settings.topic

        def ask():
            return http.post("/v1/decide", json={"experiment": "banner"}).json()["decisions"][0][
                "impression_id"
            ]

        def click():
            return http.post("/v1/clicks", json={"impression_id": "x" * 200}).status_code

        for name in (topic.clicks, topic.decisions):
            limit_messages(system, name, 100)
        wait_until(lambda: click() == 503)
        wait_until(lambda: FATAL in service.logs())
        before = service.logs().count(FATAL)
        wait_until(lambda: ask() and service.logs().count(FATAL) > before)
        for name in (topic.clicks, topic.decisions):
            limit_messages(system, name, 1_048_588)

        wait_until(lambda: click() == 202)
        assert [click() for _ in range(20)] == [202] * 20
        asked = set()
        wait_until(
            lambda: asked.add(ask()) or asked & {one["impression_id"] for one in records(system, "decisions")}
        )
    assert "Traceback" not in service.logs()
