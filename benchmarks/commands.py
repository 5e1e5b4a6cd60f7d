"""What operators and campaign owners wait for: each command from start to exit, and the dashboard's routes."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import numpy as np
import yaml

from benchmarks import event_streams, harness
from benchmarks.harness import Row
from stream_bandit import times
from stream_bandit.analysis.terminal import counted
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.dashboard import routes
from stream_bandit.models.fitting import fit
from stream_bandit.store.checkpoints import BEGINNING, Checkpoint, append_delta, shard_of, write_checkpoint
from stream_bandit.store.installation import read_installation
from stream_bandit.store.published import allocation_key, write_posteriors
from stream_bandit.times import DAY, SECOND
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

_IMPRESSIONS_A_SECOND = 10
_CLICK_RATE = 0.02
_UNCHECKPOINTED_COMMITS = 300


def timed(work: str, action: Callable[[int], object], runs: int = 3) -> Row:
    """The median, unless the first run takes over 2 s. `action` is given the number of its run."""
    seconds: list[float] = []
    while len(seconds) < runs and sum(seconds[:1]) < 2:
        started = time.perf_counter()
        action(len(seconds))
        seconds.append(time.perf_counter() - started)
    return Row(work, statistics.median(seconds), "s", lower_is_better=True)


def command(deployment: Deployment, work: str, *arguments: object, says: str, runs: int = 3) -> Row:
    def run_it(_run: int) -> None:
        printed = deployment.cli(*arguments).stdout
        assert says in printed, f"{arguments} printed {printed[:500]!r}"

    return timed(work, run_it, runs)


def experiments_of(count: int, arms: int = 10, **fields: object) -> list[dict[str, object]]:
    return [
        {"name": f"banner-{number}", "arms": [f"arm-{arm}" for arm in range(arms)], **fields}
        for number in range(count)
    ]


def _counts(cells: list[Cell], starts: np.ndarray, widths: np.ndarray, rng: np.random.Generator) -> Counts:
    """Even traffic in the given buckets, with propensities."""
    shown = rng.poisson(_IMPRESSIONS_A_SECOND * widths / SECOND / len(cells), (len(cells), len(starts)))
    cell, bucket = shown.nonzero()
    shown, size = shown[cell, bucket], len(cell)
    clicks, propensities = (
        rng.binomial(shown, _CLICK_RATE),
        np.full(size, 1 / len({one.arm for one in cells})),
    )
    one_click = columns.of_clicked(rng.integers(0, 60 * SECOND, size), np.ones(size), propensities)
    sums = {name: one * shown for name, one in columns.of_impressions(starts[bucket], propensities).items()}
    sums |= {name: one * clicks for name, one in one_click.items()}
    used, cell = np.unique(cell, return_inverse=True)
    return Counts.of([cells[index] for index in used], cell, starts[bucket], sums)


def add_a_month(deployment: Deployment, experiments: list[dict[str, object]], segments: int = 0) -> None:
    """Leaves in Redis what consumers would: checkpoints, posteriors, and the commits since the checkpoints."""
    store, now, rng = deployment.store, times.now(), np.random.default_rng(0)
    names = [f"city={number}" for number in range(segments)] or [""]
    cells = [Cell(arm, segment) for segment in names for arm in experiments[0]["arms"]]
    starts = np.unique(buckets.fold(np.arange(now - 30 * DAY, now, buckets.FINEST), now))
    month = _counts(cells, starts, np.diff(starts, append=now), rng)
    month.fold(now)
    stored = [change.after for change in deployment.apply(experiments)]
    generations = [one.generation for one in stored]
    write_posteriors(store, dict.fromkeys(generations, fit(stored[0].definition, month, now)))

    append_delta(store, {})
    shards = read_installation(store).shuffle_partitions
    with store.client() as client:
        cursor = client.get(store.key("deltas", "last")).decode()
        client.hset(store.key("watermarks"), mapping=dict.fromkeys(range(shards), now))
    for shard in range(shards):
        own = {generation: month for generation in generations if shard_of(generation, shards) == shard}
        assert write_checkpoint(store, shard, shards, BEGINNING, Checkpoint(cursor, own))
    for commit in range(_UNCHECKPOINTED_COMMITS):
        moment = now - (_UNCHECKPOINTED_COMMITS - commit) * 100
        append_delta(
            store, dict.fromkeys(generations, _counts(cells, np.array([moment]), np.array([100]), rng))
        )


def setting_up(count: int) -> Iterator[Row]:
    with harness.deployment() as deployment:
        yield command(deployment, "`init`, creating the topics", "init", says="created", runs=1)
        yield command(deployment, "`init` again", "init", says="ready")
        for size in (1, count):
            file = deployment.directory / "experiments.yaml"
            listed = [one | {"name": f"{one['name']}-of-{size}"} for one in experiments_of(size)]
            file.write_text(yaml.safe_dump({"experiments": listed}))
            yield command(deployment, f"`apply`, {size:,} new", "apply", file, says="created", runs=1)
            yield command(deployment, f"`apply`, {size:,} unchanged", "apply", file, says="unchanged")


def one_report(shape: str, arms: int, segments: int = 0) -> Iterator[Row]:
    with harness.deployment() as deployment:
        deployment.init()
        fields = {"segment_by": ["city"]} if segments else {}
        add_a_month(deployment, experiments_of(1, arms, **fields), segments)
        yield command(deployment, f"`report`, {shape}", "report", "banner-0", says="impressions")
        daily = "report", "banner-0", "--by", "day"
        yield command(deployment, f"`report --by day`, {shape}", *daily, says="arm-0", runs=1)
        with httpx.Client(base_url=deployment.serve(), timeout=60) as client:
            path = "/v1/experiments/banner-0/report"
            yield route(
                client, f"The report route's first call, which starts its process, {shape}", path, runs=1
            )
            yield route(client, f"The report route, {shape}", path)
            # A new `change` passes by the service's cache.
            yield route(
                client, f"Dashboard: an experiment, {shape}", "/dashboard/experiment?name=banner-0&change={}"
            )


def route(client: httpx.Client, work: str, path: str, runs: int = 3) -> Row:
    return timed(work, lambda run: client.get(path.format(run)).raise_for_status(), runs)


def many_experiments(count: int) -> Iterator[Row]:
    many = f"{count:,} experiments"
    with harness.deployment() as deployment, harness.deployment() as other:
        deployment.init()
        add_a_month(deployment, experiments_of(count))
        yield command(
            deployment, f"`report --all --csv`, {many}", "report", "--all", "--csv", says="arm-0", runs=1
        )
        with httpx.Client(base_url=deployment.serve(), timeout=60) as client:
            # Each search finds every experiment, and passes by the service's cache.
            yield timed(
                f"Dashboard: the list, {many}",
                lambda run: client.get(f"/dashboard/experiments?search={'banner'[run:]}").raise_for_status(),
            )
        file = deployment.directory / "export.json"
        yield command(deployment, f"`export`, {many}", "export", file, says=f"exported {count:,}", runs=1)
        other.init()
        yield command(other, f"`import`, {many}", "import", file, says=f"imported {count:,}", runs=1)


def campaign_work(arms: int, changes: int) -> Iterator[Row]:
    size, path = f"{arms:,} ads and {changes:,} changes", "/v1/experiments/banner-0"
    with harness.deployment() as deployment:
        deployment.init()
        add_a_month(deployment, experiments_of(1, arms))
        with httpx.Client(base_url=deployment.serve(), timeout=60) as client:

            def bid(value: int) -> None:
                client.patch(f"{path}/arms/arm-1", json={"value": 1 + value}).raise_for_status()

            def save(run: int) -> None:
                form = {"action": "edit", "name": "banner-0", "arm": "arm-0", "fields": {"value": 1 + run}}
                client.post("/dashboard/change", json=form).raise_for_status()

            for change in range(changes):
                bid(change)
            yield timed(f"PATCH an ad, {size}", bid)
            yield timed(f"Dashboard: save a form, {size}", save)
            yield route(client, f"Dashboard: open a form, {size}", "/dashboard/form?name=banner-0&arm=arm-0")
            yield route(client, f"Dashboard: download CSV, {size}", "/dashboard/csv?name=banner-0")
            yield route(client, f"The history route, {size}", f"{path}/history")
        yield command(deployment, f"`history`, {size}", "history", "banner-0", says="arm-0")
        yield command(deployment, f"`revert`, {size}", "revert", "banner-0", says="reverted")


def reading_events(count: int) -> Iterator[Row]:
    """On the network's traffic, with a conversion for every 500 events."""
    size = f"{count:,} events"
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, event_streams.HEADLINE)
        event_streams.fill(deployment, event_streams.HEADLINE, count)
        deployment.send("conversions", ({"unit": f"user-{number}"} for number in range(count // 500)))
        yield command(deployment, f"`preview`, {size}", "preview", says="impression")
        consumer = deployment.start("consume")
        deployment.drain(600)
        consumer.stop()
        yield command(deployment, f"`report`, {size}", "report", "banner-0", says="impressions")
        file = deployment.directory / "log.parquet"
        yield command(deployment, f"`log`, {size}", "log", "banner-0", "--out", file, says="Wrote", runs=1)


def recovering(letters: int, count: int) -> Iterator[Row]:
    """The letters are impressions of an experiment that is applied too late."""
    with harness.deployment() as deployment:
        deployment.init()
        *early, late = experiments_of(count + 1)
        deployment.apply(early)
        shown = {"experiment": late["name"], "arm": "arm-0"}
        deployment.send("impressions", ({"impression_id": number, **shown} for number in range(letters)))
        deployment.send("clicks", ({"impression_id": number} for number in range(0, letters, 50)))
        consumer = deployment.start("consume")
        deployment.drain()
        with deployment.store.client() as client:
            published = [allocation_key(deployment.store, one["name"]) for one in early]
            wait_until(lambda: client.exists(*published) == count, 60)
        consumer.stop()

        size = f"{letters:,} letters"
        yield command(deployment, f"`status`, {size}", "status", says="lag")
        yield command(
            deployment, f"`dead-letters list`, {size}", "dead-letters", "list", says=f"{letters:,} in"
        )
        with httpx.Client(base_url=deployment.serve(), timeout=60) as client:
            yield route(client, f"Dashboard: the pipeline, first view, {size}", "/dashboard/pipeline", runs=1)
            static = Path(routes.__file__).with_name("static")
            assets = [path.relative_to(static) for path in static.rglob("*.*")]
            if count == 1:
                yield timed(
                    f"Dashboard: the page and its {len(assets) - 1} assets",
                    lambda _: [client.get(f"/assets/{asset}").raise_for_status() for asset in assets],
                )
        deployment.processes[-1].stop()
        deployment.apply([late])
        retry = "dead-letters", "retry"
        yield command(
            deployment, f"`dead-letters retry`, {size}", *retry, says=f"recovered {letters:,}", runs=1
        )

        with deployment.store.client() as client:
            client.unlink(*client.scan_iter(deployment.store.key("*"), count=10_000))
        work = f"`rebuild`, {counted(count, 'experiment')} and {letters:,} impressions"
        yield command(deployment, work, "rebuild", says=f"recovered {count} ", runs=1)


def run(quick: bool = False) -> list[Row]:
    large = 20 if quick else 1000
    return [
        *setting_up(large),
        *one_report("10 arms", 10),
        *one_report(f"{large:,} arms", large),
        *one_report(f"{large:,} segments of 4 arms", 4, large),
        *many_experiments(large // 10),
        *many_experiments(large),
        *campaign_work(large // 10, large // 10),
        *campaign_work(large, large),
        *reading_events(large * 100),
        *reading_events(large * 1000),
        *recovering(100, 1),
        *recovering(large * 100, large),
    ]


if __name__ == "__main__":
    harness.main(run)
