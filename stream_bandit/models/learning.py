"""The default policy's posterior: the steps that docs/maths.md describes, in order."""

from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, ratio, sum_by
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.experiments.fields import FIRST_FLOOR
from stream_bandit.models import delay
from stream_bandit.models.drift import current_rates
from stream_bandit.models.factors import Factors
from stream_bandit.models.levels import Levels, fit_levels
from stream_bandit.models.observations import Exposure, delay_histogram, numbered, observe, table_of
from stream_bandit.models.odd_rewards import tamed
from stream_bandit.models.periods import outages, period_levels
from stream_bandit.models.posterior import WHOLE, Layout, Posterior
from stream_bandit.models.predictions import Predicted, adjust
from stream_bandit.models.priors import RatePrior, learn_prior, standing
from stream_bandit.models.rivals import Pooled, with_rivals
from stream_bandit.models.segments import SegmentEffects, fit_segments
from stream_bandit.rewards import REWARDS
from stream_bandit.times import DAY, HOUR

# In a segment, the sizes of an arm's events elsewhere count as at most this many events.
_BORROWED_SIZES = 50
# The default floor is the share of this period's traffic that would have brought each arm so many events.
_FLOOR_PERIOD, _FLOOR_EVENTS = 30 * DAY, 5
# No arm is owed more than so many even shares.
_MOST_OWED = 8


class Learned(NamedTuple):
    """`exposure` allows for delays, outages, predictions and placements."""

    posterior: Posterior
    exposure: Exposure


def learn(experiment: Experiment, counts: Counts, now: int) -> Learned:
    """`counts` are already weighed, and hold at least one impression."""
    counts = tamed(experiment, counts)
    study = _Study(experiment, counts, now)
    study.allow_for_predictions()
    study.allow_for_placements()
    starts = study.entries.buckets.start[study.bucket]
    exposure = Exposure(study.arms, study.arm, starts, ratio(study.exposure, study.weight))
    study.allow_for_positions()
    study.note_bids()
    study.set_floor()
    posterior = study.by_segment() if experiment.segment_by else study.as_a_whole()
    if counts.pairs and not experiment.is_contextual:
        posterior = with_rivals(experiment, posterior, counts.pairs, study.pooled())
    return Learned(posterior, exposure)


