"""Plays a policy along a log, period by period, to find its chance of each row's arm."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_bandit.arrays import Floats, Ints, run_starts
from stream_bandit.counts import columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions import kernel
from stream_bandit.decisions.arm_index import ArmIndex
from stream_bandit.decisions.draw_table import DrawTable
from stream_bandit.experiments.definition import Experiment
from stream_bandit.logfiles.columns import CONTEXT
from stream_bandit.logfiles.periods import BETWEEN_ARMS, Periods
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY, SECOND

ONE_ARM = "arm:"
# Draws that a learning policy may use over the whole log, which keeps wide and segmented logs quick.
_DRAWS = 8_000_000
# Each distinct list costs a pass over its arms' draws.
_MOST_ROWS, _MOST_ROWS_FOR_LISTS = 4096, 512
# The reward model of the doubly robust estimate shrinks each arm towards the mean by this many clicks.
_PRIOR_CLICKS = 5


class _Requests(NamedTuple):
    """A period's distinct pairs of a segment and a list of arms, by segment."""

    segment: Ints
    # One entry for each arm of each request, by request and then by arm.
    request: Ints
    arm: Ints


def learns(policy: str) -> bool:
    return policy != "uniform" and not policy.startswith(ONE_ARM)


def with_chances(periods: Periods, policy: str) -> Iterator[pl.DataFrame]:
    """Each period's sums, with the policy's `chance` of the arm and an even split's, and the reward model's
    `predicted` rate of the arm and `expected` rate of the policy."""
    learner, arms = _Learner(periods, policy), periods.arms
    shown, clicked = np.zeros((2, len(learner.segments), len(arms)))
    for period in periods.in_order():
        period = period.with_columns(arm=_numbered(period["arm"], arms), segment=learner.segment_of(period))
        kinds = [name for name in ("segment", "eligible") if name in period]
        period = period.sort(*kinds, "arm")
        arm, start = period["arm"].to_numpy(), period["start"][0]
        request = period.select(pl.struct(kinds).rle_id().cast(pl.Int64)).to_series().to_numpy()
        requests = _requests_of(period.filter(run_starts(request)), arms)
        chances = learner.chances(requests, start)

        active, place = np.unique(requests.segment, return_inverse=True)
        mean = clicked.sum() / max(shown.sum(), 1)
        strength = _PRIOR_CLICKS / (mean or 1)
        by_arm = (clicked.sum(axis=0) + strength * mean) / (shown.sum(axis=0) + strength)
        by_segment = (clicked[active] + strength * by_arm) / (shown[active] + strength)
        rates = by_segment[place[requests.request], requests.arm]

        entry = (requests.request * len(arms) + requests.arm).searchsorted(request * len(arms) + arm)
        yield period.with_columns(
            chance=chances[entry],
            even_chance=1 / np.bincount(requests.request)[request],
            predicted=rates[entry],
            expected=np.bincount(requests.request, chances * rates)[request],
        )
        sums = period.group_by("segment", "arm", maintain_order=True).agg(pl.col("rows", "clicks").sum())
        segment, arm, rows, clicks = (column.to_numpy() for column in sums)
        shown[segment, arm] += rows
        clicked[segment, arm] += clicks
        learner.learn(segment, arm, start, rows, clicks)


def _numbered(names: pl.Series, arms: list[str]) -> pl.Series:
    return names.cast(pl.Enum(arms)).to_physical().cast(pl.Int64)


def _requests_of(distinct: pl.DataFrame, arms: list[str]) -> _Requests:
    if "eligible" in distinct:
        lists = distinct["eligible"].str.split(BETWEEN_ARMS)
        lengths, arm = lists.list.len().to_numpy(), _numbered(lists.explode(), arms).to_numpy()
    else:
        lengths, arm = np.full(len(distinct), len(arms)), np.tile(np.arange(len(arms)), len(distinct))
    return _Requests(distinct["segment"].to_numpy(), np.arange(len(distinct)).repeat(lengths), arm)


