import getpass
import json
import secrets

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.changes import parse_experiment, with_arm, with_fields, without_arm
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.edits import edits_between, undone
from stream_bandit.experiments.history import Conflict
from stream_bandit.operations.apply_file import apply_file
from stream_bandit.operations.transfer import export_experiments, import_experiments
from stream_bandit.store import history
from stream_bandit.store.experiments import read_experiment, write_experiments
from stream_bandit.store.history import read_history
from tests.support.deployment import Deployment

ARMS = st.fixed_dictionaries(
    {"name": st.sampled_from("abcdef")},
    optional={
        "payload": st.sampled_from([1, True, {"id": 2**70}, []]),
        "paused": st.booleans(),
        "end": st.just("2030-01-01"),
    },
)
VERSIONS = st.builds(
    StoredExperiment,
    definition=st.fixed_dictionaries(
        {"name": st.just("ads"), "arms": st.lists(ARMS, min_size=1, unique_by=lambda arm: arm["name"])},
        optional={
            "window": st.just("2h"),
            "excluded": st.just([{"start": "2027-01-01", "end": "2027-01-02"}]),
        },
    ),
    generation=st.just("g"),
    version=st.just("v"),
    reset_at=st.just(0),
    archived=st.booleans(),
)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(VERSIONS, min_size=2, max_size=4))
def test_undoing_any_changes_gives_the_very_definition_back(versions):
    changes = list(map(edits_between, versions[:-1], versions[1:], strict=True))
    definition, archived = undone(versions[-1], reversed(changes))
    assert definition.model_dump_json() == versions[0].definition.model_dump_json()
    assert archived == versions[0].archived


@pytest.fixture(scope="module")
def shared(servers, tmp_path_factory):
    with Deployment(*servers, tmp_path_factory.mktemp("history")) as deployment:
        deployment.init(partitions=1)
        yield deployment


class Subject:
    """One experiment, changed from a file and from elsewhere."""

    def __init__(self, deployment):
        self.name, self.store, self.editor = secrets.token_hex(4), deployment.store, deployment.editor

    def apply(self, *arms, force=False, reset=False, **fields):
        wanted = parse_experiment({"name": self.name, "arms": arms} | fields)
        return apply_file(self.store, [wanted], 0, [self.name] * reset, force=force).changes[0]

    def change(self, arm, **fields):
        return self.editor.update(self.name, lambda current: with_arm(current, arm, fields))

    @property
    def stored(self):
        return read_experiment(self.store, self.name)

    @property
    def history(self):
        return read_history(self.store, self.name)


@pytest.fixture
def ads(shared):
    return Subject(shared)


def test_the_commands_record_show_and_undo_changes(shared, ads):
    (file := shared.directory / "ads.yaml").write_text(f"experiments: [{{name: '{ads.name}', arms: [a, b]}}]")
    shared.cli("apply", file)
    ads.change("a", value=2)
    shared.cli("exclude", ads.name, "--from", "2026-01-01", "--to", "2026-01-02")
    stopped = shared.cli("apply", file, check=False)
    assert stopped.returncode == 1
    assert f'~ arm "a" value: 2.0 -> null, changed by "{getpass.getuser()}" (test) at 20' in stopped.stderr

    assert "~ excluded: [{" in shared.cli("revert", ads.name).stdout
    changes = json.loads(shared.cli("history", ads.name, "--json").stdout)["changes"]
    assert [(one["action"], one["via"]) for one in changes] == [
        ("created", "apply"),
        ("updated", "test"),
        ("updated", "exclude"),
        ("reverted", "revert"),
    ]
    assert changes[1]["edits"] == [{"arm": "a", "field": "value", "old": None, "new": 2}]
    shared.cli("revert", ads.name, "--to", changes[0]["version"][:8])
    assert ads.stored.definition == parse_experiment({"name": ads.name, "arms": ["a", "b"]})
    assert shared.cli("history", ads.name).stdout.endswith('\n  ~ arm "a" value: 2.0 -> null\n')


def test_an_old_file_stops_at_what_it_would_undo_and_nothing_else(ads):
    bid = {"name": "a", "value": 1}
    ads.apply(bid, "b", "c")
    ads.change("a", value=2)
    ads.change("b", end="2030-01-01")
    ads.change("new", payload=1)
    ads.editor.update(ads.name, lambda current: without_arm(current, "c"))
    before = ads.stored
    with pytest.raises(Conflict) as stop:
        ads.apply(bid, "b", "c", "d", floor=0.1)
    assert [line.partition(", changed by")[0] for line in str(stop.value).splitlines()[2:-1]] == [
        '  ~ arm "a" value: 2.0 -> 1.0',
        '  ~ arm "b" end: "2030-01-01T00:00:00Z" -> null',
        '  + arm "c"',
        '  - arm "new"',
    ]
    assert ads.stored == before
    assert ads.apply(bid, "b", "c", force=True).action == "updated"


