"""An experiment whose ads, placements and positions make more cells than a consumer keeps apart."""

from collections import Counter
from itertools import product

import httpx

from stream_bandit.counts.places import POOLED
from tests.support import traffic
from tests.support.deployment import Deployment

ARMS, PLACEMENTS = [f"ad-{number}" for number in range(250)], [f"site-{number}" for number in range(30)]


def test_it_is_pooled_with_exact_totals_and_moves_whole_to_another_namespace(deployment, servers, tmp_path):
    deployment.init(partitions=2)
    deployment.apply([{"name": "ads", "arms": ARMS}])
    shown = [
        {"impression_id": number, "experiment": "ads", "arm": arm, "placement": where, "position": position}
        for number, (arm, where, position) in enumerate(product(ARMS, PLACEMENTS, range(4)))
    ]
    clicked = [
        one for one in shown if one["impression_id"] % (3 if one["placement"] == "site-0" else 37) == 0
    ]
    deployment.send("impressions", shown)
    deployment.start("consume")
    deployment.drain()
    deployment.send("clicks", [{"impression_id": one["impression_id"]} for one in clicked])
    deployment.drain()
    assert POOLED in {cell.placement for cell in traffic.counts_of(deployment, "ads").cells}

    deployment.cli("export", file := tmp_path / "export.json")
    with Deployment(*servers, tmp_path) as other:
        other.init(partitions=1)
        other.cli("import", file)
        page = httpx.get(f"{other.serve()}/dashboard/experiment?name=ads", timeout=60).json()
    by_arm, by_placement = (Counter(one[field] for one in clicked) for field in ("arm", "placement"))
    arms = {arm["arm"]: (arm["impressions"], arm["clicks"]) for arm in page["report"]["arms"]}
    assert arms == {arm: (120, by_arm[arm]) for arm in ARMS}
    assert page["placement_count"] == len(PLACEMENTS)
    for one in page["placements"]:
        assert (one["impressions"], one["clicks"]) == (1000, by_placement[one["placement"]])
