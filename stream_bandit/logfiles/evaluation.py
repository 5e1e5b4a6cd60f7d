"""Estimates what a policy would have earned on a log, from the propensities with which it was logged."""

import unicodedata
from collections import Counter

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.chances import ONE_ARM, with_chances
from stream_bandit.logfiles.estimators import Evaluation, estimates
from stream_bandit.logfiles.log import Log
from stream_bandit.logfiles.periods import periods_of
from stream_bandit.models.policies import POLICIES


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
    sums = pl.concat(with_chances(periods, policy, arms))
    return estimates(sums, policy, len(arms), _notes(log, arms))


def _notes(log: Log, arms: list[str]) -> list[str]:
    notes = []
    if log.repeated_ids:
        notes.append(f"{log.repeated_ids:,} rows repeat an earlier row's id, and are left out.")
    plain = [unicodedata.normalize("NFKC", arm).casefold().rstrip(".") for arm in arms]
    alike, times = Counter(plain).most_common(1)[0]
    if times > 1:
        names = " and ".join(repr(arm) for arm, other in zip(arms, plain, strict=True) if other == alike)
        notes.append(f"{names} are counted as different arms.")
    return notes
