"""Plays a policy along a log, period by period, to find its chance of each row's arm."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions.table import shares
from stream_bandit.experiments.definition import Experiment
from stream_bandit.logfiles.cleaning import CONTEXT
from stream_bandit.logfiles.periods import Periods
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY, SECOND

ONE_ARM = "arm:"
# Draws that a learning policy may use over the whole log, which keeps wide and segmented logs quick.
_DRAWS = 8_000_000
# The reward model of the doubly robust estimate shrinks each arm towards the mean by this many clicks.
_PRIOR_CLICKS = 5


def with_chances(periods: Periods, policy: str, arms: list[str]) -> Iterator[pl.DataFrame]:
    """Each period's sums, with the policy's `chance` of the arm, and the reward model's `predicted` rate of
    the arm and `expected` rate of the policy."""
    learner = _Learner(periods, policy, arms)
    sums = periods.sums.with_columns(
        arm=pl.col("arm").cast(pl.Enum(arms)).to_physical(), segment=learner.segment
    )
    shown, clicked = np.zeros((2, len(learner.segments), len(arms)))
    for period in sums.sort("start", "segment", "arm").partition_by("start", maintain_order=True):
        segment, arm = (period[name].to_numpy().astype(np.int64) for name in ("segment", "arm"))
        active, place = np.unique(segment, return_inverse=True)
        chances = learner.chances(active, period["start"][0])
        mean = clicked.sum() / max(shown.sum(), 1)
        strength = _PRIOR_CLICKS / (mean or 1)
        by_arm = (clicked.sum(axis=0) + strength * mean) / (shown.sum(axis=0) + strength)
        rates = (clicked[active] + strength * by_arm) / (shown[active] + strength)
        yield period.with_columns(
            chance=chances[place, arm],
            predicted=rates[place, arm],
            expected=(chances * rates).sum(axis=1)[place],
        )
        rows, clicks = period["rows"].to_numpy(), period["clicks"].to_numpy()
        shown[segment, arm] += rows
        clicked[segment, arm] += clicks
        learner.learn(segment, arm, period["start"][0], rows, clicks)


class _Learner:
    """The policy, by the code that fits and serves it. A period's clicks are known when it ends."""

    def __init__(self, periods: Periods, policy: str, arms: list[str]) -> None:
        self._periods, self._arms = periods, arms
        self._fixed: Floats | None = None
        if policy.startswith(ONE_ARM):
            self._fixed = (np.array(arms) == policy.removeprefix(ONE_ARM)).astype(np.float64)
        elif policy == "uniform":
            self._fixed = np.full(len(arms), 1 / len(arms))
        fields = [name.removeprefix(CONTEXT) for name in periods.context]
        definition = {"name": "log", "arms": arms, "segment_by": fields}
        self._experiment = Experiment.model_validate(
            definition | ({} if self._fixed is not None else {"policy": policy})
        )
        contexts = periods.sums.select(periods.context).rows() if fields else [()] * len(periods.sums)
        names = {
            each: self._experiment.segment_of(dict(zip(fields, each, strict=True))) for each in set(contexts)
        }
        self.segments = sorted(set(names.values()))
        indexes = {name: index for index, name in enumerate(self.segments)}
        self.segment = np.array([indexes[names[each]] for each in contexts])
        tables = periods.sums.select("start", *periods.context).n_unique()
        self._rows = min(max(_DRAWS // (tables * len(arms)), 16), 4096)
        self._counts, self._posterior = Counts(), Posterior.empty()
        self._rng = np.random.default_rng(0)

    def chances(self, segments: Ints, start: int) -> Floats:
        if self._fixed is not None:
            return np.tile(self._fixed, (len(segments), 1))
        experiment, now = self._experiment, self._time(start) + self._experiment.window
        self._counts.fold(now)
        self._posterior = posterior = fit(experiment, self._counts, now, self._posterior)
        return np.array(
            [
                shares(experiment, posterior, self._arms, self.segments[i], self._rng, now, self._rows)
                for i in segments
            ]
        )

    def learn(self, segment: Ints, arm: Ints, start: int, rows: Floats, clicks: Floats) -> None:
        if self._fixed is not None:
            return
        cells = [Cell(self._arms[a], self.segments[s]) for a, s in zip(arm, segment, strict=True)]
        time, unlogged = np.full(len(cells), self._time(start)), np.full(len(cells), np.nan)
        one_click = columns.of_clicked(np.zeros_like(time), np.ones(len(cells)), unlogged)
        sums = {name: one * rows for name, one in columns.of_impressions(time, unlogged).items()}
        sums |= {name: one * clicks for name, one in one_click.items()}
        self._counts.add(Counts.of(cells, np.arange(len(cells)), time, sums))

    def _time(self, start: int) -> int:
        """Rows without times are taken to come one a second."""
        return start if self._periods.timed else DAY + start * SECOND