def test_a_file_that_has_caught_up_owns_its_fields_again(ads):
    ads.apply("a", "b")
    ads.change("a", value=2)
    assert ads.apply({"name": "a", "value": 2}, "b").action == "unchanged"
    assert ads.apply("b").action == "updated"


def test_a_file_may_drop_a_paused_arm_and_change_what_was_put_back(ads):
    ads.apply("a", "b")
    ads.change("b", paused=True)
    for arm in ("a", "new"):
        ads.change(arm, value=2)
        ads.editor.revert(ads.name)
    assert ads.apply({"name": "a", "value": 5}, "new").action == "updated"


def test_a_file_resumes_an_arm_only_if_it_newly_says_so(ads):
    resumed = {"name": "a", "paused": False}
    dump = ads.apply("a", "b").after.definition.model_dump(exclude={"name"})
    ads.change("a", paused=True)
    with pytest.raises(Conflict):
        ads.apply(*dump.pop("arms"), **dump)
    assert ads.apply(resumed, "b").after.definition.live_arms(0) == ["a", "b"]
    ads.change("a", paused=True)
    with pytest.raises(Conflict):
        ads.apply(resumed, "b")


def test_a_lifted_pause_does_not_stop_a_file_of_auto_arms_but_an_archiving_does(ads):
    ads.apply(auto_arms=True)
    ads.change("a", paused=True)
    ads.change("a", paused=False)
    assert ads.apply(auto_arms=True).after.definition.arms == ()
    ads.editor.set_archived(ads.name, True)
    with pytest.raises(Conflict, match="archived: true -> false"):
        ads.apply(auto_arms=True)


def test_creation_archiving_and_reverts_are_undone_but_not_a_reset(ads):
    first = ads.apply("a").after
    assert [ads.editor.revert(ads.name).action for _ in range(2)] == ["archived", "restored"]
    ads.apply("b", reset=True, force=True)
    with pytest.raises(InvalidInput, match="reset cannot be undone"):
        ads.editor.revert(ads.name)
    assert ads.editor.revert(ads.name, first.version).after.definition == first.definition
    for wrong in ("", "z"):
        with pytest.raises(InvalidInput, match="no version"):
            ads.editor.revert(ads.name, wrong)


def test_a_change_that_is_not_on_record_is_never_passed_over(ads):
    first = ads.apply("a").after
    unrecorded = first.model_copy(
        update={"version": "old", "definition": with_arm(first.definition, "b", {})}
    )
    write_experiments(ads.store, [unrecorded], {})
    with pytest.raises(InvalidInput, match="not on record"):
        ads.editor.revert(ads.name)
    ads.change("c")
    with pytest.raises(InvalidInput, match="not every change"):
        ads.editor.revert(ads.name, first.version)
    with pytest.raises(Conflict, match='- arm "b"'):
        ads.apply("a")
    assert ads.editor.revert(ads.name, "old").after.definition == unrecorded.definition


def test_history_is_bounded_in_number_and_size(ads, monkeypatch):
    monkeypatch.setattr(history, "KEPT_CHANGES", 5)
    monkeypatch.setattr(history, "KEPT_BYTES", 10_000)
    ads.apply("a")
    for value in range(9):
        ads.change("a", value=value)
    assert [entry.edits[0].new for entry in ads.history] == [4, 5, 6, 7, 8]
    ads.change("a", payload=secrets.token_hex(20_000))
    assert len(ads.history) == 1
    assert ads.editor.revert(ads.name).after.definition.arms[0].payload is None


def test_history_moves_with_an_export(deployment):
    deployment.init(partitions=1)
    ads = Subject(deployment)
    first = ads.apply("a").after
    ads.change("b")
    export_experiments(deployment.settings, file := deployment.directory / "export.json")
    file.write_text(file.read_text().replace(ads.name, "copy"))
    import_experiments(deployment.settings, file)
    assert [entry.action for entry in read_history(ads.store, "copy")] == ["created", "updated", "imported"]
    assert ads.editor.revert("copy", first.version).after.definition.arms == first.definition.arms


def test_every_change_that_lengthens_the_wait_checks_the_shuffle_topic(ads):
    month = {"window": "30d"}
    with pytest.raises(InvalidInput, match="longest-window"):
        ads.apply("a", conversions=month)
    ads.apply("a")
    with pytest.raises(InvalidInput, match="longest-window"):
        ads.editor.update(ads.name, lambda current: with_fields(current, conversions=month))


@pytest.mark.parametrize(
    "url",
    ["javascript:alert(1)", "//shop.example", "https://", "https://a.example/\r\nX: y", "http://a.example:x"],
)
def test_a_url_is_a_web_address(url):
    with pytest.raises(InvalidInput, match=r"arms\[0\].url: expected an address"):
        parse_experiment({"name": "ads", "arms": [{"name": "a", "url": url}]})
    kept = "https://shop.example/été?from={ad}#top"
    assert parse_experiment({"name": "ads", "arms": [{"name": "a", "url": kept}]}).arms[0].url == kept
