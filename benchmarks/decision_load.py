"""The experiments and requests of both decision benchmarks, with posteriors that keep changing."""

import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import count, cycle
from typing import NamedTuple

import numpy as np

from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.models.posterior import Posterior
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.published import write_posteriors
from tests.decisions.given import contextual_posterior, posterior_after, random_context
from tests.support.deployment import Deployment

_POSTERIORS_PER_SECOND = 10
_REQUESTS = 20_000
HEADLINE = "a different 20 of 1,000 arms each time"


def arms(how_many: int) -> list[str]:
    return [f"arm-{index}" for index in range(how_many)]


FEATURES = {"age": "numeric"} | {f"x{n}": "numeric" if n < 14 else "categorical" for n in range(19)}
FLEET = [f"fleet-{index}" for index in range(1000)]
EXPERIMENTS = {
    "plain": {"arms": arms(10)},
    "contextual": {"arms": arms(10), "features": FEATURES},
    "wide-contextual": {"arms": arms(500), "features": FEATURES},
    "network": {"arms": arms(3000)},
    "wide": {"arms": arms(1000)},
    "auto": {"arms": "auto"},
    "segmented": {"arms": arms(10), "segment_by": ["site"], "holdout": {"arm": "arm-0", "share": 0.05}},
    "many-segments": {"arms": arms(10), "segment_by": ["site"]},
    "sticky": {"arms": arms(10), "sticky": "10m"},
} | {name: {"arms": arms(10)} for name in FLEET}
SEGMENTS = {"segmented": 5, "many-segments": 1000}


@cache
def eligible_lists(of: int, length: int) -> list[list[str]]:
    rng, names = random.Random(1), arms(of)
    return [rng.sample(names, length) for _ in range(min(_REQUESTS, 20 * _REQUESTS // length))]


def contexts() -> list[dict]:
    rng = np.random.default_rng(1)
    return [random_context(FEATURES, rng) | {"age": rng.uniform(20, 60)} for _ in range(_REQUESTS // 4)]


def visitors(name: str) -> list[tuple[dict, str]]:
    """A context and a unit for each."""
    sites = np.random.default_rng(1).integers(SEGMENTS[name], size=_REQUESTS).tolist()
    return [({"site": site, "page": f"/{n}"}, f"user-{n}") for n, site in enumerate(sites)]


class Kind(NamedTuple):
    """Requests that are timed both in process and over HTTP. `target` is the least share of the headline."""

    work: str
    experiment: str
    requests: list[dict]
    target: float | None = None

    @property
    def decisions(self) -> int:
        return self.requests[0].get("slots", 1) * self.requests[0].get("count", 1)


def kinds() -> list[Kind]:
    """The first is the headline."""
    rng = random.Random(2)

    def lists(of: int, length: int, *numbered: str, **more: int) -> list[dict]:
        def numbers(arms: list[str]) -> dict:
            given = {field: {arm: round(rng.uniform(0.01, 0.5), 3) for arm in arms} for field in numbered}
            return given and given | {"placement": f"slot-{rng.randrange(8)}"}

        return [{"arms": arms, **numbers(arms), **more} for arms in eligible_lists(of, length)]

    def of_visitors(name: str) -> list[dict]:
        return [{"context": context, "unit": unit} for context, unit in visitors(name)]

    featured = [ask | {"context": context} for ask, context in zip(lists(500, 20), cycle(contexts()))]
    return [
        Kind(HEADLINE, "wide", lists(1000, 20)),
        Kind("with a placement and bids", "wide", lists(1000, 20, "values"), 0.5),
        Kind("with a placement, bids and predictions", "wide", lists(1000, 20, "values", "predictions")),
        Kind("with 3 slots", "wide", lists(1000, 20, slots=3), 0.5),
        Kind("with `arms: auto`", "auto", lists(1000, 20)),
        Kind("20 of 500 arms, with 20 features", "wide-contextual", featured, 0.5),
        Kind("a different 5 of 10 arms", "plain", lists(10, 5)),
        Kind("a different 200 of 3,000 arms", "network", lists(3000, 200)),
        Kind("200 of 3,000 arms, with bids and 3 slots", "network", lists(3000, 200, "values", slots=3)),
        Kind("all of 10 arms", "plain", [{}]),
        Kind("all of 10 arms, 100 at a time", "plain", [{"count": 100}]),
        Kind("all of 1,000 arms", "wide", [{}]),
        Kind("5 segments, a holdout and units", "segmented", of_visitors("segmented")),
        Kind("1,000 segments", "many-segments", of_visitors("many-segments")),
    ]


def install(deployment: Deployment) -> None:
    deployment.init()
    deployment.apply([{"name": name, **fields} for name, fields in EXPERIMENTS.items()])


def learning(deployment: Deployment, *names: str) -> AbstractContextManager[None]:
    """Writes new posteriors as often as a busy consumer does, for up to 100 like experiments at a time."""
    generations = [read_experiment(deployment.store, name).generation for name in names]
    posteriors = _posteriors(names[0])
    groups = [generations[start : start + 100] for start in range(0, len(names), 100)]

    def write(turn: int) -> None:
        write_posteriors(deployment.store, dict.fromkeys(groups[turn % len(groups)], posteriors[turn % 2]))

    return meanwhile(write, 1 / _POSTERIORS_PER_SECOND)


@contextmanager
def meanwhile(action: Callable[[int], None], every_seconds: float) -> Iterator[None]:
    """Repeats `action` in a thread, giving it the number of its turn, and raises what it raised."""
    stopping = threading.Event()

    def repeat() -> None:
        for turn in count():
            action(turn)
            if stopping.wait(every_seconds):
                return

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            stopping.set()
        repeating.result()


@cache
def _posteriors(name: str) -> list[Posterior]:
    """Two, to be written in turn."""
    experiment, rng = parse_experiment({"name": name, **EXPERIMENTS[name]}), np.random.default_rng(1)
    if experiment.features:
        return 2 * [contextual_posterior(experiment, arms_shown=len(experiment.arms))]
    segments = [f"site={index}" for index in range(SEGMENTS.get(name, 0))] or [""]
    cells = [(arm, segment) for segment in segments for arm in arms(len(experiment.arms) or 1000)]
    rates = 0.02 * rng.lognormal(0, 0.3, len(cells))
    return [
        posterior_after(experiment, dict(zip(cells, rng.binomial(1000, rates), strict=True)))
        for _ in range(2)
    ]
