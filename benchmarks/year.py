"""A year of ads that come and go, on default settings: is the last month as good as the second?

Labelling, retirement, checkpoints, fit, shares and reports are the product's own, on a real Redis. Kafka and the join
are left out: a day's impressions are drawn as sums. docs/limits.md has the method and the figures.
"""

import gc
import sys
import time
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from benchmarks import harness
from benchmarks.harness import Row
from stream_bandit.analysis.reading import read_report
from stream_bandit.analysis.totals import totals_of
from stream_bandit.arrays import Floats, Ints
from stream_bandit.consumer.labelling import Labeller
from stream_bandit.consumer.shards import Shards
from stream_bandit.counts import columns
from stream_bandit.counts.retirement import of_arms
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions.draw_table import shares
from stream_bandit.events.columns import ImpressionColumns
from stream_bandit.events.digest import requests_of
from stream_bandit.events.shapes import Impression
from stream_bandit.experiments.retirement import retire_idle
from stream_bandit.join.labels import Label
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.store.checkpoints import append_delta
from stream_bandit.store.counts import read_with_retired
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.published import write_posteriors
from stream_bandit.store.retired import retired_keys
from stream_bandit.times import DAY, SECOND
from tests.support.deployment import Deployment

START = 20_000 * DAY
LEVELS = {"top": 3.0, "side": 1.0, "footer": 0.3}
ELIGIBLE = 20
IMPRESSIONS_PER_AD_AND_DAY = 10_000
# Days. Ads have been retiring for three weeks when the first of these begins.
SECOND_MONTH, LAST_MONTH = slice(28, 56), slice(-28, None)


class Day(NamedTuple):
    # The share of the clicks that always showing the best eligible ad would have had, that were lost.
    regret: float
    consumer_bytes: int
    live_redis_bytes: int
    retired_redis_bytes: int


