"""All experiments at a glance, a page at a time, so that a thousand cost no more than a few."""

import re
from typing import Literal

from msgspec import Struct

from stream_bandit import times
from stream_bandit.analysis.beliefs import Beliefs
from stream_bandit.analysis.reading import Results, read_all_results
from stream_bandit.analysis.report import arm_states
from stream_bandit.counts import columns
from stream_bandit.dashboard.health import TROUBLES, Checkup, Health, checker_of, checkup_of
from stream_bandit.dashboard.series import traffic_of
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.typos import plain
from stream_bandit.operations.setup_problems import read_setup_problems
from stream_bandit.store.checkpoints import read_progress
from stream_bandit.store.connection import Store
from stream_bandit.times import HOUR, MINUTE

PAGE = 24
_SPARK_POINTS = 30


class Summary(Struct):
    name: str
    # "unsure" if a problem with the set-up may have left its counts short.
    health: Health | Literal["unsure"]
    winner: str | None
    live_arms: int
    impressions: int
    clicks: int
    per_minute: float
    # Impressions a minute through the last hour.
    traffic: list[float]
    leader: str | None
    p_best: float


class OverviewPage(Struct):
    experiments: list[Summary]
    # From 1.
    page: int
    pages: int
    total: int
    # Of all pages: those that are in trouble, and how many have not been checked yet.
    troubled: list[str]
    unchecked: int
    behind: int
    problems: list[str]


def read_overview(store: Store, search: str, page: int, only_troubled: bool = False) -> OverviewPage:
    checker, now, words = checker_of(store), times.now(), plain(search).split()
    checker.step()
    everything = checker.read_definitions()

    def troubled() -> list[str]:
        return sorted(
            (name for name, one in checker.checkups.items() if one.health in TROUBLES), key=_in_order
        )

    found = [
        name for name in (troubled() if only_troubled else everything) if all(w in plain(name) for w in words)
    ]
    found.sort(key=lambda name: (everything[name].archived, _in_order(name)))
    pages = max(-(-len(found) // PAGE), 1)
    page = min(max(page, 1), pages)
    shown = [everything[name] for name in found[(page - 1) * PAGE : page * PAGE]]
    summaries, problems = [], read_setup_problems(store)
    for results in read_all_results(store, shown):
        checkup = checkup_of(results.stored, results.counts, now, is_crowded=bool(results.warnings))
        checker.note(results.stored.definition.name, checkup)
        summaries.append(_summary_of(results, now, checkup, _concern(problems, results.stored)))
    return OverviewPage(
        experiments=summaries,
        page=page,
        pages=pages,
        total=len(everything),
        troubled=troubled(),
        unchecked=len(everything.keys() - checker.checkups.keys()),
        behind=now - (read_progress(store) or now),
        problems=problems,
    )


def _in_order(name: str) -> tuple[str, str]:
    """As in an index: `Zoo` follows `école`, and `ad-10` follows `ad-9`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), plain(name)), name


def _concern(problems: list[str], stored: StoredExperiment) -> bool:
    """A problem that begins by naming an experiment is only that one's."""
    own = f"experiment {stored.definition.name!r}"
    return any(problem.startswith(own) or not problem.startswith("experiment ") for problem in problems)


def _summary_of(results: Results, now: int, checkup: Checkup, is_unsure: bool) -> Summary:
    stored, counts, experiment = results.stored, results.counts, results.stored.definition
    live = [arm for arm, state in arm_states(stored, counts, now).items() if state == "live"]
    impressions, clicks = (
        round(counts.column(name).value.sum()) for name in (columns.IMPRESSIONS, columns.CLICKS)
    )
    leader, p_best = Beliefs(experiment, results.posterior, counts, live, now).lead()
    return Summary(
        name=experiment.name,
        health="unsure" if is_unsure and checkup.health == "healthy" else checkup.health,
        winner=checkup.winner,
        live_arms=checkup.live_arms,
        impressions=impressions,
        clicks=clicks,
        per_minute=float(traffic_of(counts, now, MINUTE, 1)[0]),
        traffic=traffic_of(counts, now, HOUR, _SPARK_POINTS).round(2).tolist(),
        leader=leader,
        p_best=p_best,
    )
