"""What the policy believes of each arm and how often it shows it, overall and by segment."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_bandit.analysis.shapes import ArmResult, SegmentReport
from stream_bandit.arrays import Floats
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts
from stream_bandit.decisions.draw_table import shares
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.posterior import Posterior

_VISITORS = 200
# Among very many arms, even the likeliest may be too unlikely to be named.
_LEAST_LEAD = 0.01


class Lead(NamedTuple):
    arm: str | None
    p_best: float


def chances_of_best(
    experiment: Experiment, posterior: Posterior, arms: list[str], segment: str, draw_budget: int
) -> Floats:
    draws = posterior.draws(experiment, arms, segment, _rows(draw_budget, arms), np.random.default_rng(0))
    # Arms that are worth nothing tie.
    best = draws == draws.max(axis=1, keepdims=True)
    return np.asarray((best / best.sum(axis=1, keepdims=True)).mean(axis=0))


def _draw_budget(segment: str | None) -> int:
    return 200_000 if segment is None else 8_000


def _rows(draw_budget: int, arms: list[str]) -> int:
    return min(max(draw_budget // len(arms), 100), 4000)


class Beliefs:
    def __init__(
        self, experiment: Experiment, posterior: Posterior, counts: Counts, live: list[str], now: int
    ) -> None:
        self._experiment, self._posterior, self._live, self._now = experiment, posterior, live, now
        self._rng = np.random.default_rng(0)
        self._p_best: dict[str | None, dict[str, float]] = {}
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
        return SegmentReport(segment, *totals, self.of_arms(self._live, segment), self.lead(segment).arm)

    def lead(self, segment: str | None = None) -> Lead:
        """The live arm that is likeliest to be the best, of those that have been shown. Every view names this one."""
        if len(self._live) < 2 or not self._clicks[segment].total():
            return Lead(None, 0.0)
        shown = (
            Lead(*pair)
            for pair in self._chances_of_best(segment).items()
            if self._impressions[segment][pair[0]]
        )
        return max(
            (one for one in shown if one.p_best >= _LEAST_LEAD),
            key=lambda one: one.p_best,
            default=Lead(None, 0.0),
        )

    def of_arms(self, arms: list[str], segment: str | None) -> list[ArmResult]:
        if not arms:
            return []
        estimates = self._posterior.estimates(self._experiment, arms, segment or "")
        mean, low, high = (values.tolist() for values in (estimates.mean, estimates.low, estimates.high))
        p_best, share = self._chances_of_best(segment), self._shares(segment)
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

    def _chances_of_best(self, segment: str | None) -> dict[str, float]:
        if self._live and segment not in self._p_best:
            asked = self._experiment, self._posterior, self._live, segment or "", _draw_budget(segment)
            self._p_best[segment] = dict(zip(self._live, chances_of_best(*asked).tolist(), strict=True))
        return self._p_best.get(segment, {})

    def _shares(self, segment: str | None) -> dict[str, float]:
        """Each live arm's chance of being served."""
        experiment, live = self._experiment, self._live
        if not live:
            return {}
        rows = _rows(_draw_budget(segment), live)
        posteriors = [self._posterior]
        if weights := self._posterior.weights:
            # Each visitor gets other shares, so they are averaged over made-up ones.
            visitors = weights.likely_terms(_VISITORS, self._rng)
            posteriors = [
                replace(self._posterior, weights=replace(weights, typical=terms)) for terms in visitors
            ]
            rows = 32
        share = np.mean(
            [shares(experiment, one, live, segment or "", self._rng, self._now, rows) for one in posteriors],
            0,
        )
        return dict(zip(live, share.tolist(), strict=True))
