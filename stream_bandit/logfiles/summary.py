"""What is learned of a log before any of it is sent: that every row is sound, what it holds, and its digest."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl
import xxhash

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.blocks import BLOCK_BYTES
from stream_bandit.logfiles.files import open_bytes
from stream_bandit.logfiles.log import Log, pick_experiment


class LogSummary(NamedTuple):
    # By the experiment that the rows go to.
    arms: dict[str, set[str]]
    rows: int
    fields: list[str]
    # The one experiment that all rows go to, if the log's own column does not decide.
    renamed: str | None

    def blocks(self, log: Log) -> Iterator[tuple[str, pl.DataFrame]]:
        """Each experiment's rows, in order."""
        for block in log.blocks():
            if self.renamed is not None:
                yield self.renamed, block
            else:
                parts = block.partition_by("experiment", as_dict=True).items()
                yield from ((str(name), rows) for (name,), rows in parts if name in self.arms)


def summarize(log: Log, experiment: str | None) -> LogSummary:
    arms: dict[str, set[str]] = {}
    rows: dict[str, int] = {}
    fields: list[str] = []
    for block in log.blocks(required=() if experiment else ("experiment",)):
        fields = block.columns
        name = pl.col("experiment") if "experiment" in block else pl.lit(experiment).alias("experiment")
        for of, shown, count in (
            block.with_columns(name).group_by("experiment").agg(pl.col("arm").unique(), pl.len()).rows()
        ):
            arms.setdefault(of, set()).update(shown)
            rows[of] = rows.get(of, 0) + count
            if len(arms[of]) > limits.ARMS:
                raise InvalidInput(f"--arm-column: the log has more than {limits.ARMS:,} arms")
    if "click_time" in fields and "time" not in fields:
        raise InvalidInput("--click-time-column needs the impression's time too: give --time-column")
    if experiment is None:
        return LogSummary(arms, sum(rows.values()), fields, None)
    source = pick_experiment(experiment, set(arms))
    picked = source or next(iter(arms))
    renamed = None if source and "experiment" in fields else experiment
    return LogSummary({experiment: arms[picked]}, rows[picked], fields, renamed)


def digests_of(path: Path, sizes: Iterable[int]) -> dict[int, str]:
    """By size: the digest of the whole unzipped file, and of its beginning at each of `sizes` that it reaches."""
    digest, size, digests = xxhash.xxh3_128(), 0, {}
    with open_bytes(path) as file:
        for stop in [*sorted(sizes), 2**63]:
            while block := file.read(min(BLOCK_BYTES, stop - size)):
                digest.update(block)
                size += len(block)
            digests[size] = digest.hexdigest()
    return digests