class _Learner:
    """The policy, by the code that fits and serves it. A period's clicks are known when it ends."""

    def __init__(self, periods: Periods, policy: str) -> None:
        self._periods, self._policy = periods, policy
        self._fields = [name.removeprefix(CONTEXT) for name in periods.context]
        definition = {"name": "log", "arms": periods.arms, "segment_by": self._fields}
        self._experiment = Experiment.model_validate(
            definition | ({"policy": policy} if learns(policy) else {})
        )
        contexts = periods.sums.select(periods.context).unique().rows() if self._fields else [()]
        names = {
            each: self._experiment.segment_of(dict(zip(self._fields, each, strict=True))) for each in contexts
        }
        self.segments = sorted(set(names.values()))
        indexes = {name: index for index, name in enumerate(self.segments)}
        self._indexes = {each: indexes[name] for each, name in names.items()}
        tables = periods.sums.select("start", *periods.context).n_unique()
        most_rows = _MOST_ROWS if periods.by_list is None else _MOST_ROWS_FOR_LISTS
        self._rows = min(max(_DRAWS // (tables * len(periods.arms)), 16), most_rows)
        self._arm_index = ArmIndex(self._experiment, 0)
        self._counts, self._posterior = Counts(), Posterior.empty()
        self._rng = np.random.default_rng(0)

    def segment_of(self, period: pl.DataFrame) -> Ints:
        if not self._fields:
            return np.zeros(len(period), np.int64)
        return np.array([self._indexes[each] for each in period.select(self._periods.context).iter_rows()])

    def chances(self, requests: _Requests, start: int) -> Floats:
        """By entry."""
        if learns(self._policy):
            return self._learned_chances(requests, start)
        wanted = np.ones(len(requests.arm))
        if self._policy.startswith(ONE_ARM):
            is_it = requests.arm == self._periods.arms.index(self._policy.removeprefix(ONE_ARM))
            # Where that arm is not eligible, the others share the request evenly.
            wanted = 1.0 * (is_it | (np.bincount(requests.request, is_it) == 0)[requests.request])
        return np.asarray(wanted / np.bincount(requests.request, wanted)[requests.request])

    def learn(self, segment: Ints, arm: Ints, start: int, rows: Floats, clicks: Floats) -> None:
        if not learns(self._policy):
            return
        cells = [Cell(self._periods.arms[a], self.segments[s]) for a, s in zip(arm, segment, strict=True)]
        time, unlogged = np.full(len(cells), self._time(start)), np.full(len(cells), np.nan)
        one_click = columns.of_clicked(np.zeros_like(time), np.ones(len(cells)), unlogged)
        sums = {name: one * rows for name, one in columns.of_impressions(time, unlogged).items()}
        sums |= {name: one * clicks for name, one in one_click.items()}
        self._counts.add(Counts.of(cells, np.arange(len(cells)), time, sums))

    def _learned_chances(self, requests: _Requests, start: int) -> Floats:
        now = self._time(start) + self._experiment.window
        self._counts.fold(now)
        self._posterior = fit(self._experiment, self._counts, now, self._posterior)
        ids = np.frombuffer(self._arm_index.live_ids, f"V{kernel.ID.size}")[requests.arm].tobytes()
        cuts = [0, *(np.bincount(requests.request).cumsum() * kernel.ID.size).tolist()]
        chances, drawn_for = [], None
        for segment, first, stop in zip(requests.segment.tolist(), cuts, cuts[1:], strict=False):
            if segment != drawn_for:
                table = DrawTable(
                    self._arm_index, self._posterior, self.segments[segment], self._rows, self._rng
                )
                drawn_for = segment
            chances.append(kernel.chances_of(table.draws, table.facts, table.settings, ids[first:stop], 1))
        return np.concatenate(chances, axis=1).ravel()

    def _time(self, start: int) -> int:
        """Rows without times are taken to come one a second."""
        return start if self._periods.timed else DAY + start * SECOND
