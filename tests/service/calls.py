"""What the tests of the service say again and again."""

import json
import secrets
from contextlib import closing
from urllib.parse import quote

from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from stream_bandit.kafka.clients import make_consumer


def path_of(name, arm=None):
    return f"/v1/experiments/{quote(name, safe='')}" + (f"/arms/{quote(arm, safe='')}" if arm else "")


def create(http, name=None, **fields):
    name = name or f"e-{secrets.token_hex(4)}"
    response = http.put(path_of(name), json={"arms": ["a", "b", "c"]} | fields)
    assert response.status_code == 201, response.text
    return name


def decide(http, name, **fields):
    response = http.post("/v1/decide", json={"experiment": name} | fields)
    assert response.status_code == 200, response.text
    return response.json()["decisions"]


def refusal(response):
    """The status and field of a problem document."""
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == response.status_code
    assert problem["title"] and problem["detail"]
    return response.status_code, problem.get("field")


def metric(http, name, **labels):
    """The values of the samples that have these labels."""
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return [
        s.value for s in samples if s.name == f"stream_bandit_{name}" and labels.items() <= s.labels.items()
    ]


def records(deployment, topic):
    topic = getattr(deployment.settings.topic, topic)
    with closing(make_consumer(deployment.settings, "test", {"enable.partition.eof": True})) as consumer:
        unread = set(consumer.list_topics(topic, timeout=10).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        found = []
        while unread:
            message = consumer.poll(10)
            if message.error():
                unread.discard(message.partition())
            else:
                found.append(json.loads(message.value()))
        return found
