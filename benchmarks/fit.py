"""How long fit takes on a month of history, and the steps that carry its posterior to a decision."""

import timeit
from itertools import product

import numpy as np

from benchmarks.harness import Row, main
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.fitting import advance, fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY, HOUR, SECOND

NOW = 20_000 * DAY + 13 * HOUR


def history(cells: list[Cell], impressions: int, days: float) -> Counts:
    """Folded as the consumer keeps it. Every bucket has traffic, the newest more than its share."""
    rng = np.random.default_rng(0)
    starts = np.unique(buckets.fold(np.arange(NOW - int(days * DAY), NOW, buckets.FINEST), NOW))
    widths = np.diff(starts, append=NOW)
    bucket = rng.choice(len(starts), impressions, p=np.sqrt(widths) / np.sqrt(widths).sum())
    time, cell = starts[bucket] + rng.integers(widths[bucket]), rng.integers(len(cells), size=impressions)
    propensities = np.full(impressions, 0.1)
    delays = (30 * SECOND * rng.lognormal(0, 1, impressions)).astype(np.int64)
    hit = (rng.random(impressions) < 0.02 * rng.lognormal(0, 0.3, len(cells))[cell]) & (time + delays < NOW)
    counts = Counts.of(cells, cell, time, columns.of_impressions(time, propensities))
    clicked = columns.of_clicked(delays[hit], np.ones(hit.sum()), propensities[hit])
    counts.add(Counts.of(cells, cell[hit], time[hit], clicked))
    counts.fold(NOW)
    return counts


def _rows(label: str, arms: int, segments: int, quick: bool) -> list[Row]:
    names = [f"arm-{index}" for index in range(arms)]
    experiment = Experiment(name="fit", arms=names, segment_by=["place"] if segments else [])
    places = [f"place={index}" for index in range(segments)] or [""]
    cells = [Cell(arm, place) for arm, place in product(names, places)]
    counts, delta = history(cells, 20_000 if quick else 1_000_000, 30), history(cells[:10], 200, 1 / 86_400)
    posterior, rng = fit(experiment, counts, NOW), np.random.default_rng(0)
    blob = posterior.encode()
    steps = {
        "Fit": lambda: fit(experiment, counts, NOW),
        "Advance by 10 cells": lambda: advance(experiment, posterior, delta),
        f"Encode ({len(blob):,} bytes)": posterior.encode,
        "Decode and score 256 rows": lambda: Posterior.decode(blob).scores(
            experiment, names, places[0], 256, rng
        ),
    }
    return [
        Row(
            f"{step}: {label}",
            1000 * float(np.median(timeit.repeat(work, number=1, repeat=3 if quick else 15))),
            "ms",
            target=10 if (step, arms, segments) == ("Fit", 10, 0) else None,
            lower_is_better=True,
        )
        for step, work in steps.items()
    ]


def run(quick: bool = False) -> list[Row]:
    sizes = ("10 arms", 10, 0), ("1,000 arms", 1000, 0), ("1,000 segments of 10 arms", 10, 1000)
    return [row for size in sizes for row in _rows(*size, quick)]


if __name__ == "__main__":
    main(run)
