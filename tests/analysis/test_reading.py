"""Counts are read exactly, wherever each shard's checkpoint stands in the stream of deltas."""

import pytest

from stream_bandit.analysis.reading import find_experiment
from stream_bandit.counts import columns
from stream_bandit.counts.retirement import RETIRED
from stream_bandit.errors import BanditError
from stream_bandit.store import counts as module
from stream_bandit.store.checkpoints import BEGINNING, Checkpoint, append_delta, shard_of, write_checkpoint
from stream_bandit.store.counts import read_counts, read_with_retired
from tests.analysis.traffic import shown

SHARDS = 3


class Committer:
    """Each commit gives the nth experiment n impressions."""

    def __init__(self, deployment):
        deployment.init(partitions=SHARDS)
        changes = deployment.apply([{"name": number, "arms": ["a"]} for number in range(30)])
        self.store, self.experiments = deployment.store, [change.after for change in changes]
        self.commits, self.cursors = 0, [BEGINNING] * SHARDS

    def tables(self, commits):
        return {one.generation: shown("a", n * commits, 0) for n, one in enumerate(self.experiments)}

    def commit(self):
        append_delta(self.store, self.tables(1))
        self.commits += 1

    def checkpoint(self, shard):
        with self.store.client() as client:
            cursor = client.get(self.store.key("deltas", "last")).decode()
        own = {
            name: one for name, one in self.tables(self.commits).items() if shard_of(name, SHARDS) == shard
        }
        assert write_checkpoint(self.store, shard, SHARDS, self.cursors[shard], Checkpoint(cursor, own))
        self.cursors[shard] = cursor

    def assert_read_exactly(self):
        read = [
            counts.total(columns.IMPRESSIONS).sum() for counts in read_counts(self.store, self.experiments)
        ]
        assert read == [number * self.commits for number in range(30)]


def test_shards_that_were_checkpointed_at_different_times(deployment, monkeypatch):
    monkeypatch.setattr(module, "_AT_ONCE", 20)
    committer = Committer(deployment)
    committer.assert_read_exactly()
    for shard in (0, 1, 0, 2, 1):
        committer.commit()
        committer.assert_read_exactly()
        committer.checkpoint(shard)
        committer.assert_read_exactly()


def test_a_stream_that_is_trimmed_under_the_reader(deployment, monkeypatch):
    committer, deltas_after = Committer(deployment), module.deltas_after
    for _ in range(3):
        committer.commit()

    def trim_first(store, cursor):
        monkeypatch.setattr(module, "deltas_after", deltas_after)
        for shard in range(SHARDS):
            committer.checkpoint(shard)
        return deltas_after(store, cursor)

    monkeypatch.setattr(module, "deltas_after", trim_first)
    committer.assert_read_exactly()
    assert BEGINNING not in committer.cursors, "the stream was never trimmed"


def test_a_checkpoint_that_is_sent_twice_stores_its_retired_totals_once(deployment):
    committer = Committer(deployment)
    committer.commit()
    stored = committer.experiments[1]
    with committer.store.client() as client:
        cursor = client.get(committer.store.key("deltas", "last")).decode()
    tables = [{stored.generation: shown(arm, 1, 0)} for arm in (RETIRED, "a")]
    shard, checkpoint = shard_of(stored.generation, SHARDS), Checkpoint(cursor, *tables)
    written = [write_checkpoint(committer.store, shard, SHARDS, BEGINNING, checkpoint) for _ in range(2)]
    assert written == [True, False]
    for detail in ("lifetime", "daily"):
        [(_, retired)] = read_with_retired(committer.store, [stored], detail)
        assert retired.total_by_arm(columns.IMPRESSIONS) == {"a": 1}


def test_a_mistyped_namespace_is_not_blamed_on_the_experiment(deployment):
    with pytest.raises(BanditError, match="has no namespace"):
        find_experiment(deployment.store, "banner")
