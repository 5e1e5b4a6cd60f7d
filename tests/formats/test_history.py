"""A stored history of each format still opens, and one from the future is refused."""

import zlib
from pathlib import Path

import msgspec
import pytest

from stream_bandit.errors import BanditError
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.history import reverted
from stream_bandit.kafka.history import read_histories
from stream_bandit.store.history import decode_entry, read_applied

# A record of the history topic, whose entries are also what Redis holds.
RECORD = Path(__file__).with_name("history-1.msgpack").read_bytes()
APPLIED = '{"version":"v3","switches":[["a","paused"],[null,"frozen"]],"format":1}'


def test_format_1(deployment):
    deployment.init(partitions=1)
    deployment.send("history", [RECORD], key="banner")
    history = list(map(decode_entry, read_histories(deployment.settings)["banner"]))
    assert [(one.action, one.by, one.via) for one in history] == [
        ("created", "ops", "apply"),
        ("updated", "campaigns", "dashboard"),
    ]
    last = {"name": "banner", "arms": ["d", {"name": "c", "value": 2}, "a"], "window": "1h"}
    stored = StoredExperiment(definition=last, generation="g", version="v2")
    assert reverted(stored, history, "v1")[0].model_dump(mode="json", exclude_defaults=True) == {
        "name": "banner",
        "arms": [{"name": "a"}, {"name": "b", "payload": {"image": "b.png"}}, {"name": "c"}],
    }
    with deployment.store.client() as client:
        client.hset(deployment.store.key("applied"), mapping={"banner": APPLIED, "later": '{"format":99}'})
    assert read_applied(deployment.store, "banner").switches == [("a", "paused"), (None, "frozen")]
    assert read_applied(deployment.store, "later") is None

    deployment.send("history", [msgspec.msgpack.encode({"format": 99})], key="banner")
    with pytest.raises(BanditError, match="has format 99"):
        read_histories(deployment.settings)
    with pytest.raises(BanditError, match="has format 99"):
        decode_entry(zlib.compress(b'{"format": 99}'))
