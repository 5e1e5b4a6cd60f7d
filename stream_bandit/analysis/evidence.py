"""E-values that one arm has done better than another, which may be checked at any time.

Each kind of evidence gives a sum S that does not drift upwards unless the challenger is the better, and its
estimated variance V. Then

    E = the mean over bets λ of exp(λ S - λ² V / 2)

is a mixture of exponential supermartingales (Howard, Ramdas, McAuliffe and Sekhon 2021), as far as S is Gaussian. By
Ville's inequality, a challenger that is not better ever reaches E ≥ 1 / ε with probability at most ε.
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
# Of the strengths' prior. It only keeps the strength of an arm without a click finite.
_PRECISION = 0.02
# Pairs compare at most so many arms, those with the most clicks, since the work grows with the cube.
_MOST_ARMS = 2_000


class EValues(NamedTuple):
    challengers: Ints  # indexes of arms, the most promising first
    logs: Floats  # challengers x arms: log E that the challenger is the better


class RivalEvidence(NamedTuple):
    e_values: EValues | None
    group: Ints  # arms: equal for those that rivals link, directly or through others


def from_rounds(rounds: Rounds, is_live: Bools) -> EValues | None:
    """S = Σ size x (the challenger's rate - the other arm's), over the closed rounds that had both in every request.

    An arm's rate in a round is the self-normalised inverse-propensity estimate, Σ (worth / p) / Σ (1 / p)."""
    if not (used := rounds.in_every_request & rounds.closed[rounds.round]).any():
        return None
    arm, round_, weight = rounds.arm[used], rounds.round[used], rounds.weight[used]
    size, rate = rounds.round_size[used], rounds.weighted_worth[used] / weight
    # The variance of size x rate: as its own rewards show it, and as a multiple of any rate that it might have.
    seen_variance = (size / weight) ** 2 * rounds.weighted_worth_squared[used]
    variance_per_rate = rounds.value[used] * (
        rounds.reward_size * (size / weight) ** 2 * rounds.weight_squared[used]
    )

    def by_arm(values: Floats) -> Floats:
        return sum_by(arm, values, len(is_live))

    mean_rate = np.bincount(round_, rate)[round_] / np.bincount(round_)[round_]
    z_scores = ratio(
        by_arm(size * (rate - mean_rate)), np.sqrt(by_arm(variance_per_rate * np.abs(mean_rate)))
    )
    challengers = _most_promising(z_scores, is_live)
    lead, variance = np.zeros((2, len(challengers), len(is_live)))
    for row, challenger in enumerate(challengers):
        # For each entry, the challenger's entry in the same round, or -1.
        own = (arm == challenger).nonzero()[0]
        own_by_round = np.full(len(rounds.start), -1)
        own_by_round[round_[own]] = own
        beside = own_by_round[round_]
        met = beside >= 0
        lead[row] = by_arm(met * size * (rate[beside] - rate))
        # A rarely shown arm may have no clicks yet, and so no variance to be seen. It is charged what it
        # would have if it were as good as the challenger.
        if_equal = by_arm(met * np.abs(rate[beside]) * variance_per_rate)
        variance[row] = by_arm(met * seen_variance[beside]) + np.maximum(
            if_equal, by_arm(met * seen_variance)
        )
    bets = _BETS_ON_ROUNDS / (rounds.reward_size * (rounds.value[used].max() or 1.0))
    return EValues(challengers, _log_e_values(lead, variance, bets))


def from_rivals(experiment: Experiment, counts: Counts, arms: list[str], is_live: Bools) -> RivalEvidence:
    """Closed pairs of an arm and its rival give each arm a Bradley-Terry strength, so two arms are compared both
    where they met and through the arms that both met.

    For an estimated shortfall d of the other arm's rate, with variance v, S = d / v and V = 1 / v."""
    nothing = RivalEvidence(None, np.arange(len(arms)))
    if not counts.pairs:
        return nothing
    shown, rival, sums = _closed_pairs(experiment, counts, arms)
    clicks = sum_by(np.append(shown, rival), np.tile(sums[:, CLICKS], 2), len(arms) + 1)
    compared = np.sort((-clicks).argsort(kind="stable")[: min(np.count_nonzero(clicks), _MOST_ARMS)])
    kept = np.isin(shown, compared) & np.isin(rival, compared) & (shown != rival)
    if not sums[kept, WORTH].sum() > 0:
        return nothing
    meetings = Meetings.of(compared.searchsorted(shown[kept]), compared.searchsorted(rival[kept]))
    strengths = _Strengths(meetings, sums[kept], len(compared))

    is_arm = compared < len(arms)
    lower_bounds = np.full(len(arms), -np.inf)
    lower_bounds[compared[is_arm]] = strengths.lower_bounds()[is_arm]
    challengers = _most_promising(lower_bounds, is_live & np.isfinite(lower_bounds))
    shortfall, variance = strengths.shortfalls(compared.searchsorted(challengers))
    logs = np.full((len(challengers), len(arms)), -np.inf)
    logs[:, compared[is_arm]] = _log_e_values(shortfall / variance, 1 / variance, _BETS_ON_PAIRS)[:, is_arm]

    links = scipy.sparse.coo_array((np.ones(len(shown)), (shown, rival)), (len(arms) + 1,) * 2)
    group = scipy.sparse.csgraph.connected_components(links, directed=False)[1][:-1]
    logs[group[challengers, None] != group] = -np.inf
    return RivalEvidence(EValues(challengers, logs), group)


