"""The built-in scenarios in which rewards depend on who is visiting."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.simulation.network_worlds import premium, untargeted
from stream_bandit.simulation.request_world import Requests, RequestWorld
from stream_bandit.times import MINUTE, SECOND

ARMS = 10
# Each numeric feature's mean and standard deviation, and each categorical feature's number of values.
NUMERIC = {"age": (40.0, 12.0), "basket": (80.0, 30.0), "scroll": (0.5, 0.15), "width": (1100.0, 300.0)}
CATEGORICAL = {"device": 3, "section": 6}
FEATURES = dict.fromkeys(NUMERIC, "numeric") | dict.fromkeys(CATEGORICAL, "categorical")
_BASE_RATE = 0.02


class Visitors(NamedTuple):
    """`numbers` are standard normal here; a policy sees them in their own units."""

    numbers: Floats
    categories: Ints

    def one_hot(self) -> Floats:
        sizes = CATEGORICAL.values()
        return np.hstack(
            [np.eye(size)[column] for column, size in zip(self.categories.T, sizes, strict=True)]
        )


def _world(means: Callable[[Visitors], Floats], **fields: Any) -> RequestWorld:
    """`means` gives visitors x arms of the expected reward."""

    def requests(step: int, count: int, rng: np.random.Generator) -> Requests:
        numbers = rng.standard_normal((count, len(NUMERIC)))
        categories = rng.integers(list(CATEGORICAL.values()), size=(count, len(CATEGORICAL)))
        centres, deviations = np.array(list(NUMERIC.values())).T
        rows = zip((centres + deviations * numbers).tolist(), categories.tolist(), strict=True)
        contexts = [dict(zip(FEATURES, one + other, strict=True)) for one, other in rows]
        return Requests(means(Visitors(numbers, categories)), contexts=contexts)

    return RequestWorld(ARMS, requests, features=FEATURES, **fields)


def _linear_effects(rng: np.random.Generator, size: float, arms: int = ARMS) -> Callable[[Visitors], Floats]:
    """Visitors x arms, with a standard deviation of about `size`."""
    weights = rng.normal(
        0, size / (len(NUMERIC) + len(CATEGORICAL)) ** 0.5, (len(NUMERIC) + sum(CATEGORICAL.values()), arms)
    )
    return lambda visitors: np.hstack([visitors.numbers, visitors.one_hot()]) @ weights


def _clicks(relative: Callable[[Visitors], Floats]) -> RequestWorld:
    return _world(lambda visitors: np.clip(_BASE_RATE * relative(visitors), 0, 1))


def linear(rng: np.random.Generator) -> RequestWorld:
    levels, shared, own = rng.lognormal(0, 0.2, ARMS), _linear_effects(rng, 0.2, 1), _linear_effects(rng, 0.4)
    return _clicks(lambda visitors: levels + shared(visitors) + own(visitors))


def non_linear(rng: np.random.Generator) -> RequestWorld:
    """Each arm's log rate has a linear part, a product of two such parts, and a wave in a third."""
    levels = rng.lognormal(0, 0.2, ARMS)
    straight, one, other, wave = (_linear_effects(rng, size) for size in (0.3, 0.5, 0.5, 2.0))
    return _clicks(
        lambda who: levels * np.exp(straight(who) + one(who) * other(who) + 0.4 * np.cos(wave(who)))
    )


def irrelevant(rng: np.random.Generator) -> RequestWorld:
    levels = rng.lognormal(0, 0.3, ARMS)
    return _clicks(lambda visitors: np.tile(levels, (len(visitors.numbers), 1)))


def two_modes(rng: np.random.Generator) -> RequestWorld:
    """Each visitor spends little or much, for no reason that the context shows. Context shifts both modes."""
    own = _linear_effects(rng, 2.0)
    return _world(
        lambda visitors: 30 + own(visitors),
        mode_distance=20.0,
        impressions=200,
        window=5 * MINUTE,
        median_delay=5 * SECOND,
    )


def change(rng: np.random.Generator) -> RequestWorld:
    """One linear world gives way to another, some time in the middle third of the run."""
    before, after = linear(rng), linear(rng)
    moment = rng.integers(before.steps // 3, 2 * before.steps // 3)

    def requests(step: int, count: int, rng: np.random.Generator) -> Requests:
        return (before if step < moment else after).requests(step, count, rng)

    return replace(before, requests=requests)


def _with_visitors(network: RequestWorld, rng: np.random.Generator) -> RequestWorld:
    """The network's placements and lists, which no feature tells of, with rates that also follow the visitor."""
    own = _linear_effects(rng, 0.3, network.arms)
    visitors = _world(lambda who: np.maximum(1 + own(who), 0))

    def requests(step: int, count: int, rng: np.random.Generator) -> Requests:
        made, who = network.requests(step, count, rng), visitors.requests(step, count, rng)
        return made._replace(means=np.minimum(made.means * who.means, 1), contexts=who.contexts)

    return replace(network, requests=requests, features=FEATURES)


CONTEXT_SCENARIOS = {
    f"context-{each.__name__.replace('_', '-')}": each
    for each in (linear, non_linear, irrelevant, two_modes, change)
}


def premium_visitors(rng: np.random.Generator) -> RequestWorld:
    return _with_visitors(premium(rng), rng)


def untargeted_visitors(rng: np.random.Generator) -> RequestWorld:
    return _with_visitors(untargeted(rng), rng)


CONTEXT_NETWORK_SCENARIOS = {"context-premium": premium_visitors, "context-untargeted": untargeted_visitors}
