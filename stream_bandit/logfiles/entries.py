"""What joins add to one experiment's impressions and take back, netted into a row for each impression."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts import columns
from stream_bandit.errors import BanditError
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.join.batch import Batch
from stream_bandit.join.changes import CountChange, Shown, counted_time
from stream_bandit.join.labels import Labels
from stream_bandit.join.rows import as_details
from stream_bandit.join.spill import Block, Spill
from stream_bandit.logfiles.columns import CONTEXT, ELIGIBLE

_ROWS_AT_ONCE = 250_000
_SAMPLED = 250
_IMPRESSION = ["time", "key", "cell", "propensity", "value"]
_SUMS = {
    columns.IMPRESSIONS: "shown",
    columns.CLICKS: "click",
    columns.REWARD: "reward",
    columns.CONVERSIONS: "conversions",
    columns.CONVERSION_VALUE: "conversion_value",
}
_CELL = {
    "arm": pl.String,
    "position": pl.Int64,
    "placement": pl.String,
    "holdout": pl.Boolean,
    "discounted": pl.Boolean,
}
_SEGMENT_VALUE = r"=((?:[^\\,]|\\.)*)"


class _ByTime:
    """Rows with a `time`, as many as the disk holds."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._blocks: list[tuple[int, int, Block]] = []
        self._pending: list[pl.DataFrame] = []
        self.sampled_times: list[Ints] = []

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._pending.append(rows)
        if sum(one.height for one in self._pending) >= _ROWS_AT_ONCE // 4:
            self.seal()

    def seal(self) -> None:
        if not self._pending:
            return
        rows, self._pending = pl.concat(self._pending, how="diagonal").sort("time"), []
        self.sampled_times.append(rows["time"].to_numpy()[::_SAMPLED].copy())
        for part in rows.iter_slices(_ROWS_AT_ONCE // 4):
            packed = np.frombuffer(part.write_ipc(None, compression="lz4").getvalue(), np.uint8)
            self._blocks.append((part["time"][0], part["time"][-1], self._spill.hold([packed])))
        if failure := self._spill.failure:
            raise BanditError(f"spill_directory takes nothing: {failure.strerror}")

    def between(self, start: int, stop: int) -> list[pl.DataFrame]:
        return [
            pl.read_ipc(block.arrays[0].tobytes()).filter(pl.col("time").is_between(start, stop, "left"))
            for first, last, block in self._blocks
            if first < stop and last >= start
        ]


class Entries:
    def __init__(
        self, stored: StoredExperiment, since: int, until: int | None, labels: Labels, spill: Spill
    ) -> None:
        self._experiment, self._generation = stored.definition, stored.generation
        self._since, self._until = since, until or 2**62
        self._labels = labels
        self._features = Features(stored.definition.features)
        self._categories: dict[int, str] = {}
        self._sums, self._requests = _ByTime(spill), _ByTime(spill)

    def note(self, batch: Batch) -> None:
        """Keeps what the batch says of requests, which joins do not hold."""
        rows, places = batch.rows, batch.contexts.place
        if batch.header.forwarded is not None or not (len(places) or batch.eligible):
            return
        self._categories |= batch.categories
        time = counted_time(rows.time, rows.arrival)
        is_own = self._is_wanted(self._labels.number(batch.labels)[rows.label], time)
        own = is_own.nonzero()[0]
        requests = pl.DataFrame({"time": time[own], "key": rows.key[own]})
        if self._experiment.log_eligible:
            lists = [
                (blob := batch.eligible.get(key)) and msgspec.msgpack.decode(blob) for key in requests["key"]
            ]
            requests = requests.with_columns(pl.Series(ELIGIBLE, lists, pl.List(pl.String)))
        if names := self._features.names:
            values = np.full((rows.size, max(len(names), batch.contexts.width)), np.nan)
            values[places, : batch.contexts.width] = batch.contexts.values
            requests = requests.with_columns(
                pl.Series(CONTEXT + name, values[own, index], nan_to_null=True)
                for index, name in enumerate(names)
            )
        self._requests.add(requests)

    def add(self, changes: Sequence[CountChange]) -> None:
        for shown, clicked, credits, others, _ in changes:
            self._add(shown, {columns.IMPRESSIONS: np.ones(len(shown.time))})
            if clicked is not None and credits is not None:
                is_click = ~self._labels.is_paid_by_conversions[clicked.label]
                self._add(clicked, {columns.CLICKS: 1.0 * is_click, columns.REWARD: credits.reward})
            for other, sums in others:
                self._add(other, sums)

    def netted(self) -> Iterator[pl.DataFrame]:
        """In order of time. There is at least one, so that an empty log has its columns."""
        for kept in (self._sums, self._requests):
            kept.seal()
        cuts = np.sort(np.concatenate([[self._since], *self._sums.sampled_times]))[
            :: _ROWS_AT_ONCE // _SAMPLED
        ]
        cells = self._cells()
        for start, stop in zip(cuts.tolist(), [*cuts[1:].tolist(), self._until], strict=True):
            sums = pl.concat([_no_sums(), *self._sums.between(start, stop)], how="diagonal")
            # A discounted click is in another cell than its impression.
            sums = sums.join(cells, on="cell").with_columns(
                pl.col("discounted") * pl.sum_horizontal("shown", "click")
            )
            summed = [*_SUMS.values(), "discounted"]
            rows = _one_each(sums.group_by(pl.exclude("cell", *summed)).agg(pl.col(summed).sum()))
            yield self._finished(rows, self._requests.between(start, stop))

    def _is_wanted(self, label: np.ndarray, time: Ints) -> np.ndarray:
        labels = self._labels
        is_own_cell = np.array([one == self._generation for one in labels.generations], np.bool_)[
            labels.generation_of_cell
        ]
        # What is no impression has the cell -1.
        is_own = np.append(is_own_cell, False)[labels.cell[label]]
        return np.asarray(is_own & (time >= self._since) & (time < self._until))

    def _add(self, shown: Shown, sums: dict[str, Floats]) -> None:
        value = as_details(shown.words)["value"] if shown.words.size else np.zeros(len(shown.time))
        value = np.where(self._labels.is_valued[shown.label], value, np.nan)
        identity = shown.time, shown.key, self._labels.cell[shown.label], shown.propensity, value
        signed = {_SUMS[name]: column * shown.sign for name, column in sums.items() if name in _SUMS}
        rows = pl.DataFrame(dict(zip(_IMPRESSION, identity, strict=True)) | signed, nan_to_null=True)
        self._sums.add(rows.filter(self._is_wanted(shown.label, shown.time)))

    def _cells(self) -> pl.DataFrame:
        fields, labels = self._experiment.segment_by, self._labels
        segment = re.compile(", ".join(re.escape(name) + _SEGMENT_VALUE for name in fields), re.DOTALL)
        rows: list[tuple[Any, ...]] = []
        for number, cell in enumerate(labels.cells):
            if labels.generations[labels.generation_of_cell[number]] == self._generation:
                found = segment.fullmatch(cell.segment)
                texts = found.groups() if found else [cell.segment] * len(fields)
                context = [re.sub(r"(?s)\\(.)", r"\1", text) or None for text in texts]
                rows.append(
                    (
                        number,
                        cell.arm,
                        cell.position,
                        cell.placement or None,
                        cell.holdout,
                        cell.discounted,
                        *context,
                    )
                )
        schema = {"cell": pl.Int64, **_CELL, **{CONTEXT + name: pl.String for name in fields}}
        return pl.DataFrame(rows, schema, orient="row")

    def _finished(self, rows: pl.DataFrame, requests: list[pl.DataFrame]) -> pl.DataFrame:
        features, experiment = [CONTEXT + name for name in self._features.names], self._experiment
        said = dict.fromkeys(features, pl.Float64) | (
            {ELIGIBLE: pl.List(pl.String)} if experiment.log_eligible else {}
        )
        known = pl.concat(
            [pl.DataFrame(schema={"time": pl.Int64, "key": pl.UInt64, **said}), *requests], how="diagonal"
        )
        rows = rows.join(known.unique(["time", "key"], keep="first"), on=["time", "key"], how="left").sort(
            "time", "key"
        )
        return rows.with_columns(
            pl.col("time").cast(pl.Datetime("ms", "UTC")),
            *(
                pl.nth(rows.columns.index(name))
                .cast(pl.Int64)
                .replace_strict(self._categories, default=None, return_dtype=pl.String)
                for name in features[self._features.shape.numeric :]
            ),
        )[
            [
                *("time", "arm", "position", "placement", "propensity", "holdout"),
                *(CONTEXT + name for name in experiment.segment_by),
                *features,
                *("value", "click", "reward", "conversions", "conversion_value", "discounted"),
                *[ELIGIBLE] * experiment.log_eligible,
            ]
        ]


def _no_sums() -> pl.DataFrame:
    kinds = [pl.Int64, pl.UInt64, pl.Int64, *[pl.Float64] * (2 + len(_SUMS))]
    return pl.DataFrame(schema=dict(zip([*_IMPRESSION, *_SUMS.values()], kinds, strict=True)))


def _one_each(rows: pl.DataFrame) -> pl.DataFrame:
    """An impression that came again after it was forgotten was counted twice, and so makes two rows."""
    copy = pl.col("copy")
    rows = (
        rows.filter(pl.col("shown") > 0)
        .with_columns(copy=pl.int_ranges(pl.col("shown").cast(pl.Int64)))
        .explode("copy")
    )
    return rows.with_columns(
        (copy < pl.col("click")).cast(pl.Int64).alias("click"),
        pl.col("discounted") > 0,
        pl.col("conversions").cast(pl.Int64) * (copy == 0),
        # Sums that were taken back and added again may leave a rounding error.
        (pl.col("reward", "conversion_value") * (copy == 0)).round_sig_figs(14),
    )