def _closed_pairs(experiment: Experiment, counts: Counts, arms: list[str]) -> tuple[Ints, Ints, Floats]:
    """The arm shown, the rival and the sums of each entry that is closed and not excluded. An arm's segments are
    taken together, and the index after the last arm is the field's."""
    assert counts.pairs is not None
    named = list(
        dict.fromkeys((cell.segment, cell.arm) for cell in counts.cells if cell.arm not in STAND_INS)
    )
    indexes = {arm: index for index, arm in enumerate(arms)}
    arm_of_node = np.array([*(indexes[arm] for _, arm in named), len(arms)])
    pairs = counts.pairs.outside((period.start, period.end) for period in experiment.excluded)
    closed = pairs.take(pairs.end + experiment.reward_window < counts.folded_at)
    closed, shown, rival = closed.among(nodes_of(named))
    return arm_of_node[shown], arm_of_node[rival], closed.sums


class _Strengths:
    """Bradley-Terry strengths, with robust variances: wins are weighted rewards, so they need not vary as counts do."""

    def __init__(self, meetings: Meetings, sums: Floats, arms: int) -> None:
        win_size = (sums[:, WORTH_SQUARED].sum() + sums[:, WORTH_CROSSED].sum()) / sums[:, WORTH].sum() / 2
        contests, prior = meetings.contests(sums[:, WORTH] / win_size), np.full(arms, _PRECISION)
        self._strength = fit_strengths(contests, 0 * prior, prior)
        by_pair = contests.information(self._strength)
        self._information = contests.by_arm(by_pair, arms) + _PRECISION
        self._covariance = np.linalg.inv(contests.curvature(by_pair, prior))

        # 2 x pairs: the variance that each side's clicks add to the surplus of wins. Their squares show it, and the
        # other side's clicks predict it, which serves an arm that has had none. The larger of the two counts.
        chance = contests.chances(self._strength)
        seen = meetings.sides(sums[:, WORTH_SQUARED]) * [(1 - chance) ** 2, chance**2] / win_size**2
        predicted = meetings.sides(sums[:, WORTH_CROSSED])[::-1] * chance * (1 - chance) / win_size**2
        sides = np.append(contests.first, contests.second)
        own = np.maximum(*(sum_by(sides, part.ravel(), arms) for part in (seen, predicted)))
        both = np.maximum(*(contests.by_arm(part.sum(0), arms) for part in (seen, predicted)))
        # By arm: its strength's variance from its own clicks, and its surplus's variance over what the model says.
        self._own_variance, self._dispersion = own / self._information**2, both / self._information

    def lower_bounds(self) -> Floats:
        return self._strength - 2 / np.sqrt(self._information)

    def shortfalls(self, challengers: Ints) -> tuple[Floats, Floats]:
        """Challengers x arms of d = 1 - the arm's rate / the challenger's, or about 0 if that is less; and of v."""
        # The variance of a difference of strengths is the effective resistance between the two in the graph of pairs.
        diagonal, dispersion, own = self._covariance.diagonal(), self._dispersion, self._own_variance
        resistance = diagonal[challengers, None] + diagonal - 2 * self._covariance[challengers]
        lead_variance = resistance * np.maximum(np.maximum(dispersion[challengers, None], dispersion), 0.5)

        # The challenger's clicks add their variance as seen, and the other's what it would be if it were as good.
        # What the arms between them add is taken on the log scale, between those two views.
        lead = np.maximum(self._strength[challengers, None] - self._strength, 1e-9)
        relative, between = np.exp(-lead), np.maximum(lead_variance - own - own[challengers, None], 0)
        variance = own[challengers, None] + own * relative + between * (np.expm1(-lead) / lead) ** 2 + 1e-12
        return 1 - relative, variance


def averaged(kinds: list[EValues]) -> EValues:
    """The mean of e-values is one too, even where they rest on the same clicks. A kind that did not try a challenger
    counts as 0."""
    challengers = np.array(
        list(dict.fromkeys(one for kind in kinds for one in kind.challengers.tolist())), np.int64
    )
    rows = {challenger: row for row, challenger in enumerate(challengers.tolist())}
    logs = np.full((len(kinds), len(challengers), kinds[0].logs.shape[1]), -np.inf)
    for log, kind in zip(logs, kinds, strict=True):
        log[[rows[one] for one in kind.challengers.tolist()]] = kind.logs
    return EValues(challengers, np.logaddexp.reduce(logs) - np.log(len(kinds)))


def _most_promising(promise: Floats, among: Bools) -> Ints:
    arms = among.nonzero()[0]
    return arms[np.argsort(-promise[arms], kind="stable")[:_CHALLENGERS]]


def _log_e_values(lead: Floats, variance: Floats, bets: Floats) -> Floats:
    """log E, for each S in `lead` and V in `variance`."""
    logs = lead[..., None] * bets - variance[..., None] * bets**2 / 2
    return np.asarray(np.logaddexp.reduce(logs, axis=-1) - np.log(len(bets)))
