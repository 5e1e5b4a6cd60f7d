"""All experiments at a glance, a page at a time, so that a thousand cost no more than a few."""

import functools
from typing import Literal

import numpy as np
from msgspec import Struct

from stream_bandit import times
from stream_bandit.analysis.beliefs import chances_of_best
from stream_bandit.analysis.propensities import propensity_warning
from stream_bandit.analysis.report import arm_states
from stream_bandit.analysis.rounds import Rounds, rounds_of
from stream_bandit.analysis.verdict import judge
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts, unpack_keys
from stream_bandit.dashboard.history import traffic_of
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.unlisted import unlisted_warning
from stream_bandit.models.posterior import Posterior
from stream_bandit.operations.setup_problems import read_setup_problems
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_counts
from stream_bandit.store.crowding import read_crowded
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.ledger import read_progress
from stream_bandit.store.posteriors import read_posterior
from stream_bandit.times import HOUR, MINUTE

PAGE = 24
_SPARK_POINTS = 30
# So many impressions without one click point to the click stream, not to the arms.
_SUSPICIOUS = 5000
# Where clicks are rare it takes more: enough to have brought this many.
_MISSING_CLICKS = 20

Health = Literal[
    "healthy",
    "archived",
    "no_live_arms",
    "waiting",
    "quiet",
    "no_clicks",
    "unlisted",
    "crowded",
    "misfit",
    "unsure",
]


class Summary(Struct):
    name: str
    live_arms: int
    impressions: int
    clicks: int
    per_minute: float
    # Impressions a minute through the last hour.
    traffic: list[float]
    leader: str | None
    p_best: float
    winner: str | None
    health: Health


class OverviewPage(Struct):
    experiments: list[Summary]
    page: int
    pages: int
    total: int
    behind: int
    problems: list[str]


# Kept, so that a page parses only the definitions that have changed since the last one.
_definitions_in = functools.cache(watch_experiments)


def read_overview(store: Store, search: str, page: int) -> OverviewPage:
    definitions, now = _definitions_in(store), times.now()
    definitions.refresh()
    everything, search = definitions.current, search.casefold()
    found = sorted((one.archived, name) for name, one in everything.items() if search in name.casefold())
    pages = max(-(-len(found) // PAGE), 1)
    page = min(page, pages - 1)
    shown = [everything[name] for _, name in found[page * PAGE : (page + 1) * PAGE]]
    summaries, crowded, problems = [], read_crowded(store, now), read_setup_problems(store)
    for stored, counts in zip(shown, read_counts(store, shown), strict=True):
        posterior = read_posterior(store, stored.generation) or Posterior.empty()
        summaries.append(
            summary_of(
                stored, counts, posterior, now, stored.generation in crowded, _concern(problems, stored)
            )
        )
    return OverviewPage(
        summaries, page, pages, len(everything), now - (read_progress(store) or now), problems
    )


def _concern(problems: list[str], stored: StoredExperiment) -> bool:
    """A problem that begins by naming an experiment is only that one's."""
    own = f"experiment {stored.definition.name!r}"
    return any(problem.startswith(own) or not problem.startswith("experiment ") for problem in problems)


def summary_of(
    stored: StoredExperiment,
    counts: Counts,
    posterior: Posterior,
    now: int,
    is_crowded: bool = False,
    has_problems: bool = False,
) -> Summary:
    experiment = stored.definition
    live = [arm for arm, state in arm_states(stored, counts, now).items() if state == "live"]
    impressions, clicks = (
        round(counts.column(name).value.sum()) for name in (columns.IMPRESSIONS, columns.CLICKS)
    )
    traffic, rounds = traffic_of(counts, now, HOUR, _SPARK_POINTS), rounds_of(experiment, counts)
    leader, p_best = None, 0.0
    if live and clicks:
        chances = chances_of_best(experiment, posterior, live, "", 10_000)
        leader, p_best = live[int(np.argmax(chances))], float(chances.max())
    findings: dict[Health, object] = {
        "archived": stored.archived,
        "no_live_arms": not live and not experiment.auto_arms,
        "unlisted": unlisted_warning(experiment, counts),
        "waiting": not impressions,
        "quiet": not traffic.any(),
        "no_clicks": _have_clicks_stopped(counts, rounds),
        "crowded": is_crowded,
        "misfit": propensity_warning(rounds_of(experiment, _since(counts, now - HOUR))),
        "unsure": has_problems,
        "healthy": True,
    }
    return Summary(
        name=experiment.name,
        live_arms=len(live),
        impressions=impressions,
        clicks=clicks,
        per_minute=float(traffic_of(counts, now, MINUTE, 1)[0]),
        traffic=traffic.round(2).tolist(),
        leader=leader,
        p_best=p_best,
        winner=judge(experiment, counts, rounds, live).winner,
        health=next(health for health, found in findings.items() if found),
    )


def _have_clicks_stopped(counts: Counts, rounds: Rounds) -> bool:
    """Judged by the impressions since the last one that was clicked, once their windows have closed."""
    clicks = counts.column(columns.CLICKS)
    is_since = rounds.start > clicks.start[clicks.value > 0].max(initial=-1)
    shown = rounds.by_round(rounds.impressions)
    unclicked = shown @ (is_since & rounds.closed)
    per_click = float(shown @ ~is_since) / max(float(clicks.value.sum()), 1)
    return bool(unclicked >= max(_SUSPICIOUS, _MISSING_CLICKS * per_click))


def _since(counts: Counts, moment: int) -> Counts:
    is_since = unpack_keys(counts.keys)[2] >= moment
    return Counts(
        counts.cells, counts.columns, counts.keys[is_since], counts.values[is_since], counts.folded_at
    )
