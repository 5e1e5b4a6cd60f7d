"""A log's rows as the messages that a producer would have sent."""

import polars as pl

from stream_bandit.events.units import UnitHasher
from stream_bandit.logfiles.columns import CONTEXT


def messages_of(rows: pl.DataFrame, experiment: str, replay_name: str, hasher: UnitHasher) -> pl.DataFrame:
    """`row`, `key`, `impression`, and `click`, which is null for a row without one.

    A row without an id gets one that is the same on every run, so that the join drops a quick repeat.
    """
    key = pl.lit(key_prefix(replay_name)) + pl.col("row").cast(pl.String)
    impression_id = (pl.col("id") if "id" in rows else key).alias("impression_id")
    fields = [impression_id, pl.lit(experiment).alias("experiment"), pl.col("arm")]
    fields += [pl.col(name) for name in ("propensity", "position") if name in rows]
    if "time" in rows:
        fields.append(pl.col("time").alias("timestamp"))
    if "unit" in rows:
        hashes = [unit and hasher.text(unit) for unit in rows["unit"].to_list()]
        fields.append(pl.lit(pl.Series("unit_hash", hashes, pl.String)))
    if context := [
        pl.col(name).alias(name.removeprefix(CONTEXT)) for name in rows.columns if CONTEXT in name
    ]:
        fields.append(pl.struct(context).alias("context"))
    click_fields = [impression_id]
    if times := [name for name in ("click_time", "time") if name in rows]:
        click_fields.append(pl.coalesce(times).alias("timestamp"))
    return rows.select(
        "row",
        key=key.cast(pl.Binary),
        impression=pl.struct(fields).struct.json_encode().cast(pl.Binary),
        click=pl.when("click").then(pl.struct(click_fields).struct.json_encode()).cast(pl.Binary),
    )


def key_prefix(replay_name: str) -> str:
    return f"replay-{replay_name}-"
