"""The default policy's posterior: the steps that docs/maths.md describes, in order.

Each correction turns impressions into *exposure*: the number of standard, fully observed impressions that they are
worth. For an entry, which is one cell in one time bucket,

    exposure = impressions x share of clicks arrived x prediction x placement's level x position's level
    expected events = exposure x level[bucket] x rate[arm]

The arms' rates then come from events and exposure (`drift`), by segment if there are any (`segments`), and are
corrected by their contests (`rivals`).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, ratio, sum_by
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.experiments.fields import FIRST_FLOOR
from stream_bandit.models.delay import arrivals
from stream_bandit.models.drift import current_rates
from stream_bandit.models.factors import Factors
from stream_bandit.models.levels import PlaceLevels, outages, period_levels, place_levels
from stream_bandit.models.observations import Exposure, delay_histogram, numbered, observe, table_of
from stream_bandit.models.odd_rewards import with_odd_reward_capped
from stream_bandit.models.places import Places, places_of
from stream_bandit.models.posterior import WHOLE, Layout, Posterior
from stream_bandit.models.predictions import PredictionSums, fit_predictions
from stream_bandit.models.priors import RatePrior, evidence_weights, learn_prior
from stream_bandit.models.rivals import PooledRates, with_rivals
from stream_bandit.models.segments import SegmentEffects, fit_segments
from stream_bandit.rewards import REWARDS
from stream_bandit.times import DAY, HOUR

# In a segment, the sizes of an arm's events elsewhere count as at most this many events.
_BORROWED_SIZES = 50
# The default floor is the share of this period's traffic that would have brought each arm so many events.
_FLOOR_PERIOD, _FLOOR_EVENTS = 30 * DAY, 5
# No arm is owed more than so many even shares.
_MOST_OWED = 8


class PosteriorAndExposure(NamedTuple):
    """`exposure` allows for delays, outages, predictions and placements. The contextual model builds on it."""

    posterior: Posterior
    exposure: Exposure


def learn(experiment: Experiment, counts: Counts, now: int) -> PosteriorAndExposure:
    """`counts` are already weighed, and hold at least one impression."""
    counts = with_odd_reward_capped(experiment, counts)
    model = _ExposureModel(experiment, counts, now)
    model.allow_for_predictions()
    model.allow_for_placements()
    exposure = model.unweighed_exposure()
    model.allow_for_positions()
    model.note_bids()
    model.set_floor()
    posterior = model.posterior_by_segment() if experiment.segment_by else model.posterior_of_whole()
    if counts.pairs and not experiment.is_contextual:
        posterior = with_rivals(experiment, posterior, counts.pairs, model.pooled_rates())
    return PosteriorAndExposure(posterior, exposure)


class _ExposureModel:
    """One fit's working state. It starts with delays and outages allowed for. Each `allow_for_` method multiplies
    `exposure` by one more factor, records that in `factors`, and fits `levels` and `prior` again."""

    # By entry. `events` and `exposure` are already multiplied by `weight`, which discounts doubtful evidence.
    arm: Ints
    cell: Ints
    bucket: Ints
    events: Floats
    exposure: Floats
    weight: Floats
    arrived: Floats
    # Arms x buckets.
    events_table: Floats
    exposure_table: Floats
    # By bucket.
    times: Floats
    levels: Floats

    def __init__(self, experiment: Experiment, counts: Counts, now: int) -> None:
        self.experiment, self.counts, self.now = experiment, counts, now
        self.reward = REWARDS[experiment.reward]
        self.rate = self.reward.rate
        self.arms, self.arm_of_cell = numbered([cell.arm for cell in counts.cells])
        self.entries = observe(counts)
        self.cell, self.bucket = self.entries.cell, self.entries.bucket
        self.arm = self.arm_of_cell[self.cell]
        self.times = np.minimum(self.entries.buckets.time, now)
        self.factors, self.clumping = Factors(), self.reward.clumping(counts)
        self.position_variance = np.zeros(len(self.arms))
        self._allow_for_delays()
        self._leave_out_outages()
        self._fit_levels_and_prior()

    def _allow_for_delays(self) -> None:
        impressions, events = self.entries.impressions, self.entries.of(self.counts, self.reward.events)
        histogram = delay_histogram(self.counts, self.arm_of_cell, len(self.arms))
        shown, window = self._by_bucket(impressions), self.experiment.reward_window
        arrived, weight = arrivals(histogram, shown, self.entries.buckets, self.now, window)
        # An impression that has been clicked is fully seen, however young.
        exposure = np.maximum(impressions * arrived[self.arm, self.bucket], events / self.rate.ceiling)
        self.arrived = exposure / impressions
        self.arrived_by_arm = ratio((shown * arrived).sum(1), shown.sum(1)).clip(1e-3, 1)
        if self.experiment.prior is None:
            weight = weight * evidence_weights(shown.sum(1))[:, None] / self.clumping
        self.weight = weight = weight[self.arm, self.bucket]
        self.events, self.exposure = events * weight, np.maximum(exposure, 1e-9 * impressions) * weight
        self.events_table = self._by_bucket(self.events)

    def _leave_out_outages(self) -> None:
        is_outage = outages(self.events_table, self._by_bucket(self.exposure), self.times)
        self.exposure[is_outage[self.bucket]] = 0

    def allow_for_predictions(self) -> None:
        counts, entries = self.counts, self.entries
        if not (count := entries.of(counts, columns.PREDICTED)).any():
            return
        sums = np.array([entries.of(counts, column) for column in columns.PREDICTIONS])
        decided = np.array([cell.decided for cell in counts.cells])[self.cell]
        predicted = PredictionSums(self.arm, entries.impressions, count, sums, decided)
        clicks, edges = entries.of(counts, columns.CLICKS), float(counts.total(columns.CLICKED_EDGE).sum())
        effects = fit_predictions(predicted, self.arrived, clicks, edges, len(self.arms))
        self.factors.trust, self.factors.standard_prediction = effects.trust, effects.standard
        self.factors.edges = dict(zip(self.arms, effects.edges.tolist(), strict=True))
        self.exposure *= effects.exposure_factors
        self._fit_levels_and_prior()

    @cached_property
    def places(self) -> Places | None:
        if not (self.counts.places or any(cell.placement or cell.position for cell in self.counts.cells)):
            return None
        return places_of(self.counts, self.entries, self.arm, self.factors.standard_prediction)

    def allow_for_placements(self) -> None:
        """Unlike positions, they add no variance: arms that never meet need not be told apart."""
        if (places := self.places) and len(names := places.placements) > 1:
            levels = self._allow_for_places(places, places.placement, len(names), standard=None).levels
            self.factors.placements = dict(zip(names, levels.tolist(), strict=True))

    def allow_for_positions(self) -> None:
        if (places := self.places) and len(positions := places.positions) > 1:
            levels, self.position_variance = self._allow_for_places(
                places, places.position, len(positions), standard=0
            )
            self.factors.positions = tuple(np.interp(range(positions[-1] + 1), positions, levels).tolist())

    def _allow_for_places(self, rows: Places, place: Ints, count: int, standard: int | None) -> PlaceLevels:
        """`place` is by row. Levels are relative to the `standard` place's, or else to their mean."""
        shape = len(self.arms), count
        exposure = rows.divide(self.exposure * self.levels[self.bucket], rows.exposure_share)
        exposure = table_of(rows.arm, place, exposure, shape)
        events = table_of(rows.arm, place, rows.divide(self.events, rows.event_share), shape)
        levels, variance = place_levels(events, exposure, self.prior)
        levels /= np.average(levels, weights=exposure.sum(0) + 1e-9) if standard is None else levels[standard]
        self.exposure *= rows.scale(levels[place])
        self._fit_levels_and_prior()
        return PlaceLevels(levels, variance)

    def unweighed_exposure(self) -> Exposure:
        starts = self.entries.buckets.start[self.bucket]
        return Exposure(self.arms, self.arm, starts, ratio(self.exposure, self.weight))

    def note_bids(self) -> None:
        """Records each arm's mean value in its latest hour of impressions that had one."""
        valued = np.array([bool(cell.valued) for cell in self.counts.cells])[self.cell]
        if valued.any():
            shown = self._by_bucket(self.entries.impressions * valued)
            latest = ((shown > 0) * self.times).max(1, keepdims=True)
            is_recent = self.times >= latest - HOUR
            bids = self._by_bucket(self.entries.of(self.counts, columns.BID))
            means = ratio((bids * is_recent).sum(1), (shown * is_recent).sum(1)).tolist()
            self.factors.bids = {arm: mean for arm, mean in zip(self.arms, means, strict=True) if mean}

    def set_floor(self) -> None:
        """The floor is there to notice a loser that rises. That takes a number of events, so its share shrinks as
        traffic grows."""
        is_recent = self.times >= self.times[-1] - _FLOOR_PERIOD
        arms, events = np.count_nonzero(self.exposure_table @ is_recent), self.events_table.sum(0) @ is_recent
        self.factors.floor = float(min(FIRST_FLOOR, _FLOOR_EVENTS * max(int(arms), 1) / (events + 1)))

    def posterior_of_whole(self) -> Posterior:
        rows = np.arange(len(self.arms))
        self._note_trailing(rows, self.exposure_table.sum(1), np.ones(len(rows)))
        return self._posterior(
            Layout([WHOLE], self.arms, 0 * rows, rows), *self._arm_rates(), self._arm_sizes()
        )

    def posterior_by_segment(self) -> Posterior:
        # 1. Sums by row, which is one arm in one segment. Segment 0 has the impressions that named none.
        segments, segment_of_cell = numbered([WHOLE, *(cell.segment for cell in self.counts.cells)])
        arms = len(self.arms)
        keys, row_of_cell = np.unique(segment_of_cell[1:] * arms + self.arm_of_cell, return_inverse=True)
        segment, arm = np.divmod(keys, arms)
        row = row_of_cell[self.cell]
        events = sum_by(row, self.events, len(keys))
        exposure = sum_by(row, self.exposure * self.levels[self.bucket], len(keys))

        # 2. Segments' effects become one more factor on exposure, so that an arm's segments share its drift.
        effects = fit_segments(segment, arm, events, exposure, (len(segments), arms), self.prior)
        self.exposure *= (effects.levels[segment] * effects.affinities)[row]
        self._fit_levels_and_prior()
        traffic = sum_by(segment, exposure, len(segments)) * effects.levels
        alpha, beta = self._segment_rates(effects, segment, arm, events, (traffic / traffic.sum())[segment])
        whole_sizes, row_sizes = self._arm_sizes(), self._size_sums(row_of_cell, len(keys))
        elsewhere = sum_by(arm, events, arms)[arm] - events
        borrowed = _BORROWED_SIZES / np.maximum(elsewhere, _BORROWED_SIZES)
        row_sizes += (whole_sizes[arm] - row_sizes) * borrowed[:, None]

        # 3. The posterior has each arm over all traffic, and then the rows. Those of segment 0 count towards the
        # whole, but must not replace it.
        kept = np.append(np.ones(arms, np.bool_), segment > 0)
        kept_segment = np.append(np.zeros(arms, np.int64), segment)[kept]
        layout = Layout(segments, self.arms, kept_segment, np.append(np.arange(arms), arm)[kept])
        sizes = np.concatenate([whole_sizes[:-1], row_sizes[segment > 0], whole_sizes[-1:]])
        shown = sum_by(row, self.exposure, len(keys))
        shares = sum_by(segment, shown, len(segments))[segment] / shown.sum()
        own, shares = np.append(self.exposure_table.sum(1), shown), np.append(np.ones(arms), shares)
        self._note_trailing(layout.arm, own[kept], shares[kept])
        levels = dict(zip(segments, effects.levels.tolist(), strict=True))
        return self._posterior(layout, alpha[kept], beta[kept], sizes, levels, effects.affinity_variance)

    def pooled_rates(self) -> PooledRates:
        """Call this after one of the `posterior_` methods, which set `rates_now`."""
        events, exposure = self.events_table, self.exposure_table
        prior_exposure = self.rate.exposure_of(*np.array(self.prior))
        lifetime = (events.sum(1) + self.prior.alpha) / (exposure @ self.levels + prior_exposure)
        # An arm's Σ 1 / propensity estimates the requests for which it was eligible.
        logged, eligible = (
            sum_by(self.arm_of_cell, self.counts.total(name), len(self.arms))
            for name in (columns.LOGGED, columns.WEIGHT)
        )
        shares = self.arrived_by_arm, ratio(logged, eligible)
        return PooledRates(events, exposure, self.times, self.rates_now, lifetime, *shares, self.clumping)

    def _arm_rates(self) -> tuple[Floats, Floats]:
        """Each arm's alpha and beta, with `position_variance` added on the natural scale."""
        events, exposure = self.events_table, self.exposure_table
        arms_move = self.experiment.half_life is None
        alpha, beta = current_rates(
            self.rate, events, exposure, self.levels, self.times, self.prior, arms_move
        )
        self.rates_now = self.rate.mean(alpha, beta)
        widening = 1 + self.position_variance / self.rate.natural_variance(alpha, beta)
        return alpha / widening, beta / widening

    def _segment_rates(
        self, effects: SegmentEffects, segment: Ints, arm: Ints, events: Floats, share: Floats
    ) -> tuple[Floats, Floats]:
        """Alpha and beta for each arm over all traffic, and then for each row. The arrays are by row, and `share` is
        its segment's share of all expected events."""
        arms, rate = len(self.arms), self.rate
        alpha, beta = self._arm_rates()
        mean = rate.mean(alpha, beta)
        # What drift and positions add to the conjugate posterior's variance.
        added = np.maximum(1 / alpha - 1 / (self.prior.alpha + sum_by(arm, events, arms)), 0)
        row_mean = mean[arm] * effects.levels[segment] * effects.affinities
        row_variance = effects.borrowed**2 * effects.arm_variance[arm] + effects.own_variance + added[arm]
        # Over all traffic, affinities are averaged by share. They are 1 where the arm has not been shown.
        unseen = np.maximum(1 - sum_by(arm, share, arms), 0)
        whole_mean = mean * (sum_by(arm, share * effects.affinities, arms) + unseen)
        whole_variance = (sum_by(arm, share * effects.borrowed, arms) + unseen) ** 2 * effects.arm_variance
        whole_variance += sum_by(arm, share**2 * effects.own_variance, arms) + added
        # These are variances of Poisson log rates, each of which is 1 / alpha in either family.
        alpha = 1 / np.append(whole_variance, row_variance)
        mean = np.minimum(np.append(whole_mean, row_mean), rate.ceiling * alpha / (alpha + 0.5))
        return alpha, alpha * rate.dispersion(mean) / mean

    def _arm_sizes(self) -> Floats:
        """(Arms + 1) x size columns, prior included. The last row is the prior alone."""
        sums = self._size_sums(self.arm_of_cell, len(self.arms) + 1)
        return sums + self.reward.size_prior(sums[:-1], learned=True)

    def _posterior(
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

    def _note_trailing(self, arm: Ints, own: Floats, share: Floats) -> None:
        """Records `Factors.trailing`: (exposure owed by an even split + prior) / (own exposure + prior).

        The arrays are by row of the posterior, and `share` is its segment's share of all exposure."""
        was_shown = self.exposure_table > 0
        begun = np.logical_or.accumulate(was_shown, 1)
        running = begun & np.logical_or.accumulate(was_shown[:, ::-1], 1)[:, ::-1]
        # In a crowd, an even share is too little to show which arm is best, so each is owed one more for every
        # ten arms beyond twenty.
        arms = running.sum(0).clip(1)
        multiple = (np.minimum(arms, self._list_size()) / 10 - 1).clip(1, _MOST_OWED)
        owed = begun @ (self.exposure_table.sum(0) * multiple / arms)
        prior = self.rate.exposure_of(*np.array(self.prior)) * share + 1e-9
        self.factors.trailing = ((owed[arm] * share + prior) / (own + prior)).astype("<f4").tobytes()

    def _list_size(self) -> float:
        """How many arms compete in a request, on average. Infinite if no impression says."""
        eligible, shown = self.counts.total(columns.ELIGIBLE), self.counts.total(columns.IMPRESSIONS)
        return float(eligible.sum() / shown[eligible > 0].sum()) if (eligible > 0).any() else np.inf

    def _fit_levels_and_prior(self) -> None:
        self.exposure_table = self._by_bucket(self.exposure)
        self.levels = period_levels(self.events_table, self.exposure_table, self.times)
        if given := self.experiment.prior:
            self.prior = RatePrior(given.alpha, given.beta)
        else:
            self.prior = learn_prior(self.rate, self.events_table.sum(1), self.exposure_table @ self.levels)

    def _by_bucket(self, values: Floats) -> Floats:
        """From entries to arms x buckets."""
        return table_of(self.arm, self.bucket, values, (len(self.arms), len(self.times)))

    def _size_sums(self, row_of_cell: Ints, rows: int) -> Floats:
        names = self.reward.size_columns(self.experiment.outcomes)
        sums = [sum_by(row_of_cell, self.counts.total(name), rows) for name in names]
        return np.reshape(sums, (len(names), rows)).T
