"""The built-in scenarios. Each draws a fresh world for every run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.simulation.world import SEGMENT_FIELD, Audience, World
from stream_bandit.times import HOUR

Scenario = Callable[[np.random.Generator], World]

STEPS = 288
_STEPS_A_DAY = 144
_STEPS_AN_HOUR = 6


def draw_rates(rng: np.random.Generator, arms: int = 10, rate: float = 0.02, spread: float = 0.3) -> Floats:
    return rate * rng.lognormal(0, spread, arms)


def world_of(rates: Floats, steps: int = STEPS) -> World:
    """`rates` is by arm, by step and arm, or by step, audience and arm."""
    rates = rates[:, None] if rates.ndim == 2 else rates
    rates = np.broadcast_to(np.minimum(rates, 1), np.broadcast_shapes(rates.shape, (steps, 1, 1)))
    return World([f"arm-{index}" for index in range(np.size(rates, -1))], rates)


def steady(rng: np.random.Generator) -> World:
    return world_of(draw_rates(rng))


def slow(rng: np.random.Generator) -> World:
    return replace(steady(rng), median_delay=HOUR, window=6 * HOUR)


def drift(rng: np.random.Generator) -> World:
    return world_of(draw_rates(rng) * np.exp(rng.normal(0, 0.025, (STEPS, 10)).cumsum(0)))


def daily(rng: np.random.Generator) -> World:
    rates = draw_rates(rng)
    swing = 1 + 0.6 * np.sin(2 * np.pi * (np.arange(STEPS) / _STEPS_A_DAY + rng.random()))
    return world_of(swing[:, None] * rates)


def many(rng: np.random.Generator) -> World:
    return world_of(draw_rates(rng, 100))


def churn(rng: np.random.Generator) -> World:
    occupants = np.arange(STEPS)[:, None] // _STEPS_AN_HOUR + np.arange(10)
    rates = draw_rates(rng, int(occupants.max()) + 1)
    return replace(world_of(rates[occupants]), arms=world_of(rates).arms, occupants=occupants)


def targeting(rng: np.random.Generator) -> World:
    """All arms run on a good placement, and half of them also on one with a quarter of its rates."""
    rates = np.outer([1.6, 0.4], draw_rates(rng))
    rates[1, 5:] = np.nan
    audiences = Audience(0.5, placement="good"), Audience(0.5, placement="poor")
    return replace(world_of(rates[None]), audiences=audiences)


def outage(rng: np.random.Generator) -> World:
    """The clicks of six hours on the first day never arrive."""
    hours = (np.arange(STEPS) - rng.integers(_STEPS_AN_HOUR, _STEPS_A_DAY)) // _STEPS_AN_HOUR
    return replace(steady(rng), feed_down=(hours >= 0) & (hours < 6))


def swap(rng: np.random.Generator) -> World:
    """The best arm and a random other trade rates, somewhere in the middle third."""
    rates = np.tile(draw_rates(rng), (STEPS, 1))
    order, moment = rates[0].argsort(), rng.integers(STEPS // 3, 2 * STEPS // 3)
    best, other = order[-1], rng.choice(order[:-1])
    rates[moment:, [best, other]] = rates[0, [other, best]]
    return world_of(rates)


def segments(rng: np.random.Generator, affinity: float = 0.3) -> World:
    """Four segments with levels of their own, in each of which an arm's rate differs by a random factor."""
    rates = draw_rates(rng) * rng.lognormal(0, 0.3, (4, 1)) * rng.lognormal(0, affinity, (4, 10))
    shares = 0.4, 0.3, 0.2, 0.1
    audiences = tuple(Audience(share, f"{SEGMENT_FIELD}={index}") for index, share in enumerate(shares))
    return replace(world_of(rates[None]), audiences=audiences)


def irrelevant_segments(rng: np.random.Generator) -> World:
    return segments(rng, affinity=0)


def steady_with(impressions: int, rng: np.random.Generator) -> World:
    return replace(steady(rng), impressions=round(impressions / STEPS))


VOLUMES: dict[str, Scenario] = {
    f"steady-{name}": partial(steady_with, 10**power)
    for power, name in enumerate(["10k", "100k", "1m", "10m", "100m"], 4)
}
STANDARD: dict[str, Scenario] = {each.__name__: each for each in (steady, slow, drift, daily, many, churn)}
SCENARIOS: dict[str, Scenario] = STANDARD | {
    each.__name__.replace("_", "-"): each for each in (targeting, outage, swap, segments, irrelevant_segments)
}
SCENARIOS |= VOLUMES
