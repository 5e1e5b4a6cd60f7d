"""Estimates what a policy would have earned on a log, from the propensities with which it was logged."""

import unicodedata
from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct
from scipy.special import gammaincinv

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions.shares import shares
from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.definition import Experiment
from stream_bandit.logfiles.cleaning import CONTEXT
from stream_bandit.logfiles.log import Log
from stream_bandit.logfiles.periods import Periods, periods_of
from stream_bandit.models.fitting import fit
from stream_bandit.models.policies import POLICIES
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY, SECOND

FORMAT = 1
ONE_ARM = "arm:"
# Draws that a learning policy may use over the whole log, which keeps wide and segmented logs quick.
_DRAWS = 8_000_000
# The reward model of the doubly robust estimate shrinks each arm towards the mean by this many clicks.
_PRIOR_CLICKS = 5


class Estimate(Struct):
    """Clicks per impression, with a 95% interval."""

    value: float
    interval: tuple[float, float]


class Evaluation(Struct):
    format: int
    policy: str
    impressions: int
    clicks: int
    arms: int
    # What the log's own policy earned.
    logged: float
    ips: Estimate
    snips: Estimate
    doubly_robust: Estimate
    effective_sample_size: float
    warnings: list[str]


def evaluate(log: Log, policy: str, experiment: str | None = None) -> Evaluation:
    """A policy chooses among all arms of the log. It and the reward model see only earlier periods."""
    if policy not in POLICIES and not policy.startswith(ONE_ARM):
        raise InvalidInput(
            f"--policy: expected one of {', '.join(POLICIES)}, or {ONE_ARM}NAME; got {policy!r}"
        )
    periods = periods_of(log, experiment)
    arms = sorted(periods.sums["arm"].unique())
    if policy.startswith(ONE_ARM) and policy.removeprefix(ONE_ARM) not in arms:
        raise InvalidInput(f"--policy: the log has no arm {policy.removeprefix(ONE_ARM)!r}")
    sums = pl.concat(_with_chances(periods, policy, arms))
    return _estimates(sums, policy, len(arms), _notes(log, arms))


def _with_chances(periods: Periods, policy: str, arms: list[str]) -> Iterator[pl.DataFrame]:
    """Each period's sums, with the policy's `chance` of the arm, and the reward model's `predicted` rate of
    the arm and `expected` rate of the policy."""
    learner = _Learner(periods, policy, arms)
    sums = periods.sums.with_columns(
        arm=pl.col("arm").cast(pl.Enum(arms)).to_physical(), segment=learner.segment
    )
    shown, clicked = np.zeros((2, len(learner.segments), len(arms)))
    for period in sums.sort("start", "segment", "arm").partition_by("start", maintain_order=True):
        segment, arm = (period[name].to_numpy().astype(np.int64) for name in ("segment", "arm"))
        active, place = np.unique(segment, return_inverse=True)
        chances = learner.chances(active, period["start"][0])
        mean = clicked.sum() / max(shown.sum(), 1)
        strength = _PRIOR_CLICKS / (mean or 1)
        by_arm = (clicked.sum(axis=0) + strength * mean) / (shown.sum(axis=0) + strength)
        rates = (clicked[active] + strength * by_arm) / (shown[active] + strength)
        yield period.with_columns(
            chance=chances[place, arm],
            predicted=rates[place, arm],
            expected=(chances * rates).sum(axis=1)[place],
        )
        rows, clicks = period["rows"].to_numpy(), period["clicks"].to_numpy()
        shown[segment, arm] += rows
        clicked[segment, arm] += clicks
        learner.learn(segment, arm, period["start"][0], rows, clicks)


