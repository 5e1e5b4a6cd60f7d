"""Off-policy estimates of a policy's click rate, with their intervals and warnings.

Each of a log's n rows has a click r, 0 or 1, and an importance weight w = the policy's chance of the row's arm / its
logged propensity. A reward model gives `predicted` for that arm, and `expected` for the policy's own choice.

    inverse propensity scoring (IPS)    Σ w r / n
    self-normalised IPS (SNIPS)         Σ w r / Σ w
    doubly robust                       Σ (expected + w (r - predicted)) / n
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct
from scipy.special import gammaincinv

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.split import STRAY, TOLERANCE

FORMAT = 1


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


class ImportanceWeights(NamedTuple):
    """n, Σ w, Σ w² and the largest w."""

    rows: float
    total: float
    squares: float
    most: float

    @property
    def mean(self) -> float:
        return self.total / self.rows

    @property
    def fall_short(self) -> bool:
        """Whether the mean is below 1 by more than chance explains, which may leave out a few of the heaviest rows."""
        spread = np.sqrt(max(self.squares - 2 * self.total + self.rows, 0))  # √Σ (w - 1)²
        return bool(self.rows - self.total > max(STRAY * (spread + self.most), TOLERANCE * self.rows))


class Sums(NamedTuple):
    """Over all rows. `even_weights` are those that an even split would have."""

    weights: ImportanceWeights
    even_weights: ImportanceWeights
    clicks: float
    # Of w r and w² r.
    weighted_clicks: float
    weighted_clicks_squared: float
    # Of the doubly robust term, expected + w (r - predicted), and of its square.
    robust: float
    robust_squares: float


def sums_of(periods: Iterable[pl.DataFrame]) -> Sums:
    """Each frame has sums over 1 / propensity, for groups of rows that share `chance`, `predicted` and `expected`."""
    rows, predicted, expected, chance, even = map(
        pl.col, ("rows", "predicted", "expected", "chance", "even_chance")
    )
    # Each group's Σ w, Σ w², Σ w r, Σ w² r and Σ w (r - predicted). As r is 0 or 1, r² = r.
    w, ww = chance * pl.col("weight"), chance**2 * pl.col("weight_squared")
    wr, wwr = chance * pl.col("weighted_clicks"), chance**2 * pl.col("weighted_clicks_squared")
    residual = wr - predicted * w
    added = {
        "rows": rows,
        "w": w,
        "ww": ww,
        "even_w": even * pl.col("weight"),
        "even_ww": even**2 * pl.col("weight_squared"),
        "clicks": pl.col("clicks"),
        "wr": wr,
        "wwr": wwr,
        "robust": rows * expected + residual,
        "robust_squares": rows * expected**2
        + 2 * expected * residual
        + wwr * (1 - 2 * predicted)
        + predicted**2 * ww,
    }
    terms = {name: term.sum() for name, term in added.items()}
    terms |= {
        "most": (chance * pl.col("most_weight")).max(),
        "even_most": (even * pl.col("most_weight")).max(),
    }
    by_period = np.array([period.select(**terms).row(0) for period in periods])
    total = dict(zip(added, by_period[:, :-2].sum(axis=0).tolist(), strict=True))
    most, even_most = by_period[:, -2:].max(axis=0).tolist()
    return Sums(
        weights=ImportanceWeights(total["rows"], total["w"], total["ww"], most),
        even_weights=ImportanceWeights(total["rows"], total["even_w"], total["even_ww"], even_most),
        clicks=total["clicks"],
        weighted_clicks=total["wr"],
        weighted_clicks_squared=total["wwr"],
        robust=total["robust"],
        robust_squares=total["robust_squares"],
    )


def estimates(sums: Sums, policy: str, arm_count: int, warnings: list[str]) -> Evaluation:
    """Adds its own warnings to `warnings`. Raises InvalidInput if the policy would have shown none of the rows."""
    (count, weight, ww, most), wr, wwr = sums.weights, sums.weighted_clicks, sums.weighted_clicks_squared
    if not weight:
        raise InvalidInput(f"--policy: {policy} would have shown none of the log's impressions")
    effective = weight**2 / ww  # Kish's effective sample size
    ips, snips, robust = wr / count, wr / weight, sums.robust / count

    def estimate(value: float, squares: float, size: float) -> Estimate:
        """`value` is a sum over `size`, and `squares` is that sum's variance: its terms' squared deviations."""
        below, above = _margins(wr, max(squares, 0), ww / weight)
        low, high = max(value - below / size, min(value, 0)), min(value + above / size, max(value, 1))
        return Estimate(float(value), (float(low), float(high)))

    heaviest = most / weight
    if effective < count / 10 and (effective < 1000 or heaviest > 0.01):
        warnings.append(
            f"A few weights dominate: the log is worth {effective:,.0f} of its {count:,.0f} impressions to this "
            f"policy, and one row has {heaviest:.1%} of all weight."
        )
    if abs(weight - count) > max(STRAY * np.sqrt(max(ww - weight, 0)), TOLERANCE * count):
        warnings.append(
            f"The weights average {weight / count:.2f}, where 1 is expected: "
            + (
                "the propensities are too small. Trust IPS least."
                if weight > count
                else "arms may not always have been eligible (see --eligible-column), and then no figure holds."
            )
        )
    clicks = round(sums.clicks)
    return Evaluation(
        format=FORMAT,
        policy=policy,
        impressions=round(count),
        clicks=clicks,
        arms=arm_count,
        logged=float(clicks / count),
        ips=estimate(ips, wwr - count * ips**2, count),
        snips=estimate(snips, wwr * (1 - 2 * snips) + snips**2 * ww, weight),  # Σ w² (r - snips)²
        doubly_robust=estimate(robust, sums.robust_squares - count * robust**2, count),
        effective_sample_size=float(effective),
        warnings=warnings,
    )


def _margins(total: float, variance: float, typical_weight: float) -> tuple[float, float]:
    """How far a 95% interval reaches below and above a weighted sum of clicks.

    Such a sum is skewed, so this is a Gamma interval, after Fay and Feuer. Its upper end allows for one more
    click: heavy rows that happened to get none show no variance of their own.
    """

    def quantile(mean: float, variance: float, share: float) -> float:
        """Of the Gamma distribution with this mean and variance."""
        return float(gammaincinv(mean**2 / variance, share) * variance / mean) if mean and variance else mean

    upper = quantile(total + typical_weight, variance + typical_weight**2, 0.975)
    return total - quantile(total, variance, 0.025), upper - total
