"""A contextual experiment's buckets of sums, each weighed as the plain counts of the same time are."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Floats, Ints, ratio, sum_by
from stream_bandit.counts.context_rows import ContextRows
from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.counts.table import Counts
from stream_bandit.counts.terms import INTERCEPT, REWARD, split_terms
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.contextual.moments import Moments, Scaling
from stream_bandit.models.observations import Exposure, bucket_weights, is_excluded, observe, table_of

# Arms times terms squared, which bounds a fit's time and memory. The rarest categories make way.
_MOST_CELLS = 2_000_000
_MOST_TERMS = 200
# Sums cannot be split, so a bucket goes whole if more than this share of its impressions is excluded.
_MOST_EXCLUDED = 0.02


class WeighedBuckets:
    """`arms` are those to fit: the listed ones, the busiest now, and last "" for any that is yet to come.

    `kept` and `exposure` are buckets x the counts' arms. The first is the weight that `half_life` and `excluded`
    leave. The second also allows for clicks that are still coming, outages, placements and predictions."""

    def __init__(self, experiment: Experiment, counts: Counts, exposure: Exposure, now: int) -> None:
        assert counts.contexts is not None
        self.features = Features(experiment.features)
        contexts = replace(counts.contexts, shape=self.features.shape)
        self.contexts = contexts = contexts.tamed(counts.folded_at, experiment.exclusion_edges)
        self.starts = np.array([one.start for one in contexts.products], np.int64)
        self._weigh(experiment, counts, exposure, now)

        shown = contexts.totals(INTERCEPT, contexts.terms) * self.kept[..., None]
        by_arm = contexts.busyness(np.column_stack([shown[..., INTERCEPT].sum(1), shown[..., INTERCEPT]]))[1:]
        busiest = (-by_arm).argsort(kind="stable")[
            : min(np.count_nonzero(by_arm > 0), limits.CONTEXTUAL_ARMS)
        ]
        self.arms = [*sorted({*experiment.arms_by_name, *(contexts.arms[arm] for arm in busiest)}), ""]
        indexes = {name: index for index, name in enumerate(self.arms)}
        self._arm = np.array([indexes.get(name, -1) for name in contexts.arms], np.int64)
        self.busiest: Ints = self._arm[busiest]
        self.impressions: Floats = (shown[..., INTERCEPT] * ratio(self.exposure, self.kept)).sum(1)

        self._terms = _commonest_terms(contexts, contexts.busyness(shown.sum(1)), len(self.arms))
        self.scaling = Scaling.of(contexts.terms[self._terms], contexts.spread(self.kept))
        self._to_scaled = self.scaling.matrix(contexts.terms[self._terms])

    def moments(
        self, buckets: Iterable[int], arms: Ints | None = None, levels: Floats | None = None
    ) -> Moments:
        """The sums over some buckets, for some of `self.arms`, in scaled terms. `levels` has each bucket's factor on
        all rewards."""
        arms = np.arange(len(self.arms)) if arms is None else arms
        # What is left out goes to a last arm and a last term, which are then cut off.
        size = len(self._terms) + 1
        term, place = np.full(len(self.contexts.terms), -1), np.full(len(self.arms) + 1, -1)
        term[self._terms], place[arms] = np.arange(size - 1), np.arange(len(arms))
        term, place = term % size, place[self._arm] % (len(arms) + 1)
        cells, values = [np.empty(0, np.int64)], [np.empty(0)]
        for bucket in buckets:
            products = self.contexts.products[bucket]
            arm, first, second = products.indexes()
            # If rewards are a factor times those of a standard impression, that factor weighs X'X alone.
            exposure = self.exposure[bucket] * (1 if levels is None else levels[bucket])
            is_reward = (first == REWARD) | (second == REWARD)
            values.append(products.values * np.where(is_reward, self.kept[bucket][arm], exposure[arm]))
            cells.append((place[arm] * size + term[first]) * size + term[second])
        # The reward is a raw term, so one symmetric matrix by arm holds X'X, X'y and y'y. Its upper half is stored.
        upper = sum_by(np.concatenate(cells), np.concatenate(values), (len(arms) + 1) * size * size)
        upper = upper.reshape(-1, size, size)[:-1, :-1, :-1]
        raw, matrix = upper + np.triu(upper, 1).transpose(0, 2, 1), self._to_scaled
        return Moments(matrix.T @ raw @ matrix, raw[:, REWARD] @ matrix, raw[:, REWARD, REWARD])

    def closed_sample(self, now: int) -> ContextRows:
        """The sampled impressions whose windows have closed, with indexes into `arms`.

        A row cannot carry its bucket's weight, so it is kept with that probability instead."""
        rows = self.contexts.sample
        rows = rows._replace(arm=self._arm[rows.arm])
        # The sample was chosen by the key's high bits, which leaves the low ones random.
        lots = ((rows.key & 0xFFFF) + 0.5) / 0x10000
        chances = np.append(0, self._chances)[self._fine_starts.searchsorted(rows.time, side="right")]
        is_closed = (rows.shown > 0) & (rows.time + self.contexts.window < now)
        return rows.take(is_closed & (lots < chances) & (rows.arm >= 0)).newest()

    def _weigh(self, experiment: Experiment, counts: Counts, exposure: Exposure, now: int) -> None:
        """Sets `kept` and `exposure`: each is a share of the impressions in the plain buckets within a wide one."""
        indexes = {name: index for index, name in enumerate(self.contexts.arms)}

        def table(arms: list[str], arm: Ints, start: Ints, values: Floats) -> Floats:
            """Sums by wide bucket and arm. What has no sums of products goes to row or column 0, which is cut off."""
            column = np.array([indexes.get(name, -1) + 1 for name in arms])[arm]
            shape = len(self.starts) + 1, len(indexes) + 1
            return table_of(self.starts.searchsorted(start, side="right"), column, values, shape)[1:, 1:]

        fine, cell, bucket, impressions = observe(counts)
        weights, cells = bucket_weights(experiment, fine, now), [one.arm for one in counts.cells]
        shown, kept, excluded = (
            table(cells, cell, fine.start[bucket], impressions * factor[bucket])
            for factor in (np.ones(len(weights)), weights, is_excluded(experiment, fine))
        )
        is_clean = excluded.sum(1, keepdims=True) <= _MOST_EXCLUDED * shown.sum(1, keepdims=True)
        self.kept, self.exposure = (ratio(sums * is_clean, shown) for sums in (kept, table(*exposure)))
        self._fine_starts = fine.start
        self._chances = weights * np.isin(fine.start, exposure.start[exposure.impressions > 0])


def _commonest_terms(contexts: ContextCounts, busyness: Floats, arms: int) -> Ints:
    """Indexes of the terms to fit: all but categories, and as many of the busiest categories as there is room for."""
    is_category = split_terms(contexts.terms)[0] >= contexts.shape.numeric
    room = min(int((_MOST_CELLS / arms) ** 0.5), _MOST_TERMS)
    order = np.where(is_category, -busyness, -np.inf).argsort(kind="stable")
    return np.sort(order[: max(room, np.count_nonzero(~is_category))])
