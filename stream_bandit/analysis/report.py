"""One experiment's results: exact counts, what the policy believes and does now, and the verdict."""

from collections import Counter
from dataclasses import replace
from typing import Literal

import numpy as np
from msgspec import Struct

from stream_bandit.analysis import gains
from stream_bandit.analysis.propensities import propensity_warning
from stream_bandit.analysis.rounds import Rounds, rounds_of
from stream_bandit.analysis.verdict import Verdict, judge
from stream_bandit.arrays import Floats
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts
from stream_bandit.decisions.shares import shares
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY, format_duration, format_time

FORMAT = 1
SEGMENTS_SHOWN = 24
_VISITORS = 200

ArmState = Literal["live", "paused", "scheduled", "ended", "idle", "unlisted", "archived"]


class ArmResult(Struct):
    arm: str
    impressions: int
    clicks: int
    mean: float
    interval: tuple[float, float]
    p_best: float
    share: float


class ArmReport(ArmResult):
    state: ArmState
    reward: float
    # Reward per impression, as counted.
    rate: float | None
    value: float | None
    outcomes: dict[str, int]


class SegmentReport(Struct):
    segment: str
    impressions: int
    clicks: int
    arms: list[ArmResult]


class FeatureReport(Struct):
    """How far a feature moves all arms' rewards together, and apart, as shares of the mean reward."""

    feature: str
    on_reward: float
    on_choice: float


class Report(Struct):
    format: int
    experiment: str
    archived: bool
    reward: str
    policy: str
    window: str
    # The streams' progress; None before the first event.
    as_of: str | None
    impressions: int
    clicks: int
    arms: list[ArmReport]
    winner: str | None
    verdict: Verdict
    gain_over_even_split: gains.Gain | None
    gain_over_holdout: gains.Gain | None
    # The SEGMENTS_SHOWN largest of `segment_count`.
    segments: list[SegmentReport]
    segment_count: int
    # Those that matter most to the choice come first.
    features: list[FeatureReport]
    warnings: list[str]


def build_report(stored: StoredExperiment, counts: Counts, posterior: Posterior, now: int) -> Report:
    """`now` is the wall clock, which decides what is live. The same inputs give the same report."""
    experiment = stored.definition
    states = arm_states(stored, counts, now)
    live = [arm for arm, state in states.items() if state == "live"]
    beliefs = _Beliefs(experiment, posterior, counts, live, now)
    segment_sizes = beliefs.segment_sizes() if experiment.segment_by else Counter()
    segments = [beliefs.of_segment(segment) for segment, _ in segment_sizes.most_common(SEGMENTS_SHOWN)]
    arms = _arm_reports(experiment, counts, states, beliefs.of_arms(list(states), None), segments)
    rounds = rounds_of(experiment, counts)
    verdict = judge(experiment, rounds, live)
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
        winner=verdict.winner,
        verdict=verdict,
        gain_over_even_split=gains.over_even_split(rounds),
        gain_over_holdout=gains.over_holdout(rounds),
        segments=segments,
        segment_count=len(segment_sizes),
        features=[FeatureReport(one.feature, one.on_reward, one.on_choice) for one in features],
        warnings=_warnings(experiment, counts, rounds),
    )


def arm_states(stored: StoredExperiment, counts: Counts, now: int) -> dict[str, ArmState]:
    """Listed arms in their order, then the others that have counts, by name."""
    experiment = stored.definition
    live = set(experiment.live_arms(now))
    states: dict[str, ArmState] = {}
    for arm in experiment.arms:
        not_live: ArmState = "paused" if arm.paused else "scheduled" if (arm.start or 0) > now else "ended"
        states[arm.name] = "live" if arm.name in live else not_live
    # With `arms: auto`, only traffic tells which arms requests still name.
    cell, start, _ = counts.column(columns.IMPRESSIONS)
    recent = {counts.cells[index].arm for index in np.unique(cell[start >= start.max(initial=0) - DAY])}
    for name in sorted({cell.arm for cell in counts.cells} - states.keys()):
        states[name] = "unlisted" if not experiment.auto_arms else "live" if name in recent else "idle"
    return dict.fromkeys(states, "archived") if stored.archived else states


def chances_of_best(
    experiment: Experiment, posterior: Posterior, arms: list[str], segment: str, draw_budget: int
) -> Floats:
    draws = posterior.draws(experiment, arms, segment, _rows(draw_budget, arms), np.random.default_rng(0))
    # Arms that are worth nothing tie.
    best = draws == draws.max(axis=1, keepdims=True)
    return np.asarray((best / best.sum(axis=1, keepdims=True)).mean(axis=0))


