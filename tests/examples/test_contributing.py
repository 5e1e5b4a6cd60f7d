"""Follows "Adding a reward" on a copy of the package."""

import json
import shutil

import pytest

from tests.support.documents import ROOT, code_block
from tests.support.waiting import wait_until


def test_a_new_reward_is_counted_fitted_and_reported(deployment, tmp_path, monkeypatch):
    package = shutil.copytree(ROOT / "stream_bandit", tmp_path / "stream_bandit")
    (package / "rewards/watched.py").write_text(code_block("docs/contributing.md", "class Watched"))
    (tmp_path / "video.yaml").write_text(
        "experiments: [{name: video, arms: [a], reward: watched, policy: textbook}]"
    )
    # `python -m` looks in the working directory first.
    monkeypatch.chdir(tmp_path)

    deployment.init(partitions=1)
    deployment.cli("apply", "video.yaml")
    deployment.start("consume")
    deployment.send(
        "impressions", [{"impression_id": one, "experiment": "video", "arm": "a"} for one in "xyz"]
    )
    events = [("x", 5), ("x", 20), ("x", 30), ("y", 5)]
    deployment.send(
        "clicks", [{"impression_id": one, "event_id": seconds, "value": seconds} for one, seconds in events]
    )
    wait_until(lambda: json.loads(deployment.cli("status", "--json").stdout)["lag"] == 0)
    [arm] = deployment.report("video")["arms"]
    assert (arm["impressions"], arm["clicks"], arm["reward"]) == (3, 2, 1)
    assert arm["mean"] == pytest.approx(2 / 5)
