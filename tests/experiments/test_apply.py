import pytest

from stream_bandit.errors import BanditError
from stream_bandit.experiments.changes import IncompatibleChange, parse_experiment, with_arm, with_fields
from stream_bandit.operations.apply import apply_experiments, archive_experiment, update_experiment
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.versioned import VersionedHash


@pytest.fixture
def store(deployment):
    deployment.init()
    return deployment.store


def apply(store, *experiments, **options):
    return apply_experiments(
        store, [parse_experiment({"name": "ads"} | one) for one in experiments], 0, **options
    )


def test_the_command_shows_the_difference_and_a_dry_run_changes_nothing(deployment, store):
    apply(store, {"arms": ["a", "b"]}, {"name": "omitted", "arms": ["a"]})
    file = deployment.directory / "new.yaml"
    file.write_text('experiments: [{name: ads, floor: 0.1, arms: [{name: b, value: 2}, "[red]\\e[2J"]}]')
    difference = [
        "  ~ floor: 0.01 -> 0.1",
        '  ~ arm "b" value: null -> 2.0',
        '  + arm "[red]\\u001b[2J"',
        '  - arm "a"',
    ]
    assert deployment.cli("apply", file, "--dry-run").stdout.splitlines()[:-1] == [
        '"ads": would be updated',
        *difference,
    ]
    assert deployment.cli("apply", file).stdout.splitlines() == ['"ads": updated', *difference]
    assert deployment.cli("apply", file).stdout == '"ads": unchanged\n'
    assert not read_experiment(store, "omitted").archived


def test_what_the_file_does_not_mention_is_kept(store):
    apply(store, {"arms": ["a", "b"]})
    period = {"start": "2027-01-01", "end": "2027-01-02"}
    update_experiment(
        store,
        "ads",
        lambda one: with_fields(with_arm(one, "a", {"paused": True}), excluded=[period], frozen=True),
    )
    assert apply(store, {"arms": ["a", "b"]})[0].action == "unchanged"
    assert apply(store, {"arms": "auto"})[0].after.definition.usable_arms(["a", "b"], 0) == ["b"]
    [change] = apply(store, {"arms": [{"name": "a", "paused": False}], "excluded": [], "frozen": False})
    assert change.after.definition == parse_experiment({"name": "ads", "arms": ["a"]})


def test_a_change_of_meaning_refuses_the_whole_file_until_it_is_reset(store):
    outcomes = {"arms": ["a"], "reward": "outcome", "outcomes": {"click": 1}}
    [first] = apply(store, outcomes)
    for field, change in {
        "reward": {"reward": "count", "outcomes": {}},
        "segment_by": {"segment_by": ["device"]},
        "features": {"features": {"age": "numeric"}},
        "model": {"model": "linear"},
        "outcomes": {"outcomes": {"click": 2}},
    }.items():
        with pytest.raises(IncompatibleChange, match=f'"ads": {field}: .*--reset'):
            apply(store, {"name": "new", "arms": ["a"]}, outcomes | change)
    assert (read_experiment(store, "new"), read_experiment(store, "ads")) == (None, first.after)

    archive_experiment(store, "ads")
    [restored] = apply(store, outcomes | {"outcomes": {"click": 1, "purchase": 9}, "window": "1h"})
    assert (restored.action, restored.after.generation) == ("restored", first.after.generation)
    [reset] = apply(store, {"arms": ["a"]}, reset=["ads"])
    assert reset.action == "reset" and reset.after.generation != first.after.generation


def test_a_change_made_meanwhile_is_not_overwritten(store):
    apply(store, {"arms": ["a"]})

    def add_b(current):
        if "c" not in current.arms_by_name:
            apply(store, {"arms": ["a", "c"]})
        return with_arm(current, "b", {})

    assert list(update_experiment(store, "ads", add_b).definition.arms_by_name) == ["a", "c", "b"]


def test_a_definition_from_a_newer_release_is_refused_clearly(store):
    VersionedHash(store, "experiments").write({"ads": ("v", b'{"format": 2}')})
    with pytest.raises(BanditError, match="upgrade"):
        read_experiment(store, "ads")


def test_applying_before_init_says_what_to_run(deployment):
    with pytest.raises(BanditError, match="stream-bandit init"):
        apply(deployment.store, {"arms": ["a"]})
