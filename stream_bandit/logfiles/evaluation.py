"""Estimates what a policy would have earned on a log, from the propensities with which it was logged."""

import re
import tempfile
import unicodedata
from collections import Counter
from pathlib import Path

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.cells import WHOLE_WITH_POINT
from stream_bandit.logfiles.chances import ONE_ARM, learns, with_chances
from stream_bandit.logfiles.estimators import Evaluation, Sums, estimates, sums_of
from stream_bandit.logfiles.log import Log
from stream_bandit.logfiles.periods import BETWEEN_ARMS, Periods, periods_of
from stream_bandit.logfiles.split import TOLERANCE
from stream_bandit.models.policies import POLICIES


def evaluate(log: Log, policy: str, experiment: str | None = None) -> Evaluation:
    """A policy chooses among each row's eligible arms, or else among all arms of the log. It and the reward model
    see only earlier periods."""
    if policy.startswith(ONE_ARM):
        policy = ONE_ARM + re.sub(WHOLE_WITH_POINT, r"\1", policy.removeprefix(ONE_ARM))
    elif policy not in POLICIES:
        raise InvalidInput(
            f"--policy: expected one of {', '.join(POLICIES)}, or {ONE_ARM}NAME; got {policy!r}"
        )
    with tempfile.TemporaryDirectory() as scratch:
        periods = periods_of(log, experiment, Path(scratch))
        if policy.startswith(ONE_ARM) and policy.removeprefix(ONE_ARM) not in periods.arms:
            raise InvalidInput(f"--policy: the log has no arm {policy.removeprefix(ONE_ARM)!r}")
        if log.has_totals and learns(policy) and periods.sums["start"].n_unique() == 1:
            raise InvalidInput(
                f"--policy: {policy} learns as it goes, and these totals are all of one period; export them by "
                f"day or hour, or evaluate uniform or {ONE_ARM}NAME"
            )
        sums = sums_of(with_chances(periods, policy))
        _check_eligible(sums, policy, has_lists=periods.by_list is not None)
        return estimates(sums, policy, len(periods.arms), _notes(log, periods, policy))


def _check_eligible(sums: Sums, policy: str, has_lists: bool) -> None:
    """Weights average the share of the policy's choices that the log could have shown. Of the rest it knows nothing,
    and SNIPS would credit them with what the arms earned where they were eligible."""
    own, even = sums.weights, sums.even_weights
    # An even split's weights may show what a policy's own are too noisy to.
    is_suspect = learns(policy) and not has_lists and even.fall_short and own.mean < 1 - TOLERANCE
    if own.total and (own.fall_short or is_suspect):
        cause = (
            "the lists name arms that could not be shown, or the propensities are too large"
            if has_lists
            else "arms were not always eligible, so name the column of each row's eligible arms with "
            "--eligible-column. If they were, the propensities are too large, or some were near 0"
        )
        raise InvalidInput(
            f"no estimate for {policy}: its weights average {own.mean:.2f}, where 1 is expected. "
            f"That shows that {cause}"
        )


def _notes(log: Log, periods: Periods, policy: str) -> list[str]:
    notes, arms = [f"{note}." for note in log.notes], periods.arms
    plain = [unicodedata.normalize("NFKC", arm).casefold().rstrip(".") for arm in arms]
    alike, times = Counter(plain).most_common(1)[0]
    if times > 1:
        names = " and ".join(repr(arm) for arm, other in zip(arms, plain, strict=True) if other == alike)
        notes.append(f"{names} are counted as different arms.")
    if log.has_totals and learns(policy):
        notes.append(
            f"From these totals {policy} learns only {periods.sums['start'].n_unique() - 1:,} times, as each "
            "period ends. Live, it learns within seconds."
        )
    if policy.startswith(ONE_ARM) and periods.by_list is not None:
        arm = policy.removeprefix(ONE_ARM)
        lacking = ~pl.col("eligible").str.split(BETWEEN_ARMS).list.contains(pl.lit(arm))
        if rows := periods.by_list.filter(lacking).select(pl.sum("rows")).collect(engine="streaming").item():
            notes.append(f"{arm} was not eligible for {rows:,.0f} impressions. Those are split evenly.")
    return notes
