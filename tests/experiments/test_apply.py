import pytest

from stream_bandit.errors import BanditError
from stream_bandit.experiments.changes import IncompatibleChange, parse_experiment, with_arm, with_fields
from stream_bandit.models.posterior import Posterior
from stream_bandit.operations.apply import apply_experiments
from stream_bandit.store.checkpoints import Checkpoint, write_checkpoint
from stream_bandit.store.counts import read_counts
from stream_bandit.store.experiments import read_experiment, read_experiments
from stream_bandit.store.published import read_posterior, watch_posteriors, write_posteriors
from stream_bandit.store.replays import Replay, restore_replays
from stream_bandit.store.sweep import spared, sweep
from stream_bandit.store.versioned import VersionedHash
from tests.support.waiting import wait_until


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
        "  ~ floor: null -> 0.1",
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


def test_what_the_file_does_not_mention_is_kept(deployment, store):
    apply(store, {"arms": ["a", "b"]})
    period = {"start": "2027-01-01", "end": "2027-01-02"}
    deployment.editor.update(
        "ads",
        lambda one: with_fields(with_arm(one, "a", {"paused": True}), excluded=[period], frozen=True),
    )
    assert apply(store, {"arms": ["a", "b"]})[0].action == "unchanged"
    assert apply(store, {"arms": "auto"})[0].after.definition.usable_arms(["a", "b"], 0) == ["b"]
    [change] = apply(store, {"arms": [{"name": "a", "paused": False}], "excluded": [], "frozen": False})
    assert change.after.definition == parse_experiment({"name": "ads", "arms": ["a"]})


def test_a_change_of_meaning_refuses_the_whole_file_until_it_is_reset(deployment, store):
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

    deployment.editor.set_archived("ads", True)
    [restored] = apply(store, outcomes | {"outcomes": {"click": 1, "purchase": 9}, "window": "1h"})
    assert (restored.action, restored.after.generation) == ("restored", first.after.generation)
    [reset] = apply(store, {"arms": ["a"]}, reset=["ads"])
    assert reset.action == "reset" and reset.after.generation != first.after.generation


def test_a_change_made_meanwhile_is_not_overwritten(deployment, store):
    apply(store, {"arms": ["a"]})

    def add_b(current):
        if "c" not in current.arms_by_name:
            apply(store, {"arms": ["a", "c"]})
        return with_arm(current, "b", {})

    assert list(deployment.editor.update("ads", add_b).after.definition.arms_by_name) == ["a", "c", "b"]


def test_a_definition_from_a_newer_release_is_refused_clearly(store):
    VersionedHash(store, "experiments").write({"ads": ("v", b'{"format": 2}')})
    with pytest.raises(BanditError, match="upgrade"):
        read_experiment(store, "ads")


def test_applying_before_init_says_what_to_run(deployment):
    with pytest.raises(BanditError, match="stream-bandit init"):
        apply(deployment.store, {"arms": ["a"]})


def mentions(store, generation):
    """The keys that have the generation in their name or among their fields."""
    with store.client() as client:
        keys = list(client.scan_iter(store.key("*"), count=10_000))
        texts = {key: [key, *(client.hkeys(key) if client.type(key) == b"hash" else ())] for key in keys}
    prefix = store.key("").encode()
    return {
        key.removeprefix(prefix).decode().replace(generation, "G")
        for key, names in texts.items()
        if any(generation.encode() in name for name in names)
    }


def test_a_reset_leaves_nothing_of_the_old_counts_and_all_of_the_others(deployment):
    deployment.init(partitions=1)
    store = deployment.store
    definitions = [
        {"name": "segmented", "arms": "auto", "segment_by": ["device"]},
        {"name": "personal", "arms": ["a"], "features": {"device": "categorical"}},
        {"name": "archived", "arms": ["a"]},
    ]
    segmented, personal, archived = (change.after.generation for change in deployment.apply(definitions))
    restore_replays(store, segmented, [Replay("log", {})])
    consumer = deployment.start("consume")
    shown = {"arm": "a", "context": {"device": "phone"}, "eligible_digest": "x"}
    names = [one["name"] for one in definitions]
    deployment.send("impressions", [{"impression_id": name, "experiment": name, **shown} for name in names])
    deployment.drain()
    wait_until(lambda: all(read_posterior(store, one) for one in (segmented, personal, archived)))
    consumer.stop()
    posteriors = watch_posteriors(store)
    assert len(posteriors.refresh()) == 3
    with store.client() as client:
        last = client.get(store.key("deltas", "last")).decode()
    stored = [*read_experiments(store).values()]
    counts = dict(zip((one.generation for one in stored), read_counts(store, stored), strict=True))
    assert write_checkpoint(store, 0, 1, "0-0", Checkpoint(last, counts))
    assert {"counts:0", "posteriors", "replays:G"} < mentions(store, segmented)
    assert {"counts:0", "posteriors"} < mentions(store, personal)
    deployment.editor.set_archived("archived", True)
    kept = mentions(store, archived)

    apply(store, *definitions[:2], reset=names[:2])
    assert (mentions(store, segmented), mentions(store, personal)) == (set(), set())
    assert mentions(store, archived) == kept
    assert deployment.report("archived")["impressions"] == 1
    posteriors.refresh()
    assert list(posteriors.current) == [archived]

    # A consumer that had not heard of the reset writes again.
    write_posteriors(store, {segmented: Posterior.empty()})
    sweep(store, 1)
    assert mentions(store, segmented) == set()


def test_a_sweep_spares_what_is_being_imported(store):
    apply(store, {"arms": ["a"]})
    write_posteriors(store, {"imported": Posterior.empty()})
    with spared(store, ["imported"]):
        sweep(store, 12)
        assert read_posterior(store, "imported")
    sweep(store, 12)
    assert read_posterior(store, "imported") is None
