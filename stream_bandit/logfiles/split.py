"""`--propensity`: a split that the user states, for a log that has no propensities."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import polars as pl

from stream_bandit.errors import InvalidInput

Split = float | Literal["even"]
# How far weights may be from what is expected: by rounded propensities, and by chance, in standard deviations.
TOLERANCE, STRAY = 0.05, 4


def parse_split(text: str) -> Split:
    if text.lower() == "even":
        return "even"
    with suppress(ValueError):
        if 0 < (chance := float(text)) <= 1:
            return chance
    raise InvalidInput(f"--propensity: expected `even`, or a number above 0 and at most 1; got {text[:40]!r}")


def propensities_of(blocks: Iterable[pl.DataFrame], split: Split) -> dict[str, float]:
    """By experiment. Raises InvalidInput if an arm was shown more often than the split allows."""
    shown: dict[str, Counter[str]] = defaultdict(Counter)
    for block in blocks:
        if split == "even" and "eligible" in block:
            return {}
        size = pl.col("impressions").sum() if "impressions" in block else pl.len()
        for experiment, arm, count in (
            block.with_columns(_experiment(block)).group_by("experiment", "arm").agg(size).rows()
        ):
            shown[experiment][arm] += count
    propensities = {}
    for experiment, arms in shown.items():
        chance = propensities[experiment] = 1 / len(+arms or arms) if split == "even" else split
        [(arm, most)], due = arms.most_common(1), chance * arms.total()
        if most - due > max(TOLERANCE * due, STRAY * (math.sqrt(due * (1 - chance)) + 1)):
            raise InvalidInput(
                f"--propensity {split}: {arm!r} has {most / arms.total():.1%} of the impressions, where that "
                f"split gives it {chance:.1%}. The arms were not drawn so, or not all of them ran all the time"
            )
    return propensities


def with_split(block: pl.DataFrame, split: Split, by_experiment: dict[str, float]) -> pl.DataFrame:
    if split == "even" and "eligible" in block:
        return block.with_columns(propensity=1 / pl.col("eligible").list.len())
    return block.with_columns(propensity=_experiment(block).replace_strict(by_experiment))


def _experiment(block: pl.DataFrame) -> pl.Expr:
    return (pl.col("experiment") if "experiment" in block else pl.lit("")).alias("experiment")
