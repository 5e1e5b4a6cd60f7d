"""What an export of totals has that a log has not: rows that sum up others, and rows that would count twice."""

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.cleaning import Cleaner
from stream_bandit.logfiles.seen_ids import SeenIds

_OTHER = "other."
_SUMMARY = r"(?i)^\s*(grand |sub-?)?totals?\s*(:.*)?$"
# A cost or a rate, which says nothing of whose row this is.
_MEASURE = r"^\D{0,4}[\d\s.,']*\d([.,]\d+\D{0,4}|\s*%)$"


def with_other_columns(found: dict[str, str], names: list[str]) -> dict[str, str]:
    """The columns that are not read may still tell two rows apart, as a device or an ad group does."""
    others = [name for name in dict.fromkeys(names) if name not in found.values()]
    return found | {f"{_OTHER}{number}": name for number, name in enumerate(others)}


class TotalRows:
    """Cleans the blocks of one file, in order."""

    def __init__(self, cleaner: Cleaner) -> None:
        self.summaries = 0
        self._cleaner, self._seen = cleaner, SeenIds()

    def clean(self, block: pl.DataFrame) -> pl.DataFrame:
        is_summary = block.select(_is_summary()).to_series()
        self.summaries += int(is_summary.sum())
        block = block.filter(~is_summary)
        others = [name for name in block.columns if name.startswith(_OTHER)]
        rows = self._cleaner.clean(block.drop(others))
        if len(wrong := rows.filter(pl.col("click") > pl.col("impressions"))):
            row, clicks, impressions = wrong.select("row", "click", "impressions").row(0)
            raise InvalidInput(
                f"row {row}: {clicks:,} clicks of {impressions:,} impressions; an impression counts as clicked once"
            )
        rest = block.select("row", *others).with_columns(pl.col(pl.String).str.replace(_MEASURE, ""))
        # A log of single impressions may well have two alike.
        several = rows.filter(pl.col("impressions") > 1).join(rest, "row", maintain_order="left")
        is_new = self._seen.add(several.drop("row", "click", "impressions").hash_rows())
        if len(repeats := several.filter(~is_new)):
            raise InvalidInput(
                f"row {repeats['row'][0]}: an earlier row has {repeats['arm'][0]!r} for the same time, and no column "
                "tells the two apart. If exports overlap, replay each as its own file; otherwise add the rows up"
            )
        return rows.filter(pl.col("impressions") > 0)


def _is_summary() -> pl.Expr:
    """Platforms write `Total` in place of the ad, or in the first column with the ad left blank."""
    arm = pl.col("arm").cast(pl.String).fill_null("")
    in_any_cell = pl.any_horizontal(False, pl.col(pl.String).str.contains(_SUMMARY))
    return (arm.str.contains(_SUMMARY) | (arm.str.contains(r"^[\s-]*$") & in_any_cell)).fill_null(False)
