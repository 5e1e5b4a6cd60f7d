import subprocess
import sys
from datetime import UTC, datetime

import pytest

from stream_bandit import BanditError, Decision, InvalidInput, Publisher, Unavailable
from stream_bandit.local.ports import HOST, free_port
from tests.service.calls import records


@pytest.fixture
def publisher(deployment):
    deployment.init()
    with Publisher(
        bootstrap_servers=[deployment.settings.kafka_bootstrap], namespace=deployment.namespace
    ) as opened:
        yield opened


def test_events_reach_kafka_in_the_plain_shape(deployment, publisher):
    ours = {
        "impression_id": "1",
        "experiment": "ads",
        "arm": "a",
        "propensity": 0.5,
        "position": 1,
        "holdout": False,
    }
    theirs = {"impression_id": 2, "experiment": "ads", "arm": 7}
    publisher.impression(Decision(**ours, payload={"left": "out"}))
    publisher.impression(**theirs)
    publisher.impression(theirs | {"payload": None}, impression_id=3)
    publisher.click("1", value=2.5, event_id="order-9", timestamp=datetime(2027, 1, 2, tzinfo=UTC))
    publisher.close()
    found = sorted(records(deployment, "impressions"), key=lambda one: int(one["impression_id"]))
    assert found == [ours, theirs, theirs | {"impression_id": 3}]
    click = {"impression_id": "1", "value": 2.5, "event_id": "order-9", "timestamp": "2027-01-02T00:00:00Z"}
    assert records(deployment, "clicks") == [click]
    with pytest.raises(BanditError, match="closed"):
        publisher.click("1")


def test_a_bad_event_is_refused_at_the_call(deployment, publisher):
    for field, call in [
        ("arm", lambda: publisher.impression(impression_id=1, experiment="ads")),
        ("impression_id", lambda: publisher.click("")),
        ("value", lambda: publisher.click(1, value=float("nan"))),
        ("amount", lambda: publisher.click(1, amount=3)),
        (
            "event",
            lambda: publisher.impression(impression_id=1, experiment="ads", arm="a", context={"x": object()}),
        ),
    ]:
        with pytest.raises(InvalidInput, match=f"^{field}: "):
            call()
    publisher.flush()
    assert records(deployment, "clicks") == records(deployment, "impressions") == []


def test_an_unreachable_broker_and_a_wrong_setting_are_named():
    address = f"{HOST}:{free_port()}"
    with pytest.raises(Unavailable, match=address):
        Publisher(address, bootstrap_timeout_ms=300)
    with pytest.raises(InvalidInput, match="linger"):
        Publisher(address, linger=1)


def test_a_missing_topic_is_an_error_and_not_a_silent_loss(deployment):
    settings = {"bootstrap_servers": deployment.settings.kafka_bootstrap, "max_block_ms": 300}
    with pytest.raises(Unavailable), Publisher(namespace=deployment.namespace, **settings) as publisher:
        publisher.click(1)


def test_a_producer_does_not_load_numpy():
    code = "import sys; from stream_bandit import Publisher; print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