class _Study:
    """Each step turns `exposure` further from a number of impressions into impressions of one standard kind."""

    def __init__(self, experiment: Experiment, counts: Counts, now: int) -> None:
        self.experiment, self.counts, self.now = experiment, counts, now
        self.reward = REWARDS[experiment.reward]
        self.rate = self.reward.rate
        self.arms, self.arm_of_cell = numbered([cell.arm for cell in counts.cells])
        self.entries = observe(counts)
        buckets, self.cell, self.bucket, impressions = self.entries
        events = self.entries.of(counts, self.reward.events)
        self.factors, self.clumping = Factors(), self.reward.clumping(counts)
        self.arm = self.arm_of_cell[self.cell]
        self.times = np.minimum(buckets.time, now)
        self.added_variance = np.zeros(len(self.arms))

        histogram = delay_histogram(counts, self.arm_of_cell, len(self.arms))
        shown = self._by_bucket(impressions)
        arrived, weight = delay.arrived(histogram, shown, buckets, now, experiment.reward_window)
        # An impression that has been clicked is fully seen, however young.
        exposure = np.maximum(impressions * arrived[self.arm, self.bucket], events / self.rate.ceiling)
        self.arrived = exposure / impressions
        self.arrived_by_arm = ratio((shown * arrived).sum(1), shown.sum(1)).clip(1e-3, 1)
        if experiment.prior is None:
            weight = weight * standing(shown.sum(1))[:, None] / self.clumping
        self.weight = weight = weight[self.arm, self.bucket]
        self.events, self.exposure = events * weight, np.maximum(exposure, 1e-9 * impressions) * weight
        self.events_table = self._by_bucket(self.events)
        silent = outages(self.events_table, self._by_bucket(self.exposure), self.times)
        self.exposure[silent[self.bucket]] = 0
        self._fit_periods_and_prior()

    def allow_for_predictions(self) -> None:
        counts, entries = self.counts, self.entries
        if not (count := entries.of(counts, columns.PREDICTED)).any():
            return
        sums = np.array([entries.of(counts, column) for column in columns.PREDICTIONS])
        decided = np.array([cell.decided for cell in counts.cells])[self.cell]
        predicted = Predicted(self.arm, entries.impressions, count, sums, decided)
        clicks, edges = entries.of(counts, columns.CLICKS), float(counts.total(columns.CLICKED_EDGE).sum())
        found = adjust(predicted, self.arrived, clicks, edges, len(self.arms))
        self.factors.trust, self.factors.standard_prediction = found.trust, found.standard
        self.factors.edges = dict(zip(self.arms, found.edges.tolist(), strict=True))
        self.exposure *= found.factors
        self._fit_periods_and_prior()

    def allow_for_placements(self) -> None:
        """They add no variance: arms that never meet need not be told apart."""
        names, placement = numbered([cell.placement for cell in self.counts.cells])
        if len(names) > 1:
            levels = self._allow_for(placement, len(names), standard=None).levels
            self.factors.placements = dict(zip(names, levels.tolist(), strict=True))

    def allow_for_positions(self) -> None:
        positions, position = numbered([cell.position for cell in self.counts.cells])
        if len(positions) > 1:
            levels, self.added_variance = self._allow_for(position, len(positions), standard=0)
            self.factors.positions = tuple(np.interp(range(positions[-1] + 1), positions, levels).tolist())

    def note_bids(self) -> None:
        """Each arm's mean value in its latest hour of impressions that had one."""
        valued = np.array([bool(cell.valued) for cell in self.counts.cells])[self.cell]
        if valued.any():
            shown = self._by_bucket(self.entries.impressions * valued)
            latest = ((shown > 0) * self.times).max(1, keepdims=True)
            is_recent = self.times >= latest - HOUR
            bids = self._by_bucket(self.entries.of(self.counts, columns.BID))
            means = ratio((bids * is_recent).sum(1), (shown * is_recent).sum(1)).tolist()
            self.factors.bids = {arm: mean for arm, mean in zip(self.arms, means, strict=True) if mean}

    def set_floor(self) -> None:
        """What the floor buys, noticing a loser that rises, takes a number of clicks and not a share of them."""
        is_recent = self.times >= self.times[-1] - _FLOOR_PERIOD
        arms, events = np.count_nonzero(self.exposure_table @ is_recent), self.events_table.sum(0) @ is_recent
        self.factors.floor = float(min(FIRST_FLOOR, _FLOOR_EVENTS * max(int(arms), 1) / (events + 1)))

    def arm_rates(self) -> tuple[Floats, Floats]:
        events, exposure = self.events_table, self.exposure_table
        arms_move = self.experiment.half_life is None
        alpha, beta = current_rates(
            self.rate, events, exposure, self.levels, self.times, self.prior, arms_move
        )
        self.now_rates = self.rate.mean(alpha, beta)
        loosening = 1 + self.added_variance / self.rate.natural_variance(alpha, beta)
        return alpha / loosening, beta / loosening

    def pooled(self) -> Pooled:
        """Once `arm_rates` has been called."""
        events, exposure = self.events_table, self.exposure_table
        strength = self.rate.exposure_of(*np.array(self.prior))
        lifetime = (events.sum(1) + self.prior.alpha) / (exposure @ self.levels + strength)
        logged, eligible = (
            sum_by(self.arm_of_cell, self.counts.total(name), len(self.arms))
            for name in (columns.LOGGED, columns.WEIGHT)
        )
        shares = self.arrived_by_arm, ratio(logged, eligible)
        return Pooled(events, exposure, self.times, self.now_rates, lifetime, *shares, self.clumping)

    def as_a_whole(self) -> Posterior:
        rows = np.arange(len(self.arms))
        self._note_trailing(rows, self.exposure_table.sum(1), np.ones(len(rows)))
        return self.posterior(Layout([WHOLE], self.arms, 0 * rows, rows), *self.arm_rates(), self.arm_sizes())

    def arm_sizes(self) -> Floats:
        """For each arm, and last for the prior."""
        sums = self._size_sums(self.arm_of_cell, len(self.arms) + 1)
        return sums + self.reward.size_prior(sums[:-1], learned=True)

    def by_segment(self) -> Posterior:
        segments, segment_of_cell = numbered([WHOLE, *(cell.segment for cell in self.counts.cells)])
        arms = len(self.arms)
        pairs, pair_of_cell = np.unique(segment_of_cell[1:] * arms + self.arm_of_cell, return_inverse=True)
        segment, arm = np.divmod(pairs, arms)
        pair = pair_of_cell[self.cell]
        events = sum_by(pair, self.events, len(pairs))
        exposure = sum_by(pair, self.exposure * self.levels[self.bucket], len(pairs))
        effects = fit_segments(segment, arm, events, exposure, (len(segments), arms), self.prior)
        self.exposure *= (effects.levels[segment] * effects.affinities)[pair]
        self._fit_periods_and_prior()

        traffic = sum_by(segment, exposure, len(segments)) * effects.levels
        alpha, beta = self._segment_rates(effects, segment, arm, events, (traffic / traffic.sum())[segment])
        whole_sizes, own_sizes = self.arm_sizes(), self._size_sums(pair_of_cell, len(pairs))
        elsewhere = sum_by(arm, events, arms)[arm] - events
        borrowed = _BORROWED_SIZES / np.maximum(elsewhere, _BORROWED_SIZES)
        own_sizes += (whole_sizes[arm] - own_sizes) * borrowed[:, None]
        # Impressions that carry no segment count towards the whole, but must not replace its rows.
        kept = np.append(np.ones(arms, np.bool_), segment > 0)
        rows = np.append(np.zeros(arms, np.int64), segment)[kept], np.append(np.arange(arms), arm)[kept]
        sizes = np.concatenate([whole_sizes[:-1], own_sizes[segment > 0], whole_sizes[-1:]])
        shown = sum_by(pair, self.exposure, len(pairs))
        portions = sum_by(segment, shown, len(segments))[segment] / shown.sum()
        own, portions = np.append(self.exposure_table.sum(1), shown), np.append(np.ones(arms), portions)
        self._note_trailing(rows[1], own[kept], portions[kept])
        levels = dict(zip(segments, effects.levels.tolist(), strict=True))
        layout = Layout(segments, self.arms, *rows)
        return self.posterior(layout, alpha[kept], beta[kept], sizes, levels, effects.affinity_variance)

    def posterior(
        self,
        layout: Layout,
        alpha: Floats,
        beta: Floats,
        sizes: Floats,
        levels: dict[str, float] | None = None,
        segment_variance: float | None = None,
    ) -> Posterior:
        parameters = np.empty((len(sizes), 2 + sizes.shape[1]))
        parameters[:-1, 0], parameters[:-1, 1], parameters[-1, :2] = alpha, beta, self.prior
        parameters[:, 2:] = sizes
        names = self.reward.size_columns(self.experiment.outcomes)
        return Posterior(
            layout, parameters, names, self.now, levels or {}, segment_variance, None, self.factors
        )

    def _note_trailing(self, arm: Ints, own: Floats, portions: Floats) -> None:
        """By row: its arm, its own exposure, and its segment's share of all. The prior counts as exposure."""
        was_shown = self.exposure_table > 0
        begun = np.logical_or.accumulate(was_shown, 1)
        running = begun & np.logical_or.accumulate(was_shown[:, ::-1], 1)[:, ::-1]
        # In a crowd, an even share is too little to show which arm is best, so each is owed one more for every
        # ten arms beyond twenty.
        arms = running.sum(0).clip(1)
        multiple = (np.minimum(arms, self._list_size()) / 10 - 1).clip(1, _MOST_OWED)
        fair = begun @ (self.exposure_table.sum(0) * multiple / arms)
        prior = self.rate.exposure_of(*np.array(self.prior)) * portions + 1e-9
        self.factors.trailing = ((fair[arm] * portions + prior) / (own + prior)).astype("<f4").tobytes()

    def _list_size(self) -> float:
        """How many arms compete in a request, on average. Endless if no impression says."""
        eligible, shown = self.counts.total(columns.ELIGIBLE), self.counts.total(columns.IMPRESSIONS)
        return float(eligible.sum() / shown[eligible > 0].sum()) if (eligible > 0).any() else np.inf

    def _allow_for(self, place: Ints, places: int, standard: int | None) -> Levels:
        """`place` is by cell. Levels are relative to the `standard` place's, or else to their mean."""
        entry, shape = place[self.cell], (len(self.arms), places)
        exposure = table_of(self.arm, entry, self.exposure * self.levels[self.bucket], shape)
        levels, variance = fit_levels(table_of(self.arm, entry, self.events, shape), exposure, self.prior)
        levels /= np.average(levels, weights=exposure.sum(0) + 1e-9) if standard is None else levels[standard]
        self.exposure *= levels[entry]
        self._fit_periods_and_prior()
        return Levels(levels, variance)

    def _segment_rates(
        self, effects: SegmentEffects, segment: Ints, arm: Ints, events: Floats, portion: Floats
    ) -> tuple[Floats, Floats]:
        """For each arm over all traffic, and then for each pair, whose segment has `portion` of the events."""
        arms, rate = len(self.arms), self.rate
        alpha, beta = self.arm_rates()
        mean = rate.mean(alpha, beta)
        moved = np.maximum(1 / alpha - 1 / (self.prior.alpha + sum_by(arm, events, arms)), 0)
        unseen = np.maximum(1 - sum_by(arm, portion, arms), 0)
        whole_mean = mean * (sum_by(arm, portion * effects.affinities, arms) + unseen)
        whole_variance = (sum_by(arm, portion * effects.borrowed, arms) + unseen) ** 2 * effects.arm_variance
        whole_variance += sum_by(arm, portion**2 * effects.own_variance, arms) + moved
        pair_mean = mean[arm] * effects.levels[segment] * effects.affinities
        pair_variance = effects.borrowed**2 * effects.arm_variance[arm] + effects.own_variance + moved[arm]
        # These are variances of Poisson log rates, each of which is 1 / alpha in either family.
        alpha = 1 / np.append(whole_variance, pair_variance)
        mean = np.minimum(np.append(whole_mean, pair_mean), rate.ceiling * alpha / (alpha + 0.5))
        return alpha, alpha * rate.dispersion(mean) / mean

    def _fit_periods_and_prior(self) -> None:
        self.exposure_table = self._by_bucket(self.exposure)
        self.levels = period_levels(self.events_table, self.exposure_table, self.times)
        if given := self.experiment.prior:
            self.prior = RatePrior(given.alpha, given.beta)
        else:
            self.prior = learn_prior(self.rate, self.events_table.sum(1), self.exposure_table @ self.levels)

    def _by_bucket(self, values: Floats) -> Floats:
        return table_of(self.arm, self.bucket, values, (len(self.arms), len(self.times)))

    def _size_sums(self, row_of_cell: Ints, rows: int) -> Floats:
        names = self.reward.size_columns(self.experiment.outcomes)
        sums = [sum_by(row_of_cell, self.counts.total(name), rows) for name in names]
        return np.reshape(sums, (len(names), rows)).T
