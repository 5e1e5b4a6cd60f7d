"""Labels that no held row has are forgotten, and the rest keep their meaning."""

import numpy as np

from stream_bandit.counts import columns
from stream_bandit.times import HOUR, MINUTE
from tests.support.memory_join import MemoryJoin

T = 1_800_000_000_000


def test_clicks_reach_their_arms_while_numbers_are_given_out_again():
    join, offset = MemoryJoin({"e": 90 * MINUTE}, grace=MINUTE), 0
    for hour in range(10):
        timing = {"timestamp": T + hour * HOUR, "arrival": T + hour * HOUR}
        names = [f"{hour}-{number}" for number in range(50)]
        events = [{"impression_id": name, "experiment": "e", "arm": name, **timing} for name in names]
        events += [{"impression_id": f"{hour - 1}-{hour}", **timing}] * (hour > 0)
        join.route(events, offset, progress=T + hour * HOUR)
        offset += len(events)
        join.drain()
        join.join.mark_labels(used := np.zeros(len(join.labels.encoded), np.bool_))
        join.labels.keep(used)
        assert join.labels.size <= 101
    assert len(join.labels.encoded) < 200
    assert join.totals(columns.CLICKS) == {("e", f"{hour - 1}-{hour}"): 1 for hour in range(1, 10)}
    assert set(join.totals(columns.IMPRESSIONS).values()) == {1}
