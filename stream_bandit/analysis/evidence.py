"""The evidence that one arm has done better than another, in a form that may be checked at any time.

Each kind of evidence is a sum that does not drift upwards unless the challenger is the better, and its variance.
Betting on that sum gives a mixture of exponential supermartingales (Howard, Ramdas, McAuliffe and Sekhon 2021).
"""

from typing import NamedTuple

import numpy as np
import scipy  # Loads its parts on first use.

from stream_bandit.analysis.rounds import Rounds
from stream_bandit.arrays import Bools, Floats, Ints, ratio, sum_by
from stream_bandit.counts.pairs import CLICKS, WORTH, WORTH_CROSSED, WORTH_SQUARED, Meetings, nodes_of
from stream_bandit.counts.retirement import STAND_INS
from stream_bandit.counts.strengths import fit_strengths
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment

# Only the most promising arms are tried as winners, which keeps the cost linear in the number of arms.
_CHALLENGERS = 8
# In rounds, the best bet is about the relative lift times the rarer arm's propensity; these cover 1e-5 to 1.
_BETS_ON_ROUNDS = 2.0 ** -np.arange(0, 17, 0.5)
# In pairs it is the relative lift itself.
_BETS_ON_PAIRS = 2.0 ** -np.arange(0, 6.5, 0.5)
# Only keeps the strength of an arm without a click finite.
_PRECISION = 0.02
# Pairs compare at most so many arms, those with the most clicks, since the work grows with the cube.
_MOST_ARMS = 2_000


class Evidence(NamedTuple):
    """Each challenger (row) against each arm (column). Challengers are indexes of arms, the best first."""

    challengers: Ints
    log_evidence: Floats


class Rivalry(NamedTuple):
    """`group` is equal for arms that rivals link, directly or through others."""

    evidence: Evidence | None
    group: Ints


def from_rounds(rounds: Rounds, is_live: Bools) -> Evidence | None:
    """Each closed round in which both arms were in every request adds its size times the difference of their
    inverse-propensity rates."""
    if not (used := rounds.present & rounds.closed[rounds.round]).any():
        return None
    arm, round_, size, weight = rounds.arm[used], rounds.round[used], rounds.size[used], rounds.weight[used]
    rate = rounds.weighted_worth[used] / weight
    seen_variance = (size / weight) ** 2 * rounds.weighted_worth_squared[used]
    spread = rounds.reward_size * (size / weight) ** 2 * rounds.weight_squared[used]
    variance_per_rate = rounds.value[used] * spread

    def by_arm(values: Floats) -> Floats:
        return sum_by(arm, values, len(is_live))

    mean_rate = np.bincount(round_, rate)[round_] / np.bincount(round_)[round_]
    promise = ratio(by_arm(size * (rate - mean_rate)), np.sqrt(by_arm(variance_per_rate * np.abs(mean_rate))))
    challengers = _most_promising(promise, is_live)
    lead, variance = np.zeros((2, len(challengers), len(is_live)))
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
    bets = _BETS_ON_ROUNDS / (rounds.reward_size * (rounds.value[used].max() or 1.0))
    return Evidence(challengers, _wealth(lead, variance, bets))


