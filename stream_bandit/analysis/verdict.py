"""Names a winner by a rule that may be checked at any time, however traffic was allocated.

For two arms, each closed round in which both were present adds its size times the difference of their
inverse-propensity rates. The sum is tested with a mixture of exponential supermartingales (Howard, Ramdas,
McAuliffe and Sekhon 2021). docs/reports.md states the claim and its measured error rates.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from stream_bandit.analysis.rounds import Rounds, ratio
from stream_bandit.arrays import Bools, Floats, Ints
from stream_bandit.experiments.definition import Experiment

ERROR_RATE = 0.05
# Only the most promising arms are tried as winners, which keeps the cost linear in the number of arms.
_CHALLENGERS = 8
# The best bet is about the relative lift times the rarer arm's propensity; these cover 1e-5 to 1.
_BETS = 2.0 ** -np.arange(0, 17, 0.5)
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


class _Duels(NamedTuple):
    """Each challenger (row) against each arm (column)."""

    challengers: Ints
    log_evidence: Floats
    # The column arm's own impressions in the rounds that the two shared.
    shared: Floats


def judge(experiment: Experiment, rounds: Rounds, live: Sequence[str]) -> Verdict:
    if len(live) < 2:
        return Verdict(None, [], "arms_did_not_compete", "Fewer than two arms are live.")
    live_names = set(live)
    is_live = np.array([arm in live_names for arm in rounds.arms], np.bool_)
    duels = _duels(rounds, is_live)
    arm_count = len(live_names.union(rounds.arms))
    # A false winner must beat the one best arm, whereas any pair could rule an arm out falsely.
    beaten = (duels.log_evidence >= np.log(arm_count / ERROR_RATE)) & is_live
    wins = beaten.sum(axis=1)
    if len(wins) and wins.max() == len(live) - 1:
        winner = rounds.arms[duels.challengers[wins.argmax()]]
        explanation = f"{winner} did better than each other live arm, on average while both were live."
        return Verdict(winner, [arm for arm in live if arm != winner], None, explanation)
    out = (duels.log_evidence >= np.log(arm_count * (arm_count - 1) / ERROR_RATE)).any(axis=0) & is_live
    ruled_out = [rounds.arms[index] for index in out.nonzero()[0]]
    return Verdict(None, ruled_out, *_why_not(experiment, rounds, duels, is_live & ~out, len(live)))


def _duels(rounds: Rounds, is_live: Bools) -> _Duels:
    used = rounds.present & rounds.closed[rounds.round]
    arm, round_, size, weight = rounds.arm[used], rounds.round[used], rounds.size[used], rounds.weight[used]
    value = rounds.values[arm]
    rate = value * rounds.weighted_reward[used] / weight
    seen_variance = (value * size / weight) ** 2 * rounds.weighted_reward_squared[used]
    variance_per_rate = value * rounds.reward_size * (size / weight) ** 2 * rounds.weight_squared[used]

    def by_arm(values: Floats) -> Floats:
        return np.bincount(arm, values, len(is_live)).astype(np.float64, copy=False)

    mean_rate = np.bincount(round_, rate)[round_] / np.bincount(round_)[round_]
    promise = ratio(by_arm(size * (rate - mean_rate)), np.sqrt(by_arm(variance_per_rate * np.abs(mean_rate))))
    challengers = is_live.nonzero()[0]
    challengers = challengers[np.argsort(-promise[challengers], kind="stable")[:_CHALLENGERS]]

    lead, variance, shared = np.zeros((3, len(challengers), len(is_live)))
    logged = rounds.logged[used]
    for row, challenger in enumerate(challengers):
        own = (arm == challenger).nonzero()[0]
        own_entry = np.full(len(rounds.start), -1)
        own_entry[round_[own]] = own
        mine = own_entry[round_]
        met = mine >= 0
        lead[row] = by_arm(met * size * (rate[mine] - rate))
        # A rarely shown rival may have no clicks yet, and so no variance to be seen. It is charged what it
        # would have if it were as good as the challenger.
        if_equal = by_arm(met * np.abs(rate[mine]) * variance_per_rate)
        variance[row] = by_arm(met * seen_variance[mine]) + np.maximum(if_equal, by_arm(met * seen_variance))
        shared[row] = by_arm(met * logged)

    bets = _BETS / (rounds.reward_size * (rounds.values.max(initial=0.0) or 1.0))
    wealth = lead[..., None] * bets - variance[..., None] * bets**2 / 2
    most = wealth.max(axis=-1)
    return _Duels(challengers, most + np.log(np.exp(wealth - most[..., None]).mean(axis=-1)), shared)


def _why_not(
    experiment: Experiment, rounds: Rounds, duels: _Duels, standing: Bools, live_count: int
) -> tuple[Reason, str]:
    impressions, logged = rounds.impressions.sum(), rounds.logged.sum()
    if logged < impressions / 2:
        return "missing_propensities", (
            f"{1 - logged / impressions:.0%} of impressions carry no propensity. They train the model, but "
            "cannot support a verdict: forward each decision's propensity with its impression."
        )
    closed = rounds.closed[rounds.round]
    if not closed.any() or not len(duels.challengers):
        return "too_little_traffic", "A verdict uses impressions whose window has closed; there are none yet."

    leader = rounds.arms[duels.challengers[0]]
    rivals = standing & (np.arange(len(standing)) != duels.challengers[0])
    own = rounds.by_arm(rounds.logged * closed)
    # The harmonic mean of an arm's propensity is what sets its variance.
    share = ratio(rounds.by_arm(rounds.weight * closed), rounds.by_arm(rounds.weight_squared * closed))
    starved = rivals & (own > 0) & (share * live_count < 0.1)
    clicks = (rounds.reward @ closed) / rounds.reward_size
    if experiment.floor < 0.1 and starved.any() and clicks >= _FEW_CLICKS * live_count:
        return "low_floor", (
            f"With a floor of {experiment.floor:g}, the trailing arms are shown too rarely to be ruled out. "
            "That earns more now; raise `floor` to about 0.2 if you need a verdict."
        )
    apart = rivals & ~starved & (own >= _FEW_IMPRESSIONS) & (duels.shared[0] < own / 4)
    if apart.any():
        return "arms_did_not_compete", (
            f"{rounds.arms[apart.argmax()]} and {leader} were seldom in the same draw: they ran at "
            "different times or on different placements, or their impressions do not fit their propensities."
        )
    return "too_little_traffic", "There is not yet enough traffic to tell the remaining arms apart."
