"""IPS, SNIPS and the doubly robust estimate, with their intervals and warnings."""

import numpy as np
import polars as pl
from msgspec import Struct
from scipy.special import gammaincinv

from stream_bandit.errors import InvalidInput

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


def estimates(sums: pl.DataFrame, policy: str, arm_count: int, warnings: list[str]) -> Evaluation:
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
