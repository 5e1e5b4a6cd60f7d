import pickle

import pytest

from stream_bandit.errors import InvalidInput
from stream_bandit.settings import load_settings

KEY = "hunter2-0123456789"


@pytest.fixture
def load(tmp_path):
    def load_text(text, **flags):
        (tmp_path / "config.yaml").write_text(text)
        return load_settings(tmp_path / "config.yaml", **flags)

    return load_text


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("STREAM_BANDIT_NAMESPACE", "variable")
    monkeypatch.setenv("STREAM_BANDIT_GRACE", "1s")
    monkeypatch.setenv("STREAM_BANDIT_KAFKA_SASL_PASSWORD", KEY)
    settings = load(
        "{namespace: file, grace: 2s, log_level: error, kafka: {sasl.username: me}}", namespace="flag"
    )
    assert (settings.namespace, settings.grace, settings.log_level) == ("flag", 1000, "error")
    assert settings.kafka == {"sasl.username": "me", "sasl.password": KEY}
    assert pickle.loads(pickle.dumps(settings)) == settings
    assert KEY not in repr(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("manage_keys: hunter2", "manage_keys: a key needs 16"),
        (f"{{manage_keys: [{KEY}], decide_keys: [{KEY}]}}", "must not be a managing key too"),
        (f"redis_url: http://:{KEY}@host", "redis_url: must start with"),
        (f"redis_password: {KEY}", "redis_password"),
        (f"kafka: {{sasl.password: [{KEY}]}}", "kafka.sasl.password"),
        (f"kafka:\n  sasl.password: *{KEY}", "line 2"),
        (f"kafka:\n  sasl.password: !{KEY}", "line 2"),
        ("grace: 30", "grace: expected a duration"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not(load, text, message):
    with pytest.raises(InvalidInput, match=message) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)
