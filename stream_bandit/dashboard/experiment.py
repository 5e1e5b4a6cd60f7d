"""What the page of one experiment shows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream_bandit import times
from stream_bandit.analysis.reading import Results, find_experiment, read_results
from stream_bandit.analysis.report import abridged
from stream_bandit.analysis.shapes import UNLEARNED, Report
from stream_bandit.arrays import Floats, sum_by
from stream_bandit.counts import columns
from stream_bandit.counts.places import POOLED
from stream_bandit.counts.table import Counts
from stream_bandit.dashboard.changes import ShownChange, shown_change
from stream_bandit.dashboard.health import Health, why_idle
from stream_bandit.dashboard.series import Series, series_of
from stream_bandit.experiments.history import HistoryEntry
from stream_bandit.store.connection import Store
from stream_bandit.store.history import read_history

# More lines than this cannot be told apart.
CHARTED = 8
_DRAWS = 4000
_PLACEMENTS = 24
_CHANGES = 100


class Curves(Struct):
    x: list[float]
    ys: list[list[float]]


class Placement(Struct):
    placement: str
    impressions: int
    clicks: int


class ExperimentPage(Struct):
    report: Report
    version: str
    frozen: bool
    auto_arms: bool
    # Why it has no arm to serve, if it has none.
    idle: Health | None
    # How long ago the latest counted events arrived.
    behind: int
    holdout_arm: str | None
    # The arms that the series are for, in their order.
    charted: list[str]
    series: Series
    densities: Curves
    # The share of clicks that came within each delay.
    delays: Curves
    # The rewards are conversions, so the delays are theirs.
    is_paid_by_conversions: bool
    # The busiest of `placement_count`.
    placements: list[Placement]
    placement_count: int
    # The newest first.
    changes: list[ShownChange]


def read_experiment_page(store: Store, name: str, span: int | None) -> ExperimentPage:
    results = read_results(store, find_experiment(store, name))
    return experiment_page(results, span, times.now(), read_history(store, name, _CHANGES))


def experiment_page(
    results: Results, span: int | None, now: int, history: Sequence[HistoryEntry] = ()
) -> ExperimentPage:
    experiment, report = results.stored.definition, abridged(results.report(now))
    # Before its first impression, an arm has only the prior to show.
    learned = [arm for arm in report.arms if arm.state not in UNLEARNED and arm.impressions]
    named = report.winner, report.leader
    promising = sorted(
        learned, key=lambda arm: (arm.arm not in named, -round(arm.p_best, 1), -arm.impressions)
    )
    chosen = {arm.arm for arm in promising[:CHARTED]}
    charted = [arm.arm for arm in report.arms if arm.arm in chosen]
    draws = (
        results.posterior.draws(experiment, charted, "", _DRAWS, np.random.default_rng(0))
        if charted
        else None
    )
    means = [arm.mean for arm in report.arms if arm.arm in chosen]
    placements = _placements(results.counts)
    return ExperimentPage(
        report=report,
        version=results.stored.version,
        frozen=experiment.frozen,
        auto_arms=experiment.auto_arms,
        idle=why_idle(results.stored, {arm.state for arm in report.arms}),
        behind=now - (results.counts.folded_at or now),
        holdout_arm=experiment.holdout.arm if experiment.holdout else None,
        charted=charted,
        series=series_of(results.counts, charted, span),
        densities=Curves([], []) if draws is None else densities_of(means, draws),
        delays=_delays(results.counts, experiment.reward_window),
        is_paid_by_conversions=experiment.is_paid_by_conversions,
        placements=placements[:_PLACEMENTS],
        placement_count=len(placements),
        changes=list(map(shown_change, reversed(history))),
    )


def densities_of(means: list[float], draws: Floats) -> Curves:
    """Beta curves with these means and the draws' variance, each scaled to a peak of 1.

    That is the posterior itself for clicks. On a range much wider than the draws it is a Gamma curve.
    """
    bottom = min(2 * draws.min(), 0)
    width = 1.0 if bottom == 0 and draws.max() <= 1 else 50 * (draws.max() - bottom)
    unit = (draws - bottom) / width
    mean, variance = (np.array(means) - bottom) / width, np.maximum(unit.var(axis=0), 1e-18)
    strength = np.maximum(mean * (1 - mean) / variance - 1, 1e-3)
    # Each arm brings its own points, so that a narrow peak is drawn beside a wide one.
    low, high = np.quantile(unit, [0.001, 0.999], axis=0)
    x = np.unique(np.linspace(low - (high - low) / 8, high + (high - low) / 8, 41).clip(1e-9, 1 - 1e-9))
    alpha, beta = np.maximum(mean * strength, 1), np.maximum((1 - mean) * strength, 1)
    log_density = np.outer(alpha - 1, np.log(x)) + np.outer(beta - 1, np.log1p(-x))
    curves = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    return Curves((bottom + x * width).tolist(), curves.round(3).tolist())


def _placements(counts: Counts) -> list[Placement]:
    """The busiest first, or none if no impression names one."""
    shown, clicked = Counter[str](), Counter[str]()
    for name, totals in ((columns.IMPRESSIONS, shown), (columns.CLICKS, clicked)):
        for cell, total in zip(counts.cells, counts.total(name).tolist(), strict=True):
            totals[cell.placement] += round(total)
    if counts.places:
        del shown[POOLED]
        names, rows = counts.places.placements, counts.places.rows()
        for values, totals in ((rows.impressions, shown), (rows.clicks, clicked)):
            totals.update(
                dict(zip(names, map(round, sum_by(rows.placement, values, len(names))), strict=True))
            )
    found = [Placement(name, impressions, clicked[name]) for name, impressions in (+shown).most_common()]
    return found if any(one.placement for one in found) else []


def _delays(counts: Counts, window: int) -> Curves:
    bins = int(columns.DELAY_EDGES.searchsorted(window)) + 1
    so_far = np.cumsum([counts.column(name).value.sum() for name in columns.DELAYS])
    if not so_far[-1]:
        return Curves([], [])
    return Curves(
        np.minimum(columns.DELAY_EDGES[:bins], window).tolist(), [(so_far[:bins] / so_far[-1]).tolist()]
    )
