"""The experiments and requests of both decision benchmarks, with posteriors that keep changing."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import numpy as np

from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.posteriors import write_posteriors
from tests.decisions.given import contextual_posterior, posterior_after, random_context
from tests.support.deployment import Deployment

POSTERIORS_PER_SECOND = 10


def arms(count: int) -> list[str]:
    return [f"arm-{index}" for index in range(count)]


def eligible_lists(of: int, length: int, count: int = 20_000) -> list[list[str]]:
    rng, names = random.Random(1), arms(of)
    return [rng.sample(names, length) for _ in range(count)]


FEATURES = {"age": "numeric"} | {f"x{n}": "numeric" if n < 14 else "categorical" for n in range(19)}


def contexts(count: int = 5_000) -> list[dict]:
    rng = np.random.default_rng(1)
    return [random_context(FEATURES, rng) | {"age": rng.uniform(20, 60)} for _ in range(count)]


EXPERIMENTS = {
    "contextual": {"arms": arms(10), "features": FEATURES},
    "plain": {"arms": arms(10)},
    "wide": {"arms": arms(1000)},
    "auto": {"arms": "auto"},
    "segmented": {"arms": arms(10), "segment_by": ["site"], "holdout": {"arm": "arm-0", "share": 0.05}},
    "many-segments": {"arms": arms(10), "segment_by": ["site"]},
    "sticky": {"arms": arms(10), "sticky": "10m"},
}
_WIDTHS = {"wide": 1000, "auto": 1000}
SEGMENTS = {"segmented": 5, "many-segments": 1000}


FLEET = [f"fleet-{index}" for index in range(1000)]


def install(deployment: Deployment) -> None:
    deployment.init()
    definitions = EXPERIMENTS | dict.fromkeys(FLEET, EXPERIMENTS["plain"])
    deployment.apply([{"name": name, **fields} for name, fields in definitions.items()])


@contextmanager
def learning(deployment: Deployment, *names: str) -> Iterator[None]:
    """Writes new posteriors as often as a busy consumer does, for up to 100 like experiments at a time."""
    name, generations = names[0], [read_experiment(deployment.store, one).generation for one in names]
    turns = cycle([generations[start : start + 100] for start in range(0, len(names), 100)])
    stored, rng = read_experiment(deployment.store, name), np.random.default_rng(1)
    segments = [f"site={index}" for index in range(SEGMENTS.get(name, 0))] or [""]
    cells = [(arm, segment) for segment in segments for arm in arms(_WIDTHS.get(name, 10))]
    rates = 0.02 * rng.lognormal(0, 0.3, len(cells))
    posteriors = [
        posterior_after(stored.definition, dict(zip(cells, rng.binomial(1000, rates), strict=True)))
        for _ in range(2)
    ]
    if stored.definition.features:
        posteriors = [contextual_posterior(stored.definition, arms_shown=10)]
    stopping = threading.Event()

    def write() -> None:
        for posterior in cycle(posteriors):
            write_posteriors(deployment.store, dict.fromkeys(next(turns), posterior))
            if stopping.wait(1 / POSTERIORS_PER_SECOND):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stopping.set()
        writer.join()