def from_rivals(experiment: Experiment, counts: Counts, arms: list[str], is_live: Bools) -> Rivalry:
    """Closed pairs of an arm and its rival give each arm a Bradley-Terry strength, so two arms are compared both
    where they met and through the arms that both met."""
    nothing = Rivalry(None, np.arange(len(arms)))
    if not counts.pairs:
        return nothing

    # 1. The contests, with all of an arm's segments together. The index after the last arm is the field's.
    named = list(
        dict.fromkeys((cell.segment, cell.arm) for cell in counts.cells if cell.arm not in STAND_INS)
    )
    indexes = {arm: index for index, arm in enumerate(arms)}
    arm_of_node = np.array([*(indexes[arm] for _, arm in named), len(arms)])
    pairs = counts.pairs.outside((period.start, period.end) for period in experiment.excluded)
    pairs, *nodes = pairs.take(pairs.end + experiment.reward_window < counts.folded_at).among(nodes_of(named))
    shown, rival = arm_of_node[nodes]
    met = sum_by(np.append(shown, rival), np.tile(pairs.sums[:, CLICKS], 2), len(arms) + 1)
    compared = np.sort((-met).argsort(kind="stable")[: min(np.count_nonzero(met), _MOST_ARMS)])
    known = np.isin(shown, compared) & np.isin(rival, compared) & (shown != rival)
    sums = pairs.sums[known]
    if not sums[:, WORTH].sum() > 0:
        return nothing
    meetings = Meetings.of(compared.searchsorted(shown[known]), compared.searchsorted(rival[known]))
    unit = (sums[:, WORTH_SQUARED].sum() + sums[:, WORTH_CROSSED].sum()) / sums[:, WORTH].sum() / 2
    contests, prior = meetings.contests(sums[:, WORTH] / unit), np.full(len(compared), _PRECISION)
    strength = fit_strengths(contests, 0 * prior, prior)

    # 2. The variance of each arm's surplus of wins that comes from its own clicks. It is taken from the larger of
    # their squares and what its rivals' clicks predict of them, which serves an arm that has had none.
    chance = contests.chances(strength)
    seen = meetings.sides(sums[:, WORTH_SQUARED]) * [(1 - chance) ** 2, chance**2] / unit**2
    predicted = meetings.sides(sums[:, WORTH_CROSSED])[::-1] * chance * (1 - chance) / unit**2
    sides = np.append(contests.first, contests.second)
    own = np.maximum(*(sum_by(sides, part.ravel(), len(compared)) for part in (seen, predicted)))
    information = contests.information(strength)
    known_of = contests.by_arm(information, len(compared)) + _PRECISION
    dispersion = (
        np.maximum(*(contests.by_arm(part.sum(0), len(compared)) for part in (seen, predicted))) / known_of
    )
    own /= known_of**2

    # 3. The variance of a difference of strengths is the resistance between the two in the network of pairs.
    is_arm = compared < len(arms)
    promise = np.full(len(arms), -np.inf)
    promise[compared[is_arm]] = (strength - 2 / np.sqrt(known_of))[is_arm]
    challengers = _most_promising(promise, is_live & np.isfinite(promise))
    best = compared.searchsorted(challengers)
    inverse = np.linalg.inv(contests.curvature(information, prior))
    resistance = inverse.diagonal()[best, None] + inverse.diagonal() - 2 * inverse[best]
    variance = resistance * np.maximum(np.maximum(dispersion[best, None], dispersion), 0.5)

    # 4. The other arm's shortfall, as a share of the challenger's rate. The challenger's clicks add their variance
    # as seen, and the other's what it would be if it were as good. What the arms between them add is taken on
    # the log scale, halfway between those two views.
    lead = np.maximum(strength[best, None] - strength, 1e-9)
    relative, between = np.exp(-lead), np.maximum(variance - own - own[best, None], 0)
    variance = own[best, None] + own * relative + between * (np.expm1(-lead) / lead) ** 2 + 1e-12
    log_evidence = np.full((len(challengers), len(arms)), -np.inf)
    log_evidence[:, compared[is_arm]] = _wealth((1 - relative) / variance, 1 / variance, _BETS_ON_PAIRS)[
        :, is_arm
    ]

    links = scipy.sparse.coo_array((np.ones(len(shown)), (shown, rival)), (len(arms) + 1,) * 2)
    group = scipy.sparse.csgraph.connected_components(links, directed=False)[1][:-1]
    log_evidence[group[challengers, None] != group] = -np.inf
    return Rivalry(Evidence(challengers, log_evidence), group)


def combined(kinds: list[Evidence]) -> Evidence:
    """The mean of valid evidence is valid, even where it rests on the same clicks."""
    challengers = np.array(
        list(dict.fromkeys(one for kind in kinds for one in kind.challengers.tolist())), np.int64
    )
    rows = {challenger: row for row, challenger in enumerate(challengers.tolist())}
    logs = np.full((len(kinds), len(challengers), kinds[0].log_evidence.shape[1]), -np.inf)
    for log, kind in zip(logs, kinds, strict=True):
        log[[rows[one] for one in kind.challengers.tolist()]] = kind.log_evidence
    return Evidence(challengers, np.logaddexp.reduce(logs) - np.log(len(kinds)))


def _most_promising(promise: Floats, among: Bools) -> Ints:
    arms = among.nonzero()[0]
    return arms[np.argsort(-promise[arms], kind="stable")[:_CHALLENGERS]]


def _wealth(lead: Floats, variance: Floats, bets: Floats) -> Floats:
    """The log of what a stake of 1, spread evenly over the bets, has grown to."""
    logs = lead[..., None] * bets - variance[..., None] * bets**2 / 2
    return np.asarray(np.logaddexp.reduce(logs, axis=-1) - np.log(len(bets)))
