"""The experiments and requests of both decision benchmarks, with posteriors that keep changing."""

import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import count

import numpy as np

from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.models.posterior import Posterior
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.posteriors import write_posteriors
from tests.decisions.given import contextual_posterior, posterior_after, random_context
from tests.support.deployment import Deployment

_POSTERIORS_PER_SECOND = 10
_REQUESTS = 20_000


def arms(how_many: int) -> list[str]:
    return [f"arm-{index}" for index in range(how_many)]


FEATURES = {"age": "numeric"} | {f"x{n}": "numeric" if n < 14 else "categorical" for n in range(19)}
FLEET = [f"fleet-{index}" for index in range(1000)]
EXPERIMENTS = {
    "plain": {"arms": arms(10)},
    "contextual": {"arms": arms(10), "features": FEATURES},
    "thirty": {"arms": arms(30)},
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
    return [rng.sample(names, length) for _ in range(_REQUESTS)]


def contexts() -> list[dict]:
    rng = np.random.default_rng(1)
    return [random_context(FEATURES, rng) | {"age": rng.uniform(20, 60)} for _ in range(_REQUESTS // 4)]


def visitors(name: str) -> list[tuple[dict, str]]:
    """A context and a unit for each."""
    sites = np.random.default_rng(1).integers(SEGMENTS[name], size=_REQUESTS).tolist()
    return [({"site": site, "page": f"/{n}"}, f"user-{n}") for n, site in enumerate(sites)]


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
        return 2 * [contextual_posterior(experiment, arms_shown=10)]
    segments = [f"site={index}" for index in range(SEGMENTS.get(name, 0))] or [""]
    cells = [(arm, segment) for segment in segments for arm in arms(len(experiment.arms) or 1000)]
    rates = 0.02 * rng.lognormal(0, 0.3, len(cells))
    return [
        posterior_after(experiment, dict(zip(cells, rng.binomial(1000, rates), strict=True)))
        for _ in range(2)
    ]
