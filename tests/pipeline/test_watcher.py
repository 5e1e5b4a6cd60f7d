"""Following a hash in Redis, through few writes, many writes and lost writes."""

import pytest

from stream_bandit.store.versioned import VersionedHash, Watcher, new_version


@pytest.mark.parametrize("writes", [1, 15, 16, 40])
def test_a_watcher_sees_just_what_changed_and_follows_a_rollback(deployment, writes):
    source = VersionedHash(deployment.store, "things")
    watcher = Watcher(source, int)
    source.write({"kept": (new_version(), b"1"), "changed": (new_version(), b"1")})
    assert watcher.refresh() == {"kept", "changed"}
    with deployment.store.client() as client:
        snapshot = {key: client.dump(key) for key in client.keys(f"{source.values}*")}

        for number in range(writes):
            source.write({"changed": (new_version(), b"2"), f"new-{number}": (new_version(), b"2")})
        added = {f"new-{number}" for number in range(writes)}
        assert watcher.refresh() == {"changed", *added}
        assert (watcher.current, watcher.refresh()) == (
            {"kept": 1} | dict.fromkeys(["changed", *added], 2),
            set(),
        )

        for key, dumped in snapshot.items():
            client.restore(key, 0, dumped, replace=True)
    source.write({"after": (new_version(), b"3")})
    assert watcher.refresh() == {"changed", "after", *added}
    assert watcher.current == {"kept": 1, "changed": 1, "after": 3}
