"""What changes as version 1 is taken over."""

from pathlib import Path

import msgspec

from stream_bandit.operations.transfer import export_experiments, import_experiments
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from stream_bandit.store.joins import upgrade_layout, write_installation


def test_only_format_1_spells_out_the_default_floor(deployment, tmp_path):
    deployment.init(partitions=1)
    deployment.apply([{"name": "set", "arms": ["a"], "floor": 0.01}])
    export_experiments(deployment.settings, path := tmp_path / "export.json")
    path.write_text(path.read_text().replace('"set"', '"copy"'))
    for file in (path, Path(__file__).parent / "version-1" / "export.json"):
        import_experiments(deployment.settings, file)
    floors = [read_experiment(deployment.store, name).definition.floor for name in ("copy", "banner")]
    assert floors == [0.01, None]


def test_the_sets_of_names_of_layout_1_are_deleted(deployment):
    deployment.init(partitions=1)
    [change] = deployment.apply([{"name": "e", "arms": "auto"}])
    store, installed = deployment.store, read_installation(deployment.store)
    assert write_installation(store, msgspec.structs.replace(installed, layout=1), installed, {})
    with store.client() as client:
        client.sadd(key := store.key("names", change.after.generation, "arms"), "a")
        upgrade_layout(store)
        assert not client.exists(key)
