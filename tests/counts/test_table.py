import numpy as np
import pytest

from stream_bandit.counts import buckets
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.times import DAY, HOUR, MINUTE

NOW = 1_800_000_123_456
CELLS = [Cell("a"), Cell("b"), Cell("a", "device=phone")]


def entries(counts):
    return {
        (name, counts.cells[cell], start): value
        for name in counts.columns
        for cell, start, value in zip(*(part.tolist() for part in counts.column(name)), strict=True)
    }


def at_times(times):
    return Counts.of(CELLS, np.arange(len(times)) % 3, np.asarray(times), {"x": np.ones(len(times))})


@pytest.mark.parametrize("seed", range(5))
def test_any_order_cut_and_folding_on_the_way_give_the_same_table(seed):
    rng = np.random.default_rng(seed)
    times = NOW - (10 ** rng.uniform(0, 11, 3000)).astype(np.int64)
    cell, values = (
        rng.integers(3, size=3000),
        {"x": np.ones(3000), "y": rng.integers(3, size=3000).astype(float)},
    )
    whole = Counts.of(CELLS, cell, times, values)
    whole.fold(NOW)

    pieced, pieces = Counts(), []
    for step, part in enumerate(np.array_split(rng.permutation(3000), 20)):
        order = rng.permutation(3)
        names = rng.permutation(["x", "y"]).tolist()
        cells = [CELLS[index] for index in order]
        pieces.append(
            Counts.of(cells, order.argsort()[cell[part]], times[part], {n: values[n][part] for n in names})
        )
        if step == 19 or rng.random() < 0.4:
            pieced.add(*pieces)
            pieces.clear()
        pieced = Counts.decode(pieced.encode())
        pieced.fold(NOW - (19 - step) * HOUR)
    assert entries(pieced) == entries(whole)
    assert whole.total_by_arm("x") == {"a": np.count_nonzero(cell != 1), "b": np.count_nonzero(cell == 1)}


@pytest.mark.parametrize("days", [500, 5000])
def test_size_is_bounded_however_long_an_experiment_runs(days):
    counts = at_times(np.append(NOW - np.arange(days * 24) * HOUR, NOW - np.arange(0, 4 * HOUR, 1000)))
    total = counts.values.sum()
    counts.fold(NOW)
    starts = np.unique(counts.column("x").start)
    assert buckets.DAYS_KEPT < len(starts) < buckets.DAYS_KEPT + 200
    assert (starts[0], counts.values.sum()) == (buckets.EARLIER, total)


def test_old_logs_keep_their_days():
    counts = at_times(NOW - 3000 * DAY + np.arange(7) * DAY)
    counts.fold(NOW)
    assert len(np.unique(counts.column("x").start)) == 7


def test_no_bucket_grows_across_an_edge():
    day = (NOW // DAY - 10) * DAY
    counts = at_times(day + np.arange(24 * 60) * MINUTE)
    counts.fold(NOW, edges=[day + 100 * MINUTE, day + 130 * MINUTE])
    _, start, value = counts.column("x")
    assert [value[start == day + minutes * MINUTE].sum() for minutes in (0, 100, 130)] == [
        100,
        30,
        24 * 60 - 130,
    ]
