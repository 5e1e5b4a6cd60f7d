"""What each earlier release stored still opens whole, and a version from the future is refused."""

from pathlib import Path

import msgspec
import pytest

from stream_bandit.counts import columns
from stream_bandit.counts.pairs import CLICKS
from stream_bandit.decisions.allocation import snapshot_in
from stream_bandit.errors import BanditError
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.join import batch
from stream_bandit.join.labels import Labels
from stream_bandit.join.partition import JoinState, PartitionJoin
from stream_bandit.operations.replay_records import read_records
from stream_bandit.operations.transfer import import_experiments
from stream_bandit.store.counts import read_with_retired
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import LAYOUT, read_installation
from stream_bandit.store.joins import load_join, upgrade_layout
from stream_bandit.store.published import read_posterior
from tests.formats.record import Sample
from tests.support import traffic

TALLIES = [60, 20, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("version-*")), ids=lambda path: path.name)
def directory(request):
    return request.param


@pytest.fixture
def sample(directory):
    return msgspec.msgpack.decode((directory / "servers.msgpack").read_bytes(), type=Sample)


@pytest.fixture
def restored(deployment, sample):
    commands = {"string": "SET", "hash": "HSET", "list": "RPUSH", "set": "SADD", "stream": "XADD"}
    with deployment.store.client() as client:
        for key, (kind, contents) in sample.redis.items():
            for arguments in contents:
                client.execute_command(commands[kind], deployment.store.key(key), *arguments)
    return deployment


def assert_counts(deployment, directory):
    [(counts, retired)] = read_with_retired(
        deployment.store, [read_experiment(deployment.store, "banner")], "daily"
    )
    if directory.name != "version-1":
        assert counts.pairs.sums[:, CLICKS].sum() == 10 and counts.total(columns.EARNED).sum() == 2.5
        assert counts.total(columns.PREDICTIONS[-1]).sum() == 30 * 0.125
        assert retired.total_by_arm(columns.IMPRESSIONS) == {"gone": 7}
    assert read_experiment(deployment.store, "banner").definition.floor is None
    assert traffic.counted(deployment, columns.IMPRESSIONS) == {("banner", "a"): 30, ("offers", "a"): 30}
    assert traffic.counted(deployment, columns.REWARD) == {("banner", "a"): 10, ("offers", "a"): 25}
    assert traffic.sums_of_ages(deployment) == {"impressions": 435, "clicks": 2.5 * 135}
    assert read_experiment(deployment.store, "banner").definition.arms[1].payload == {"image": "b.png"}


def assert_posterior(stored, posterior):
    assert posterior.estimates(stored.definition, ["a", "b"], "").mean == pytest.approx([11 / 32, 1 / 2])


def test_redis(restored, directory):
    assert_counts(restored, directory)
    banner, offers = (read_experiment(restored.store, name) for name in ("banner", "offers"))
    assert_posterior(banner, read_posterior(restored.store, banner.generation))
    assert read_posterior(restored.store, offers.generation).weights.scaling.centre == pytest.approx([14.5])


def test_a_consumer_marks_the_layout_as_its_own_and_changes_nothing_else(restored, directory):
    before = read_installation(restored.store)
    assert upgrade_layout(restored.store) == msgspec.structs.replace(before, layout=LAYOUT)
    assert_counts(restored, directory)
    assert load_join(restored.store, 0).state.tallies == TALLIES


def test_shuffle_batches_restore_the_stored_join_and_give_its_tallies_afresh(restored, sample, directory):
    _, state, pages = load_join(restored.store, 0)
    assert state.tallies == TALLIES
    again, afresh = PartitionJoin(Labels(), state, pages), PartitionJoin(Labels(), JoinState(), {})
    for offset, message in enumerate(sample.shuffle):
        again.reread(offset, batch.decode(message))
        afresh.add(offset, batch.decode(message))
    assert msgspec.msgpack.decode(afresh.settle().state, type=JoinState).tallies == TALLIES
    assert again.size == afresh.size == sum(TALLIES) + 2 * TALLIES[1] * (directory.name != "version-1")


def test_allocations(sample):
    snapshots = {
        stored.definition.name: (stored, posterior)
        for stored, posterior in map(snapshot_in, sample.allocations)
    }
    assert snapshots.keys() == {"banner", "offers"}
    assert_posterior(*snapshots["banner"])


def test_export_file(deployment, directory):
    deployment.init(partitions=1)
    import_experiments(deployment.settings, directory / "export.json")
    assert_counts(deployment, directory)


def test_replay_record(deployment, directory):
    deployment.init(partitions=1)
    message = (directory / "replay.json").read_bytes()
    generation = msgspec.json.decode(message)["generation"]
    banner = StoredExperiment(definition={"name": "banner", "arms": ["a"]}, generation=generation, version="")
    deployment.send("replays", [message], key="log")
    [replay] = read_records(deployment.settings, deployment.store, {"banner": banner})["banner"]
    assert (replay.digests, replay.next_row, replay.unconfirmed.stop_row) == ({4096: "digest"}, 100, 200)

    deployment.send("replays", [message.replace(b'"format":1', b'"format":99')], key="log")
    with pytest.raises(BanditError, match="has format 99"):
        read_records(deployment.settings, deployment.store, {"banner": banner})


def test_a_later_redis_layout_is_refused(deployment):
    with deployment.store.client() as client:
        client.set(deployment.store.key("installation"), '{"layout": 99}')
    with pytest.raises(BanditError, match="has layout 99"):
        read_installation(deployment.store)
