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


def test_text_that_looks_like_a_number_stays_as_typed(load):
    settings = load("{namespace: 2027, kafka: {sasl.password: 1.10}, decide_keys: [1234567890123456]}")
    assert (settings.topic.clicks, settings.kafka) == ("2027.clicks", {"sasl.password": "1.10"})
    assert settings.decide_keys[0].get_secret_value() == "1234567890123456"


def test_variables_add_to_the_files_mappings_and_those_of_other_programs_are_ignored(load, monkeypatch):
    monkeypatch.setenv("STREAM_BANDIT_TOPICS", '{"shuffle": "from-variable"}')
    for name in ("PORT", "SERVICE_HOST", "REDIS_PORT"):
        monkeypatch.setenv(f"STREAM_BANDIT_{name}", "1")
    topic = load("topics: {shuffle: from-file, decisions: kept}").topic
    assert (topic.shuffle, topic.decisions) == ("from-variable", "kept")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NAMSPACE", "is it STREAM_BANDIT_NAMESPACE"),
        ("DECIDE_KEY", "is it STREAM_BANDIT_DECIDE_KEYS"),
        ("KAFKA_BOOTSTRAP_SERVERS", "name the brokers in"),
        ("TOPICS", "STREAM_BANDIT_TOPICS: expected a JSON object"),
    ],
)
def test_a_mistaken_variable_is_refused(load, monkeypatch, name, message):
    monkeypatch.setenv(f"STREAM_BANDIT_{name}", KEY)
    with pytest.raises(InvalidInput, match=message) as raised:
        load("")
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("manage_keys: hunter2", "manage_keys: a key needs 16"),
        ("manage_keys: {team: hunter2}", "manage_keys: a key needs 16"),
        ("""manage_keys: '{"team": hunter2}'""", "manage_keys: expected a JSON object"),
        (f"manage_keys: {{one: {KEY}, two: {KEY}}}", "two names have the same key"),
        (f"{{manage_keys: {{team: {KEY}}}, read_keys: [{KEY}]}}", "a read-only key must not be"),
        (f"{{manage_keys: [{KEY}], decide_keys: [{KEY}]}}", "must not be a managing key too"),
        (f"redis_url: http://:{KEY}@host", "redis_url: must start with"),
        (f"redis_password: {KEY}", "redis_password"),
        (f"kafka: {{sasl.password: [{KEY}]}}", "kafka.sasl.password"),
        (f"kafka:\n  sasl.password: *{KEY}", "line 2"),
        (f"kafka:\n  sasl.password: !{KEY}", "line 2"),
        (f"redis-url: redis://:{KEY}@host", "config.yaml: 'redis-url' is not a setting; is it redis_url"),
        ("kafka: {bootstrap.servers: broker}", "kafka: name the brokers in kafka_bootstrap"),
        ("namespace: café", "namespace: expected 1 to 100 of A-Z"),
        ("grace: 30", "grace: expected a duration"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not(load, text, message):
    with pytest.raises(InvalidInput, match=message) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)
