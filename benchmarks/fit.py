"""How long fit takes on a month of history, and the steps that carry its posterior to a decision."""

import timeit
from itertools import product

import numpy as np

from benchmarks.harness import Row, main
from stream_bandit.analysis.report import build_report
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.details import DETAILS
from stream_bandit.counts.pairs import nodes_of
from stream_bandit.counts.places import EVENTS, POOLED, PlaceCounts
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.experiments.definition import Experiment, StoredExperiment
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


def busy_network(arms: int, placements: int = 36, positions: int = 3) -> Counts:
    """A month at 15,000 impressions a second, pooled as consumers do. At its largest: every ad runs everywhere."""
    rng, size = np.random.default_rng(0), arms * placements * positions
    arm, placement, position = np.unravel_index(np.arange(size), (arms, placements, positions))
    rates = (
        0.01 * rng.lognormal(0, 0.3, arms)[arm] * np.geomspace(0.5, 5, placements)[placement] * 0.7**position
    )
    cells = [Cell(f"arm-{index}", placement=POOLED, decided=True, valued=True) for index in range(arms)]
    nodes, names = nodes_of(("", cell.arm) for cell in cells)[arm], list(map(str, range(placements)))
    details, propensities = np.zeros(arms, DETAILS), np.full(arms, 1 / 40)
    details["value"], details["eligible"], valued, ones = 0.5, 40, np.ones(arms, np.bool_), np.ones(arms)
    starts = np.unique(buckets.fold(np.arange(NOW - 28 * DAY, NOW, buckets.FINEST), NOW))
    counts, parts = Counts(), []
    for start, width in zip(starts, np.diff(starts, append=NOW), strict=True):
        shown, time = rng.poisson(15 * width / size, size), np.full(size, start)
        clicks = rng.binomial(shown, rates)
        each = columns.of_impressions(time[:arms] + width // 2, propensities)
        each |= columns.of_requests(details, valued, propensities)
        # Propensities are even here, so these two would be 0 and take no room.
        each |= {columns.EVEN_EXCESS: 1e-6 * ones, columns.EVEN_SPREAD: ones}
        each_click = columns.of_clicked(np.zeros(arms, np.int64), ones, propensities)
        each_click |= columns.of_clicked_requests(details, valued, ones, propensities) | {
            columns.EVEN_GAIN: ones
        }
        sums = {name: one * np.bincount(arm, shown) for name, one in each.items()}
        sums |= {name: one * np.bincount(arm, clicks) for name, one in each_click.items()}
        delays = rng.multinomial(np.bincount(arm, clicks).astype(np.int64), np.full(10, 0.1))
        sums |= dict(zip(columns.DELAYS, 1.0 * delays.T, strict=False))
        parts.append(Counts.of(cells, np.arange(arms), time[:arms], sums))
        placed = {columns.IMPRESSIONS: 1.0 * shown, columns.CLICKS: 1.0 * clicks, EVENTS: 1.0 * clicks}
        counts.add(Counts(places=PlaceCounts.of(names, nodes, placement, position, time, placed)))
        counts.fold(NOW)
    counts.add(*parts)
    return counts


def _network_rows(arms: int) -> list[Row]:
    counts, label = busy_network(arms), f"{arms:,} ads in 36 placements and 3 positions"
    experiment = Experiment(name="fit", arms=[cell.arm for cell in counts.cells])
    stored = StoredExperiment(definition=experiment, generation="", version="")
    posterior = fit(experiment, counts, NOW)
    levels = posterior.factors.placements
    assert abs(levels["35"] / levels["0"] / 10 - 1) < 0.05, levels
    steps = {
        "Fit": lambda: fit(experiment, counts, NOW),
        "Report, after its fit": lambda: build_report(stored, counts, posterior, NOW),
    }
    return [
        Row(f"Counts: {label}", counts.nbytes / 2**20, "MiB", lower_is_better=True),
        *(
            Row(f"{step}: {label}", 1000 * timeit.timeit(work, number=1), "ms", lower_is_better=True)
            for step, work in steps.items()
        ),
    ]


def run(quick: bool = False) -> list[Row]:
    sizes = ("10 arms", 10, 0), ("1,000 arms", 1000, 0), ("1,000 segments of 10 arms", 10, 1000)
    return [row for size in sizes for row in _rows(*size, quick)] + _network_rows(30 if quick else 3000)


if __name__ == "__main__":
    main(run)
