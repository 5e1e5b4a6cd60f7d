"""From real Kafka to real Redis, counts equal the dictionary model's."""

import msgspec
from confluent_kafka.admin import NewTopic

from stream_bandit.kafka.clients import make_admin, make_producer
from tests.support import traffic


def test_a_million_untidy_events_keyed_three_ways(deployment):
    topic = deployment.settings.topic
    admin = make_admin(deployment.settings)
    for created in admin.create_topics([NewTopic(topic.impressions, 7), NewTopic(topic.clicks, 3)]).values():
        created.result()
    traffic.prepare(deployment)
    deployment.start("consume")

    events = traffic.untidy_events(1_000_000)
    for share, partitioner in enumerate(["consistent_random", "murmur2_random", None]):
        tuning = {"partitioner": partitioner or "random", "queue.buffering.max.messages": 0, "linger.ms": 50}
        producer = make_producer(deployment.settings, tuning)
        for name, messages in traffic.by_topic(events[share::3]).items():
            for event in messages:
                is_json = isinstance(event, dict)
                key = event["impression_id"] if partitioner and is_json else None
                producer.produce(getattr(topic, name), msgspec.json.encode(event) if is_json else event, key)
        assert producer.flush(120) == 0

    traffic.assert_exact(deployment, events)
    tallies = deployment.status()["events"]
    assert (
        min(tallies[name] for name in ("duplicates", "late_clicks", "waiting_clicks", "dead_letters")) > 500
    )
