"""The built-in scenarios of an ad network, whose eligible lists hardly ever repeat."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.simulation.request_world import Requests, RequestWorld

_ELIGIBLE = 0.6


def targeted(rates: Floats, levels: Floats, reach: Floats, least: int = 1) -> RequestWorld:
    """`rates` is by arm, or by step and arm; `levels` is by placement. `reach` is placements x arms: the chance
    that a request there lists the ad. An ad whose rate is NaN is not live. Each list has at least `least` ads."""

    def requests(step: int, count: int, rng: np.random.Generator) -> Requests:
        now = rates if rates.ndim == 1 else rates[step]
        placement = rng.integers(len(levels), size=count)
        lots = rng.random((count, len(now))) / (reach[placement] * np.isfinite(now) + 1e-9)
        eligible = (lots < 1) | (lots <= np.sort(lots)[:, [least - 1]])
        return Requests(np.minimum(levels[placement, None] * np.nan_to_num(now), 1), eligible, placement)

    return RequestWorld(rates.shape[-1], requests)


def premium(rng: np.random.Generator, worse: float = 0.6, spread: float = 0.05) -> RequestWorld:
    """Six ads run everywhere. Six that are 40% worse run only on a placement with far more clicks."""
    rates = np.repeat([1, worse], 6) * rng.lognormal(0, spread, 12)
    reach = np.array([np.ones(12), *[np.arange(12) < 6] * 3], np.float64)
    return targeted(rates, np.array([0.15, 0.02, 0.02, 0.02]), np.asarray(_ELIGIBLE * reach))


def network(rng: np.random.Generator, reach: float = 0.35, least: int = 1) -> RequestWorld:
    """30 ads, each on about a third of 8 placements whose click rates differ tenfold."""
    rates, levels = rng.lognormal(0, 0.3, 30), 0.025 * rng.lognormal(0, 0.9, 8)
    return targeted(rates, levels, np.where(rng.random((8, 30)) < reach, _ELIGIBLE, 0.0), least)


def untargeted(rng: np.random.Generator) -> RequestWorld:
    return network(rng, reach=1)


def bids(rng: np.random.Generator) -> RequestWorld:
    """Each ad has a usual bid on each placement, and each request's differs a little from that."""
    world, usual = network(rng, reach=0.6), 0.3 * rng.lognormal(0, 0.3, 30) * rng.lognormal(0, 0.3, (8, 30))

    def requests(step: int, count: int, rng: np.random.Generator) -> Requests:
        made = world.requests(step, count, rng)
        return made._replace(
            values=(usual[made.placement] * rng.lognormal(0, 0.2, made.means.shape)).round(4)
        )

    return replace(world, requests=requests)


def slates(rng: np.random.Generator) -> RequestWorld:
    return replace(network(rng, reach=0.5, least=3), positions=(1.0, 0.6, 0.4), impressions=1000)


def launches(rng: np.random.Generator, predict: str = "roughly") -> RequestWorld:
    """20 ads are live, and every other step a new one replaces the oldest. A rough prediction errs by about 12%
    for each ad. A useless one has the placement's level, and for each ad and request an error and nothing else."""
    steps, arms = RequestWorld.steps, 20 + RequestWorld.steps // 2
    qualities, age = rng.lognormal(0, 0.35, arms), np.arange(arms) - np.arange(steps)[:, None] // 2
    levels = 0.025 * rng.lognormal(0, 0.5, 8)
    world = targeted(
        np.where((age >= 0) & (age < 20), qualities, np.nan), levels, np.full((8, arms), _ELIGIBLE)
    )
    is_useless = predict == "uselessly"
    guesses = rng.lognormal(0, 0.25, arms) if is_useless else qualities * rng.lognormal(0, 0.12, arms)

    def requests(step: int, count: int, rng: np.random.Generator) -> Requests:
        made = world.requests(step, count, rng)
        noise = rng.lognormal(0, 0.25 if is_useless else 0.03, made.means.shape)
        return made._replace(predictions=np.minimum(levels[made.placement, None] * guesses * noise, 1))

    return replace(world, requests=requests)


def with_units(rng: np.random.Generator, bots: int = 0, heaviness: float = 0.0) -> RequestWorld:
    """Ten ads and 20,000 people, whose numbers of requests are lognormal with a sigma of `heaviness`. Any bots make
    5% of the requests together, and click the worst ad whenever they see it, and no other."""
    rates, people = rng.lognormal(0, 0.3, 10), 20_000
    world = targeted(rates, np.array([0.025]), np.full((1, 10), _ELIGIBLE))
    activity, eagerness = rng.lognormal(0, heaviness, people), rng.lognormal(0, 0.5, people)

    def requests(step: int, count: int, rng: np.random.Generator) -> Requests:
        made, person = (
            world.requests(step, count, rng),
            rng.choice(people, count, p=activity / activity.sum()),
        )
        is_bot = rng.random(count) < 0.05 * bool(bots)
        means = np.where(is_bot[:, None], rates == rates.min(), made.means * eagerness[person, None])
        units = np.where(is_bot, people + rng.integers(max(bots, 1), size=count), person) + 1
        return made._replace(means=means, units=units, is_bot=is_bot)

    return replace(world, requests=requests)


NETWORK_SCENARIOS: dict[str, Callable[[np.random.Generator], RequestWorld]] = {
    each.__name__: each for each in (premium, network, untargeted, bids, slates)
}
UNIT_SCENARIOS: dict[str, Callable[[np.random.Generator], RequestWorld]] = {
    "1-bot": partial(with_units, bots=1),
    "20-bots": partial(with_units, bots=20),
    "500-bots": partial(with_units, bots=500),
    "heavy-users": partial(with_units, heaviness=1.5),
}
PREDICTION_SCENARIOS: dict[str, Callable[[np.random.Generator], RequestWorld]] = {
    "predictions": launches,
    "useless-predictions": partial(launches, predict="uselessly"),
}
