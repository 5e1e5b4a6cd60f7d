"""One experiment's results: exact counts, what the policy believes and does now, and the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_bandit.analysis import gains
from stream_bandit.analysis.beliefs import Beliefs
from stream_bandit.analysis.propensities import propensity_warning
from stream_bandit.analysis.rounds import Rounds, rounds_of
from stream_bandit.analysis.shapes import (
    FORMAT,
    ArmReport,
    ArmResult,
    ArmState,
    FeatureReport,
    Report,
    SegmentReport,
)
from stream_bandit.analysis.verdict import standing_verdict
from stream_bandit.counts import columns
from stream_bandit.counts.retirement import RETIRED, STAND_INS, of_arms, totals_by_arm
from stream_bandit.counts.table import OTHER, Counts
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.experiments.unlisted import unlisted_warning
from stream_bandit.models.observations import teaching, weighed
from stream_bandit.models.odd_rewards import odd_reward
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY, format_duration, format_time

SEGMENTS_SHOWN = 24
RETIRED_SHOWN = 20
_MUCH_DISCOUNTED = 0.05


def build_report(
    stored: StoredExperiment,
    counts: Counts,
    posterior: Posterior,
    now: int,
    retired: Counts | None = None,
    warnings: Sequence[str] = (),
) -> Report:
    """`now` is the wall clock, which decides what is live. `retired` has the totals of the arms that `counts` has
    as one. The same inputs give the same report."""
    experiment = stored.definition
    states = arm_states(stored, counts, now)
    live = [arm for arm, state in states.items() if state == "live"]
    beliefs = Beliefs(experiment, posterior, counts, live, now)
    segment_sizes = beliefs.segment_sizes() if experiment.segment_by else Counter()
    segments = [beliefs.of_segment(segment) for segment, _ in segment_sizes.most_common(SEGMENTS_SHOWN)]
    is_valued = any(cell.valued for cell in counts.cells)
    totals = totals_by_arm(of_arms(counts, without=[RETIRED]), None)
    totals.add(retired or Counts())
    # No arm has an empty name, so that one gets what a new arm would.
    *known, new = beliefs.of_arms([*states, ""], None)
    unlearned = sorted({cell.arm for cell in totals.cells} - states.keys())
    states |= {arm: "other" if arm == OTHER else "retired" for arm in unlearned}
    results = [*known, *(replace(new, arm=arm) for arm in unlearned)]
    arms = _arm_reports(experiment, totals, is_valued, posterior, states, results, segments)
    taught = teaching(experiment, counts)
    rounds = rounds_of(experiment, taught)
    verdict = standing_verdict(experiment, taught, rounds, live)
    even_split, holdout = gains.over_even_split(rounds), gains.over_holdout(experiment, rounds)
    features = sorted(
        posterior.weights.importance if posterior.weights else [], key=lambda one: -one.on_choice
    )
    return Report(
        format=FORMAT,
        experiment=experiment.name,
        archived=stored.archived,
        reward=experiment.reward,
        policy=experiment.policy,
        window=format_duration(experiment.window),
        as_of=format_time(counts.folded_at) if counts.folded_at else None,
        impressions=sum(arm.impressions for arm in arms),
        clicks=sum(arm.clicks for arm in arms),
        arms=arms,
        leader=beliefs.lead().arm,
        winner=verdict.winner,
        verdict=verdict,
        gain_over_even_split=even_split.gain,
        gain_over_holdout=holdout.gain,
        segments=segments,
        segment_count=len(segment_sizes),
        features=[FeatureReport(one.feature, one.on_reward, one.on_choice) for one in features],
        warnings=[
            *warnings,
            *filter(None, [even_split.warning, holdout.warning]),
            *_warnings(experiment, counts, rounds, arms),
        ],
        earned=sum(arm.earned or 0.0 for arm in arms) if is_valued else None,
        **_summed(arms, bool(experiment.conversions)),
    )


def abridged(report: Report) -> Report:
    """For people to read: the retired arms beyond the most shown become one row."""
    retired = sorted((arm for arm in report.arms if arm.state == "retired"), key=lambda arm: -arm.impressions)
    if len(rest := retired[RETIRED_SHOWN:]) < 2:
        return report
    impressions, reward = sum(arm.impressions for arm in rest), sum(arm.reward for arm in rest)
    together = replace(
        rest[0],
        arm=f"({len(rest):,} more)",
        impressions=impressions,
        clicks=sum(arm.clicks for arm in rest),
        reward=reward,
        rate=reward / impressions if impressions else None,
        outcomes={name: sum(arm.outcomes[name] for arm in rest) for name in rest[0].outcomes},
        earned=None if report.earned is None else sum(arm.earned or 0.0 for arm in rest),
        **_summed(rest, report.conversions is not None),
    )
    others = [arm for arm in report.arms if arm.state != "retired"]
    return replace(report, arms=[*others, *retired[:RETIRED_SHOWN], together])


def _summed(arms: list[ArmReport], has_conversions: bool) -> dict[str, Any]:
    names = ["discounted_clicks", *["conversions", "conversion_value"] * has_conversions]
    return {name: sum(getattr(arm, name) for arm in arms) for name in names}


def arm_states(stored: StoredExperiment, counts: Counts, now: int) -> dict[str, ArmState]:
    """Listed arms in their order, then the others that have counts and have not retired, by name."""
    experiment = stored.definition
    live = set(experiment.live_arms(now))
    states: dict[str, ArmState] = {}
    for arm in experiment.arms:
        not_live: ArmState = "paused" if arm.paused else "scheduled" if (arm.start or 0) > now else "ended"
        states[arm.name] = "live" if arm.name in live else not_live
    # With `arms: auto`, only traffic tells which arms requests still name.
    cell, start, _ = counts.column(columns.IMPRESSIONS)
    recent = {counts.cells[index].arm for index in np.unique(cell[start >= start.max(initial=0) - DAY])}
    for name in sorted({cell.arm for cell in counts.cells} - states.keys() - set(STAND_INS)):
        states[name] = "unlisted" if not experiment.auto_arms else "live" if name in recent else "idle"
    return dict.fromkeys(states, "archived") if stored.archived else states


def _arm_reports(
    experiment: Experiment,
    totals: Counts,
    is_valued: bool,
    posterior: Posterior,
    states: dict[str, ArmState],
    results: list[ArmResult],
    segments: list[SegmentReport],
) -> list[ArmReport]:
    shown, clicks, rewards, earned = map(
        totals.total_by_arm, (columns.IMPRESSIONS, columns.CLICKS, columns.REWARD, columns.EARNED)
    )
    conversions, worth, discounted = map(
        totals.total_by_arm, (columns.CONVERSIONS, columns.CONVERSION_VALUE, columns.DISCOUNTED_CLICKS)
    )
    values = posterior.factors.bids | experiment.values
    outcomes = {name: totals.total_by_arm(columns.outcome_column(name)) for name in experiment.outcomes}
    # Each segment is served by its own posterior, so an arm's share is their mean, weighted by traffic.
    segmented = sum(segment.impressions for segment in segments)
    share: dict[str, float] = {}
    for segment in segments:
        for result in segment.arms:
            share[result.arm] = share.get(result.arm, 0.0) + result.share * segment.impressions / segmented
    return [
        ArmReport(
            arm=result.arm,
            impressions=round(shown.get(result.arm, 0)),
            clicks=round(clicks.get(result.arm, 0)),
            mean=result.mean,
            interval=result.interval,
            p_best=result.p_best,
            share=share.get(result.arm, result.share),
            state=states[result.arm],
            reward=rewards.get(result.arm, 0.0),
            rate=rewards[result.arm] / shown[result.arm] if shown.get(result.arm) else None,
            value=values.get(result.arm),
            outcomes={name: round(by_arm.get(result.arm, 0)) for name, by_arm in outcomes.items()},
            earned=earned.get(result.arm, 0.0) if is_valued else None,
            conversions=round(conversions.get(result.arm, 0)) if experiment.conversions else None,
            conversion_value=worth.get(result.arm, 0.0) if experiment.conversions else None,
            discounted_clicks=round(discounted.get(result.arm, 0)),
        )
        for result in results
    ]


def _warnings(experiment: Experiment, counts: Counts, rounds: Rounds, arms: list[ArmReport]) -> list[str]:
    warnings = list(filter(None, [unlisted_warning(experiment, counts), propensity_warning(rounds)]))
    logged = round(rounds.logged.sum())
    if logged and (missing := round(rounds.impressions.sum() - rounds.kept.sum()) - logged):
        warnings.append(
            f"{missing:,} impressions carry no propensity. They train the model, but not the verdict."
        )
    if experiment.policy == "thompson" and (
        odd := odd_reward(weighed(experiment, teaching(experiment, of_arms(counts)), counts.folded_at))
    ):
        warnings.append(
            f"One reward of about {float(f'{odd.size:.3g}'):,.10g}, for {odd.cell.arm} at {format_time(odd.start)}, "
            "outweighs all the arm's others. Totals count it in full, but the policy discounts it unless it recurs."
        )
    if rounds.odd_propensity:
        propensity, arm = rounds.odd_propensity
        warnings.append(
            f"One impression of {arm} has a propensity of {propensity:.1g}, which would outweigh all others. "
            "The gains and the verdict count it as an ordinary one."
        )
    unvalued = [arm.arm for arm in arms if arm.state == "live" and arm.value is None]
    if unvalued and any(arm.value is not None for arm in arms):
        named = ", ".join(unvalued[:3]) + f" and {len(unvalued) - 3:,} more" * (len(unvalued) > 3)
        warnings.append(
            f"No `value` is known for {named}. Beside arms that have one, such an arm gets only the floor."
        )
    if misfits := round(counts.total(columns.MISFITS).sum()):
        events = "conversions" if experiment.is_paid_by_conversions else "clicks"
        warnings.append(f"{misfits:,} {events} did not fit `reward: {experiment.reward}`, and were worth 0.")
    return [*warnings, *_discount_warning(counts)]


def _discount_warning(counts: Counts) -> Iterator[str]:
    is_discounted = np.array([cell.discounted for cell in counts.cells], np.bool_)
    for name in (columns.CLICKS, columns.IMPRESSIONS):
        cell, start, value = counts.column(name)
        value = value * (start >= start.max(initial=0) - DAY)
        if (part := value[is_discounted[cell]].sum()) > _MUCH_DISCOUNTED * value.sum() > 0:
            yield (
                f"{part / value.sum():.0%} of the last day's {name} were discounted, since their units had too many: "
                "look for bots, or for one `unit` that many visitors share. Totals count them in full."
            )
            return