class Year:
    """A third of the live ads are replaced each week, at random among all but the `lasting` ones."""

    def __init__(self, deployment: Deployment, live: int, days: int, lasting: int, seed: int = 0) -> None:
        deployment.init(partitions=1)
        self.stored = deployment.apply([{"name": "ads", "arms": "auto"}])[0].after
        self._store, self._days, self._rng = deployment.store, days, np.random.default_rng(seed)
        self._labeller = Labeller(deployment.settings, watch_experiments(self._store))
        self._labeller.refresh()
        self._shards = Shards(self._store, 1)
        self._shards.own([0])
        self._posterior = Posterior.empty()
        # The counts of one day in each week of the two months that are compared.
        self._samples: list[Counts] = []
        self._live, self._lasting = np.arange(live), lasting
        self._rates = 0.01 * self._rng.lognormal(0, 0.5, live + live * days // 21)
        # By day and ad, to check the reports against.
        self.impressions, self.clicks = np.zeros((2, days, len(self._rates)), np.int32)

    def run(self) -> Iterator[Day]:
        for day in range(self._days):
            self._replace_ads(day)
            shown, regret = self._serve(START + day * DAY)
            append_delta(self._store, {self.stored.generation: self._count(day, shown)})
            counts = self._consume(START + (day + 1) * DAY)
            # Measuring takes longer than all else, so it is done only in the months that are compared.
            is_compared = (
                SECOND_MONTH.start <= day < SECOND_MONTH.stop or day >= self._days + LAST_MONTH.start
            )
            held = (
                _size_of([self._labeller, self._shards, self._posterior], self._store) if is_compared else 0
            )
            if is_compared and day % 7 == 0:
                self._samples.append(counts.copy())
            yield Day(regret, held, *self._redis_bytes())

    def fit_seconds(self) -> Floats:
        """CPU time to look for idle names and fit, in the second month and the last. The two are timed in turns,
        since a machine's speed changes over the minutes of a run."""
        experiment, seconds = self.stored.definition, np.empty((5, len(self._samples)))
        for turn, index in np.ndindex(seconds.shape):
            counts, started = self._samples[index], time.thread_time()
            fit(experiment, of_arms(retire_idle(experiment, counts)[0]), counts.folded_at)
            seconds[turn, index] = time.thread_time() - started
        return seconds.min(0).reshape(2, -1).mean(1)

    def wrong_totals(self) -> int:
        """How many daily totals by ad, as `report --by day` gives them, differ from what was drawn."""
        [(counts, retired)] = read_with_retired(self._store, [self.stored], "daily")
        left = np.array([self.impressions, self.clicks])
        first = np.datetime64(START, "ms").astype("datetime64[D]")
        for total in totals_of("ads", counts, None, True, retired):
            left[:, (np.datetime64(total.day) - first).astype(int), int(total.arm)] -= (
                total.impressions,
                total.clicks,
            )
        return int(np.count_nonzero(left))

    def _replace_ads(self, day: int) -> None:
        live = len(self._live)
        new = np.arange(live + live * day // 21, live + live * (day + 1) // 21)
        self._live[self._rng.choice(np.flatnonzero(self._live >= self._lasting), len(new), replace=False)] = (
            new
        )

    def _serve(self, now: int) -> tuple[Ints, float]:
        """Impressions by live ad, and the regret. Each day the ads fall into new eligible lists."""
        self._rng.shuffle(self._live)
        lists, experiment = self._live.reshape(-1, ELIGIBLE), self.stored.definition
        chances: Floats = np.array(
            [
                shares(experiment, self._posterior, list(map(str, ads)), "", self._rng, now, 256)
                for ads in lists
            ]
        )
        chances /= chances.sum(1, keepdims=True)
        regret = 1 - (chances * self._rates[lists]).sum() / self._rates[lists].max(1).sum()
        return self._rng.multinomial(IMPRESSIONS_PER_AD_AND_DAY * ELIGIBLE, chances).ravel(), regret

    def _count(self, day: int, by_ad: Ints) -> Counts:
        shown = self._rng.multinomial(by_ad, np.ones(len(LEVELS)) / len(LEVELS))
        clicked = self._rng.binomial(shown, np.outer(self._rates[self._live], [*LEVELS.values()]))
        self.impressions[day, self._live], self.clicks[day, self._live] = by_ad, clicked.sum(1)
        ad, placement = shown.nonzero()
        times, unknown = np.full(len(ad), START + day * DAY + DAY // 2), np.full(len(ad), np.nan)
        cells, cell = self._cells_of(self._live[ad], placement, times)
        one_click = columns.of_clicked(np.full(len(ad), 30 * SECOND), np.ones(len(ad)), unknown)
        sums = {
            name: one * shown[ad, placement] for name, one in columns.of_impressions(times, unknown).items()
        }
        sums[columns.ELIGIBLE] = ELIGIBLE * sums[columns.IMPRESSIONS]
        sums |= {name: one * clicked[ad, placement] for name, one in one_click.items()}
        return Counts.of(cells, cell, times, sums)

    def _cells_of(self, ads: Ints, placements: Ints, times: Ints) -> tuple[list[Cell], Ints]:
        """Route labels one impression for each ad and placement."""
        names = list(LEVELS)
        events = [
            Impression(0, "ads", str(ad), placement=names[at]) for ad, at in zip(ads, placements, strict=True)
        ]
        self._labeller.renew()
        labels = self._labeller.of_impressions(
            ImpressionColumns.of(events), requests_of(events), times, times
        )
        labels, cell = np.unique(labels, return_inverse=True)
        return [Label.decode(self._labeller.encoded[label]).cell for label in labels], cell

    def _consume(self, now: int) -> Counts:
        def counts_of(generation: str) -> Counts:
            return self._shards.counts_of(generation, self.stored.definition, now)

        self._shards.follow({})
        counts = counts_of(self.stored.generation)
        self._posterior = fit(self.stored.definition, of_arms(counts), now)
        write_posteriors(self._store, {self.stored.generation: self._posterior})
        self._shards.checkpoint_one(counts_of)
        with self._store.client() as client:
            client.hset(self._store.key("watermarks"), 0, now)
        return counts

    def _redis_bytes(self) -> tuple[int, int]:
        with self._store.client() as client:
            keys = client.scan_iter(self._store.key("*"), count=10_000)
            sizes = {key.decode(): client.memory_usage(key, samples=0) for key in keys}
        retired = sum(sizes.pop(key, 0) for key in retired_keys(self._store, self.stored.generation))
        return sum(sizes.values()), retired


def _size_of(roots: list[object], outside: object) -> int:
    """The bytes of all that these refer to. Resident memory would include the world's own records."""
    seen, total = {id(outside)}, 0
    while roots:
        if id(one := roots.pop()) not in seen and not isinstance(one, type | ModuleType | FunctionType):
            seen.add(id(one))
            total += sys.getsizeof(one)
            roots += [one.base] if isinstance(one, np.ndarray) else gc.get_referents(one)
    return total


def run(quick: bool = False) -> list[Row]:
    with harness.deployment() as deployment:
        year = Year(deployment, *((300, 91, 100) if quick else (3000, 364, 1000)))
        days = Day(*np.array(list(year.run())).T)
        started = time.thread_time()
        report = read_report(deployment.store, "ads")
        seconds, retired = time.thread_time() - started, sum(arm.state == "retired" for arm in report.arms)
        wrong = year.wrong_totals()
    months = SECOND_MONTH, LAST_MONTH
    compared = [
        ("Regret", "%", [100 * days.regret[month].mean() for month in months]),
        ("Fit, CPU time", "ms", 1000 * year.fit_seconds()),
        (
            "Consumer's labels, counts and posterior, at most",
            "MB",
            [days.consumer_bytes[month].max() / 1e6 for month in months],
        ),
        (
            # It rises until each checkpoint, and a month need not hold a whole rise.
            "Redis without retired totals, at its lowest",
            "MB",
            [days.live_redis_bytes[month].min() / 1e6 for month in months],
        ),
    ]
    return [
        *(
            Row(f"{work}: last month", last, unit, "second month", second, 0.9, lower_is_better=True)
            for work, unit, (second, last) in compared
        ),
        Row("Redis without retired totals, at its highest", days.live_redis_bytes.max() / 1e6, "MB"),
        Row(f"Redis for the totals of {retired:,} retired ads", days.retired_redis_bytes[-1] / 1e6, "MB"),
        Row(f"A report of all {len(report.arms):,} ads, CPU time", seconds, "s"),
        Row("Daily totals by ad that are wrong", wrong, "totals", target=0, lower_is_better=True),
    ]


if __name__ == "__main__":
    harness.main(run)
