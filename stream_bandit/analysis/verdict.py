"""Names a winner by a rule that may be checked at any time, however traffic was allocated. docs/reports.md states
the claim and its measured error rates."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from stream_bandit.analysis import evidence
from stream_bandit.analysis.rounds import Rounds, falls_short
from stream_bandit.arrays import Bools, Ints, ratio
from stream_bandit.counts.retirement import STAND_INS
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.policies import even_share
from stream_bandit.times import DAY

ERROR_RATE = 0.05
# Below these, nothing more can be said about an arm than that it needs traffic.
_FEW_IMPRESSIONS = 200
_FEW_CLICKS = 50

Reason = Literal["too_little_traffic", "low_floor", "missing_propensities", "arms_did_not_compete"]


class Verdict(Struct):
    winner: str | None
    ruled_out: list[str]
    # Why there is no winner.
    reason: Reason | None
    explanation: str

    def by_arm(self) -> dict[str, str]:
        return dict.fromkeys(self.ruled_out, "ruled out") | ({self.winner: "winner"} if self.winner else {})


def standing_verdict(experiment: Experiment, counts: Counts, rounds: Rounds, live: Sequence[str]) -> Verdict:
    """As `judge`, but a winner stays one after it is shipped, or its experiment ends or is archived."""
    if len(live) < 2:
        last = _last_to_compete(rounds)
        listed = experiment.arms_by_name
        kept = [arm for arm in last if (not listed[arm].paused if arm in listed else experiment.auto_arms)]
        # Arms that were dropped on the way need not be beaten. Shipping drops all but one, and then they must be.
        final = judge(experiment, counts, rounds, kept if len(kept) > 1 else last)
        if final.winner and list(live) in ([], [final.winner]):
            explanation = (
                f"{final.winner} did better than the arms it last ran with, on average where they met."
            )
            return Verdict(final.winner, final.ruled_out, None, explanation)
    return judge(experiment, counts, rounds, live)


def _last_to_compete(rounds: Rounds) -> list[str]:
    """The arms that were shown within a day of the last time that two were."""
    latest = np.full(len(rounds.arms), -1)
    np.maximum.at(latest, rounds.arm, rounds.start[rounds.round])
    shown = {
        arm: at
        for arm, at in zip(rounds.arms, latest.tolist(), strict=True)
        if at >= 0 and arm not in STAND_INS
    }
    end = min(sorted(shown.values())[-2:], default=0)
    return [arm for arm, at in shown.items() if at > end - DAY]


def judge(experiment: Experiment, counts: Counts, rounds: Rounds, live: Sequence[str]) -> Verdict:
    """Sequential tests by e-values E (`evidence`), with Bonferroni corrections. With K arms in all and L of them live:

    - an arm wins if E ≥ 2 (K / L) / ERROR_RATE against every other live arm. That is one two-sided test of the best
      two, for each time that the set of arms has turned over;
    - an arm is ruled out if some challenger has E ≥ K (K - 1) / ERROR_RATE against it, since any pair could err.
    """
    if len(live) < 2:
        return Verdict(None, [], "arms_did_not_compete", "Fewer than two arms are live.")
    live_names = set(live)
    is_live = np.array([arm in live_names for arm in rounds.arms], np.bool_)
    from_rivals, group = evidence.from_rivals(experiment, counts, rounds.arms, is_live)
    kinds = [kind for kind in (from_rivals, evidence.from_rounds(rounds, is_live)) if kind]
    is_out = np.zeros(len(is_live), np.bool_)
    leader = int(np.argmax([*(rounds.by_arm(rounds.worth) + 1) * is_live, 0]))
    if kinds and len((e_values := evidence.averaged(kinds)).challengers):
        arm_count = len(live_names.union(rounds.arms))
        beaten = ((e_values.logs >= np.log(2 * arm_count / len(live) / ERROR_RATE)) & is_live).sum(axis=1)
        if beaten.max() == len(live) - 1:
            winner = rounds.arms[e_values.challengers[beaten.argmax()]]
            explanation = f"{winner} did better than each other live arm, on average where they competed."
            return Verdict(winner, [arm for arm in live if arm != winner], None, explanation)
        is_out = (e_values.logs >= np.log(arm_count * (arm_count - 1) / ERROR_RATE)).any(axis=0) & is_live
        leader = int(e_values.challengers[0])
    ruled_out = [rounds.arms[index] for index in is_out.nonzero()[0]]
    return Verdict(None, ruled_out, *_why_no_winner(experiment, rounds, group, is_live & ~is_out, leader))


def _why_no_winner(
    experiment: Experiment, rounds: Rounds, group: Ints, standing: Bools, leader: int
) -> tuple[Reason, str]:
    """The first reason that applies. `standing` marks the live arms that are not ruled out."""
    drawn, logged = rounds.impressions.sum() - rounds.kept.sum(), rounds.logged.sum()
    if not drawn and rounds.kept.any():
        return (
            "missing_propensities",
            "Totals without propensities train the model, but cannot support a verdict.",
        )
    if logged < drawn / 2:
        return "missing_propensities", (
            f"{1 - logged / drawn:.0%} of impressions carry no propensity. They train the model, but "
            "cannot support a verdict: forward each decision's propensity with its impression."
        )
    closed = rounds.closed[rounds.round]
    if not closed.any() or not standing.any():
        return "too_little_traffic", "A verdict uses impressions whose window has closed; there are none yet."

    own = rounds.by_arm(rounds.logged * closed)
    rivals = standing & (np.arange(len(standing)) != leader)
    lacks_digests = rounds.by_arm(rounds.logged * closed * _in_some_requests(rounds)) > own / 2
    if (lacking := lacks_digests & standing).any():
        return "arms_did_not_compete", (
            f"{rounds.arms[lacking.argmax()]} was eligible for only some requests, and the impressions "
            "do not say which. Forward each decision's `eligible_digest` with its impression."
        )
    apart = rivals & (own >= _FEW_IMPRESSIONS) & (group != group[leader]) & ~_may_have_met(rounds, leader)
    if apart.any():
        return "arms_did_not_compete", (
            f"{rounds.arms[apart.argmax()]} and {rounds.arms[leader]} have not been in the same draw: they ran "
            "at different times or on different placements."
        )
    # An arm is starved if its propensity is under a tenth of an even share. Σ (1/p) / Σ (1/p²) estimates the
    # harmonic mean of that propensity, which is what sets its variance.
    share = ratio(rounds.by_arm(rounds.weight * closed), rounds.by_arm(rounds.weight_squared * closed))
    listed = np.where(rounds.decided[rounds.round], rounds.eligible, rounds.logged * standing.sum())
    starved = rivals & (own > 0) & (share * ratio(rounds.by_arm(listed * closed), own) < 0.1)
    clicks = (rounds.reward @ closed) / rounds.reward_size
    if even_share(experiment, 0) < 0.1 and starved.any() and clicks >= _FEW_CLICKS * standing.sum():
        return "low_floor", (
            "With so low a floor, the trailing arms are shown too rarely to be ruled out. "
            "That earns more now; set `floor` to about 0.2 if you need a verdict."
        )
    return "too_little_traffic", "There is not yet enough traffic to tell the remaining arms apart."


def _in_some_requests(rounds: Rounds) -> Bools:
    """Entries without a digest, whose arm's propensities account for well under the stratum's requests."""
    plain = ~rounds.decided[rounds.round] & (rounds.logged > 0)
    shortfall = 0.8 * rounds.round_size - rounds.weight
    lacking = falls_short(
        shortfall, rounds.weight_variance, rounds.arm_in_stratum, plain, rounds.floor_weight
    )
    return np.asarray(plain & (lacking | rounds.mixed[rounds.round]))


def _may_have_met(rounds: Rounds, leader: int) -> Bools:
    """By arm: it shared a stratum with the leader while both ran, in requests that had a choice."""
    stratum, start = rounds.stratum[rounds.round], rounds.start[rounds.round]
    had_choice = rounds.weight > rounds.logged
    own = had_choice & (rounds.arm == leader)
    first, last = np.full((2, rounds.stratum.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first, stratum[own], start[own])
    np.maximum.at(last, stratum[own], start[own])
    # Where there are digests, enough clicks without a pair to link them show that two arms never meet.
    clicks = rounds.by_arm(rounds.reward * rounds.closed[rounds.round]) / rounds.reward_size
    is_unsure = ~rounds.decided[rounds.round] | (np.minimum(clicks[rounds.arm], clicks[leader]) < _FEW_CLICKS)
    beside = had_choice & is_unsure & (first[stratum] <= start) & (start <= last[stratum])
    return rounds.by_arm(1.0 * beside) > 0