def _rows(draw_budget: int, arms: list[str]) -> int:
    return min(max(draw_budget // len(arms), 100), 4000)


class _Beliefs:
    def __init__(
        self, experiment: Experiment, posterior: Posterior, counts: Counts, live: list[str], now: int
    ) -> None:
        self._experiment, self._posterior, self._live, self._now = experiment, posterior, live, now
        self._rng = np.random.default_rng(0)
        # By segment, then arm. None stands for all segments together.
        self._impressions: dict[str | None, Counter[str]] = {None: Counter()}
        self._clicks: dict[str | None, Counter[str]] = {None: Counter()}
        for name, totals in ((columns.IMPRESSIONS, self._impressions), (columns.CLICKS, self._clicks)):
            for cell, total in zip(counts.cells, counts.total(name).tolist(), strict=True):
                totals[None][cell.arm] += round(total)
                totals.setdefault(cell.segment, Counter())[cell.arm] += round(total)

    def segment_sizes(self) -> Counter[str]:
        return Counter({name: arms.total() for name, arms in self._impressions.items() if name is not None})

    def of_segment(self, segment: str) -> SegmentReport:
        totals = self._impressions[segment].total(), self._clicks[segment].total()
        return SegmentReport(segment, *totals, self.of_arms(self._live, segment))

    def of_arms(self, arms: list[str], segment: str | None) -> list[ArmResult]:
        if not arms:
            return []
        estimates = self._posterior.estimates(self._experiment, arms, segment or "")
        mean, low, high = (values.tolist() for values in (estimates.mean, estimates.low, estimates.high))
        p_best, share = self._chances(segment or "", 200_000 if segment is None else 8_000)
        impressions, clicks = self._impressions[segment], self._clicks[segment]
        return [
            ArmResult(
                arm,
                impressions[arm],
                clicks[arm],
                mean[index],
                (low[index], high[index]),
                p_best.get(arm, 0.0),
                share.get(arm, 0.0),
            )
            for index, arm in enumerate(arms)
        ]

    def _chances(self, segment: str, draw_budget: int) -> tuple[dict[str, float], dict[str, float]]:
        """Each live arm's chance of being the best, and of being served."""
        experiment, live = self._experiment, self._live
        if not live:
            return {}, {}
        p_best = chances_of_best(experiment, self._posterior, live, segment, draw_budget)
        rows = _rows(draw_budget, live)
        posteriors = [self._posterior]
        if weights := self._posterior.weights:
            # Each visitor gets other shares, so they are averaged over made-up ones.
            visitors = weights.likely_terms(_VISITORS, self._rng)
            posteriors = [
                replace(self._posterior, weights=replace(weights, typical=terms)) for terms in visitors
            ]
            rows = 32
        share = np.mean(
            [shares(experiment, one, live, segment, self._rng, self._now, rows) for one in posteriors], 0
        )
        return dict(zip(live, p_best.tolist(), strict=True)), dict(zip(live, share.tolist(), strict=True))


def _arm_reports(
    experiment: Experiment,
    counts: Counts,
    states: dict[str, ArmState],
    results: list[ArmResult],
    segments: list[SegmentReport],
) -> list[ArmReport]:
    rewards = counts.total_by_arm(columns.REWARD)
    outcomes = {name: counts.total_by_arm(columns.outcome_column(name)) for name in experiment.outcomes}
    # Each segment is served by its own posterior, so an arm's share is their mean, weighted by traffic.
    segmented = sum(segment.impressions for segment in segments)
    share: dict[str, float] = {}
    for segment in segments:
        for result in segment.arms:
            share[result.arm] = share.get(result.arm, 0.0) + result.share * segment.impressions / segmented
    return [
        ArmReport(
            arm=result.arm,
            impressions=result.impressions,
            clicks=result.clicks,
            mean=result.mean,
            interval=result.interval,
            p_best=result.p_best,
            share=share.get(result.arm, result.share),
            state=states[result.arm],
            reward=rewards.get(result.arm, 0.0),
            rate=rewards[result.arm] / result.impressions if result.impressions else None,
            value=listed.value if (listed := experiment.arms_by_name.get(result.arm)) else None,
            outcomes={name: round(totals.get(result.arm, 0)) for name, totals in outcomes.items()},
        )
        for result in results
    ]


def _warnings(experiment: Experiment, counts: Counts, rounds: Rounds) -> list[str]:
    warnings = [warning] if (warning := propensity_warning(rounds)) else []
    logged = round(rounds.logged.sum())
    if logged and (missing := round(rounds.impressions.sum()) - logged):
        warnings.append(
            f"{missing:,} impressions carry no propensity. They train the model, but not the verdict."
        )
    if misfits := round(counts.total(columns.MISFITS).sum()):
        warnings.append(f"{misfits:,} clicks did not fit `reward: {experiment.reward}`, and were worth 0.")
    return warnings