class _Learner:
    """The policy, by the code that fits and serves it. A period's clicks are known when it ends."""

    def __init__(self, periods: Periods, policy: str, arms: list[str]) -> None:
        self._periods, self._arms = periods, arms
        self._fixed: Floats | None = None
        if policy.startswith(ONE_ARM):
            self._fixed = (np.array(arms) == policy.removeprefix(ONE_ARM)).astype(np.float64)
        elif policy == "uniform":
            self._fixed = np.full(len(arms), 1 / len(arms))
        fields = [name.removeprefix(CONTEXT) for name in periods.context]
        definition = {"name": "log", "arms": arms, "segment_by": fields}
        self._experiment = Experiment.model_validate(
            definition | ({} if self._fixed is not None else {"policy": policy})
        )
        contexts = periods.sums.select(periods.context).rows() if fields else [()] * len(periods.sums)
        names = {
            each: self._experiment.segment_of(dict(zip(fields, each, strict=True))) for each in set(contexts)
        }
        self.segments = sorted(set(names.values()))
        indexes = {name: index for index, name in enumerate(self.segments)}
        self.segment = np.array([indexes[names[each]] for each in contexts])
        tables = periods.sums.select("start", *periods.context).n_unique()
        self._rows = min(max(_DRAWS // (tables * len(arms)), 16), 4096)
        self._counts, self._posterior = Counts(), Posterior.empty()
        self._rng = np.random.default_rng(0)

    def chances(self, segments: Ints, start: int) -> Floats:
        if self._fixed is not None:
            return np.tile(self._fixed, (len(segments), 1))
        experiment, now = self._experiment, self._time(start) + self._experiment.window
        self._counts.fold(now)
        self._posterior = posterior = fit(experiment, self._counts, now, self._posterior)
        return np.array(
            [
                shares(experiment, posterior, self._arms, self.segments[i], self._rng, now, self._rows)
                for i in segments
            ]
        )

    def learn(self, segment: Ints, arm: Ints, start: int, rows: Floats, clicks: Floats) -> None:
        if self._fixed is not None:
            return
        cells = [Cell(self._arms[a], self.segments[s]) for a, s in zip(arm, segment, strict=True)]
        time, unlogged = np.full(len(cells), self._time(start)), np.full(len(cells), np.nan)
        one_click = columns.of_clicked(np.zeros_like(time), np.ones(len(cells)), unlogged)
        sums = {name: one * rows for name, one in columns.of_impressions(time, unlogged).items()}
        sums |= {name: one * clicks for name, one in one_click.items()}
        self._counts.add(Counts.of(cells, np.arange(len(cells)), time, sums))

    def _time(self, start: int) -> int:
        """Rows without times are taken to come one a second."""
        return start if self._periods.timed else DAY + start * SECOND


def _estimates(sums: pl.DataFrame, policy: str, arm_count: int, warnings: list[str]) -> Evaluation:
    """A row's weight is w = chance / propensity. All sums over rows follow from the sums over 1/propensity."""
    rows, predicted, expected, chance = (
        sums[name].to_numpy() for name in ("rows", "predicted", "expected", "chance")
    )
    w, wr = chance * sums["weight"].to_numpy(), chance * sums["weighted_clicks"].to_numpy()
    ww = chance**2 * sums["weight_squared"].to_numpy()
    wwr = chance**2 * sums["weighted_clicks_squared"].to_numpy()
    count, weight = rows.sum(), w.sum()
    if not weight:
        raise InvalidInput(f"--policy: {policy} would have shown none of the log's impressions")
    effective = weight**2 / ww.sum()
    ips, snips = wr.sum() / count, wr.sum() / weight
    residual = wr - predicted * w
    robust = (rows @ expected + residual.sum()) / count
    robust_squares = (
        rows @ expected**2 + 2 * expected @ residual + (wwr * (1 - 2 * predicted) + predicted**2 * ww).sum()
    )

    def estimate(value: float, squares: float, size: float) -> Estimate:
        below, above = _margins(wr.sum(), max(squares, 0), ww.sum() / weight)
        low, high = max(value - below / size, min(value, 0)), min(value + above / size, max(value, 1))
        return Estimate(float(value), (float(low), float(high)))

    heaviest = (chance * sums["most_weight"].to_numpy()).max() / weight
    if effective < count / 10 and (effective < 1000 or heaviest > 0.01):
        warnings.append(
            f"A few weights dominate: the log is worth {effective:,.0f} of its {count:,.0f} impressions to this "
            f"policy, and one row has {heaviest:.1%} of all weight."
        )
    if abs(weight - count) > max(4 * np.sqrt(max(ww.sum() - weight, 0)), 0.05 * count):
        warnings.append(
            f"The weights average {weight / count:.2f}, where 1 is expected: the policy chooses arms that the log "
            "could not always show, or the propensities are wrong. Trust IPS least."
        )
    clicks = round(sums["clicks"].sum())
    return Evaluation(
        format=FORMAT,
        policy=policy,
        impressions=round(count),
        clicks=clicks,
        arms=arm_count,
        logged=float(clicks / count),
        ips=estimate(ips, wwr.sum() - count * ips**2, count),
        snips=estimate(snips, wwr.sum() * (1 - 2 * snips) + snips**2 * ww.sum(), weight),
        doubly_robust=estimate(robust, robust_squares - count * robust**2, count),
        effective_sample_size=float(effective),
        warnings=warnings,
    )


def _margins(total: float, variance: float, typical_weight: float) -> tuple[float, float]:
    """How far a 95% interval reaches below and above a weighted sum of clicks.

    Such a sum is skewed, so this is a Gamma interval, after Fay and Feuer. Its upper end allows for one more
    click: heavy rows that happened to get none show no variance of their own.
    """

    def quantile(mean: float, variance: float, share: float) -> float:
        return float(gammaincinv(mean**2 / variance, share) * variance / mean) if mean and variance else mean

    upper = quantile(total + typical_weight, variance + typical_weight**2, 0.975)
    return total - quantile(total, variance, 0.025), upper - total


def _notes(log: Log, arms: list[str]) -> list[str]:
    notes = [f"{log.repeated_ids:,} rows repeat an earlier row's id, and are left out."] * bool(
        log.repeated_ids
    )
    plain = [unicodedata.normalize("NFKC", arm).casefold().rstrip(".") for arm in arms]
    alike, times = Counter(plain).most_common(1)[0]
    if times > 1:
        names = " and ".join(repr(arm) for arm, other in zip(arms, plain, strict=True) if other == alike)
        notes.append(f"{names} are counted as different arms.")
    return notes
