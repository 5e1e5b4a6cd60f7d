"""What the page of one experiment shows."""

import numpy as np
from msgspec import Struct

from stream_bandit import times
from stream_bandit.analysis.reading import Results, find_experiment, read_results
from stream_bandit.analysis.report import abridged
from stream_bandit.analysis.shapes import UNLEARNED, Report
from stream_bandit.arrays import Floats
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts
from stream_bandit.dashboard.history import History, history_of
from stream_bandit.store.connection import Store

# More lines than this cannot be told apart.
CHARTED = 8
_DRAWS = 4000


class Curves(Struct):
    x: list[float]
    ys: list[list[float]]


class ExperimentPage(Struct):
    report: Report
    # How long ago the latest counted events arrived.
    behind: int
    holdout_arm: str | None
    # The arms that the series are for, in their order.
    charted: list[str]
    history: History
    densities: Curves
    # The share of clicks that came within each delay.
    delays: Curves


def read_experiment_page(store: Store, name: str, span: int | None) -> ExperimentPage:
    return experiment_page(read_results(store, find_experiment(store, name)), span, times.now())


def experiment_page(results: Results, span: int | None, now: int) -> ExperimentPage:
    experiment, report = results.stored.definition, abridged(results.report(now))
    learned = [arm for arm in report.arms if arm.state not in UNLEARNED]
    promising = sorted(learned, key=lambda arm: (-round(arm.p_best, 1), -arm.impressions))
    chosen = {arm.arm for arm in promising[:CHARTED]}
    charted = [arm.arm for arm in report.arms if arm.arm in chosen]
    draws = (
        results.posterior.draws(experiment, charted, "", _DRAWS, np.random.default_rng(0))
        if charted
        else None
    )
    means = [arm.mean for arm in report.arms if arm.arm in chosen]
    return ExperimentPage(
        report=report,
        behind=now - (results.counts.folded_at or now),
        holdout_arm=experiment.holdout.arm if experiment.holdout else None,
        charted=charted,
        history=history_of(results.counts, charted, span),
        densities=Curves([], []) if draws is None else densities_of(means, draws),
        delays=_delays(results.counts, experiment.window),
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


def _delays(counts: Counts, window: int) -> Curves:
    bins = int(columns.DELAY_EDGES.searchsorted(window)) + 1
    so_far = np.cumsum([counts.column(name).value.sum() for name in columns.DELAYS])
    if not so_far[-1]:
        return Curves([], [])
    return Curves(
        np.minimum(columns.DELAY_EDGES[:bins], window).tolist(), [(so_far[:bins] / so_far[-1]).tolist()]
    )
