import asyncio
import threading

import numpy as np
import pytest
from scipy import stats

from stream_bandit.analysis.reading import Results
from stream_bandit.dashboard.cache import Cache
from stream_bandit.dashboard.experiment import densities_of, experiment_page
from stream_bandit.dashboard.health import checkup_of
from stream_bandit.dashboard.report_process import Answer
from stream_bandit.dashboard.series import series_of, traffic_of
from stream_bandit.models.fitting import fit
from stream_bandit.times import DAY, HOUR, MINUTE, SECOND
from tests.analysis.traffic import MIDNIGHT, added, shown, stored


def test_series_gives_shares_and_rates_and_leaves_silence_blank():
    later = MIDNIGHT + 5 * HOUR
    parts = [
        shown("a", 3000, 300),
        shown("b", 1000, 10),
        shown("a", 9000, 1800, time=later),
        shown("c", 1000, 0, time=later),
    ]
    counts = added(parts, later + MINUTE)
    series = series_of(counts, ["a", "b"], None)
    np.testing.assert_allclose(series.shares, [[0.75, np.nan, 0.9], [0.25, np.nan, 0], [0, np.nan, 0.1]])
    np.testing.assert_allclose(series.rates, [[0.1, np.nan, 0.2], [0.01, np.nan, np.nan]])
    assert series_of(counts, ["a"], HOUR).shares[0] == [0.9]


def test_lines_break_at_a_short_outage_and_a_pause_but_not_in_thin_traffic():
    def rates(each, hours_of_a, hours_of_b):
        hours = {"a": hours_of_a, "b": hours_of_b}
        parts = [shown(arm, each, 1, time=MIDNIGHT + hour * HOUR) for arm in hours for hour in hours[arm]]
        return np.isnan(series_of(added(parts, MIDNIGHT + DAY), ["a", "b"], None).rates).tolist()

    assert rates(1000, [0, 1, 3], [0, 1, 3]) == [[False, False, True, False]] * 2
    assert rates(1000, [0, 1, 2], [0, 2]) == [[False] * 3, [False, True, False]]
    assert rates(1, [0, 1, 3], [0, 3]) == [[False] * 3] * 2


def test_steady_traffic_is_level_across_bucket_widths():
    counts = added(
        [shown("a", 10, 0, time=MIDNIGHT + at) for at in range(0, HOUR, 5 * SECOND)], MIDNIGHT + HOUR
    )
    assert traffic_of(counts, MIDNIGHT + HOUR, HOUR, 30) == pytest.approx(np.full(30, 120))


def test_a_density_is_the_beta_posteriors():
    curves = densities_of([0.03, 0.03], np.random.default_rng(0).beta([30, 3000], [970, 97_000], (4000, 2)))
    for curve, exact in zip(curves.ys, (stats.beta(30, 970), stats.beta(3000, 97_000)), strict=True):
        assert curve == pytest.approx(exact.pdf(curves.x) / exact.pdf(curves.x).max(), abs=0.04)


@pytest.mark.parametrize(
    "definition",
    [
        {},
        {"reward": "revenue"},
        {"reward": "count"},
        {"reward": "outcome", "outcomes": {"buy": 5}},
        {"arms": [{"name": "a", "value": 0}, {"name": "b", "value": 0}]},
    ],
)
def test_every_reward_has_a_page(definition):
    experiment = stored(**definition)
    counts = added([shown("a", 100, 3, 0.5, delay=500), shown("b", 100, 1, 0.5, delay=3000)])
    posterior = fit(experiment.definition, counts, counts.folded_at)
    page = experiment_page(Results(experiment, counts, posterior), None, counts.folded_at)
    assert page.delays.ys[0][:4] == [0.75, 0.75, 1, 1]
    assert page.delays.x[-1] == 30 * MINUTE
    assert [max(curve) for curve in page.densities.ys] == [1, 1]
    assert sum(arm.p_best for arm in page.report.arms) == pytest.approx(1)


@pytest.mark.parametrize(
    ("health", "parts", "definition"),
    [
        ("healthy", [shown("a", 100, 1, 0.5), shown("b", 100, 1, 0.5)], {}),
        ("waiting", [], {}),
        ("quiet", [shown("a", 100, 1, time=MIDNIGHT - DAY)], {}),
        ("no_clicks", [shown("a", 10_000, 0)], {}),
        ("no_clicks", [shown("a", 1000, 50, time=MIDNIGHT - DAY), shown("a", 10_000, 0)], {}),
        ("healthy", [shown("a", 100_000, 5, time=MIDNIGHT - DAY), shown("a", 10_000, 0)], {}),
        ("healthy", [shown("a", 10_000, 0), shown("a", 10, 1, time=MIDNIGHT + 45 * MINUTE)], {}),
        ("healthy", [shown("a", 1000, 10, 0.5, time=MIDNIGHT - DAY), shown("a", 100, 1, 1.0)], {}),
        ("misfit", [shown("a", 1000, 10, 0.5)], {}),
        ("no_live_arms", [], {"arms": [{"name": "a", "paused": True}]}),
        ("archived", [], {"archived": True}),
        ("ended", [], {"arms": [{"name": "a", "end": "2020-01-01"}]}),
        ("scheduled", [], {"arms": [{"name": "a", "start": "2099-01-01"}]}),
        ("frozen", [shown("a", 100, 1, 0.5), shown("b", 100, 1, 0.5)], {"frozen": True}),
    ],
)
def test_health(health, parts, definition):
    now = MIDNIGHT + 50 * MINUTE
    assert checkup_of(stored(**definition), added(parts, now), now).health == health


def test_many_viewers_cost_one_computation():
    calls = []

    async def compute():
        calls.append(await asyncio.sleep(0.01))
        return Answer(b"answer", 0.0)

    async def view():
        cache = Cache()
        viewers = [asyncio.create_task(cache.get("page", compute)) for _ in range(20)]
        await asyncio.sleep(0)
        viewers.pop(0).cancel()
        return await asyncio.gather(*viewers)

    # Playwright may hold this thread's event loop.
    answers = []
    loop_thread = threading.Thread(target=lambda: answers.extend(asyncio.run(view())))
    loop_thread.start()
    loop_thread.join()
    assert answers == [b"answer"] * 19
    assert len(calls) == 1
