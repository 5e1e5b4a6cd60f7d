"""What the policy believes of each arm and how often it shows it, overall and by segment."""

from collections import Counter
from dataclasses import replace

import numpy as np

from stream_bandit.analysis.shapes import ArmResult, SegmentReport
from stream_bandit.arrays import Floats
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts
from stream_bandit.decisions.table import shares
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.posterior import Posterior

_VISITORS = 200


def chances_of_best(
    experiment: Experiment, posterior: Posterior, arms: list[str], segment: str, draw_budget: int
) -> Floats:
    draws = posterior.draws(experiment, arms, segment, _rows(draw_budget, arms), np.random.default_rng(0))
    # Arms that are worth nothing tie.
    best = draws == draws.max(axis=1, keepdims=True)
    return np.asarray((best / best.sum(axis=1, keepdims=True)).mean(axis=0))


def _rows(draw_budget: int, arms: list[str]) -> int:
    return min(max(draw_budget // len(arms), 100), 4000)


class Beliefs:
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
