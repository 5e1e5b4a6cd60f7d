"""Worlds beyond the built-in scenarios: further and held-out ones, real headline tests, and a published set-up."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from stream_bandit.simulation.scenarios import Scenario, draw_rates, world_of
from stream_bandit.simulation.world import World
from stream_bandit.times import HOUR, MINUTE, SECOND

_STEPS = 96


def _world(rates, impressions, step=15 * MINUTE, **fields) -> World:
    return replace(world_of(rates, _STEPS), impressions=impressions, step=step, **fields)


def rare(rng):
    """8 arms near 0.05%."""
    return _world(draw_rates(rng, 8, 0.0005, 0.35), 20_000)


def common(rng):
    """5 arms near 50%."""
    return _world(rng.beta(30, 30, 5), 150)


def quiet(rng):
    """6 arms near 3%, and about 300 clicks in all."""
    return _world(draw_rates(rng, 6, 0.03, 0.25), 100, HOUR)


def busy(rng):
    """12 arms near 1%, and about 150,000 clicks in all."""
    return _world(draw_rates(rng, 12, 0.01, 0.2), 100_000, MINUTE)


def pair(rng):
    """2 arms near 5%."""
    return _world(draw_rates(rng, 2, 0.05, 0.15), 500)


def reshuffle(rng):
    """8 arms near 4%, whose rates are all drawn again halfway."""
    return _world(np.repeat([draw_rates(rng, 8, 0.04, 0.4) for _ in range(2)], _STEPS // 2, 0), 2000)


def comeback(rng):
    """6 arms near 2%. A third of the way in, a loser rises to 30% above the best."""
    rates = np.tile(draw_rates(rng, 6), (_STEPS, 1))
    rates[_STEPS // 3 :, rng.choice(rates[0].argsort()[:-1])] = 1.3 * rates[0].max()
    return _world(rates, 5000)


def fatigue(rng):
    """16 arms near 1.5%, launched over four days, each of which halves in one to four days."""
    ages = np.arange(_STEPS)[:, None] - np.append(np.zeros(4), rng.integers(0, _STEPS, 12))
    rates = draw_rates(rng, 16, 0.015) * np.exp2(-ages / rng.uniform(24, 96, 16))
    return _world(np.where(ages < 0, np.nan, rates), 10_000, HOUR)


def everything(rng):
    """15 arms near 1%, with drift, a daily swing and clicks that take 20 minutes."""
    swing = 1 + 0.4 * np.sin(2 * np.pi * (np.arange(_STEPS)[:, None] / 48 + rng.random()))
    rates = draw_rates(rng, 15, 0.01, 0.4) * swing * np.exp(rng.normal(0, 0.03, (_STEPS, 15)).cumsum(0))
    return _world(rates, 8000, 30 * MINUTE, median_delay=20 * MINUTE, delay_sigma=1.3, window=4 * HOUR)


def trio(rng):
    """3 arms near 8% that differ by about 8%."""
    return _world(draw_rates(rng, 3, 0.08, 0.08), 3000)


def long_tail(rng):
    """40 arms near 0.6%, a few of them several times as good as most."""
    return _world(draw_rates(rng, 40, 0.006, 0.7), 12_000)


def month(rng):
    """7 arms near 1.2% for 32 days, drifting a little, with quiet weekends."""
    weekend = np.where(np.arange(_STEPS) // 3 % 7 < 5, 1, 0.6)[:, None]
    rates = draw_rates(rng, 7, 0.012, 0.25) * np.exp(rng.normal(0, 0.015, (_STEPS, 7)).cumsum(0)) * weekend
    return _world(rates, 40_000, 8 * HOUR)


def collapse(rng):
    """9 arms near 2.5%. At a random moment the best one's link breaks, and it loses four fifths of its clicks."""
    rates = np.tile(draw_rates(rng, 9, 0.025), (_STEPS, 1))
    rates[rng.integers(20, 70) :, rates[0].argmax()] *= 0.2
    return _world(rates, 4000)


def waves(rng):
    """Three campaigns of 8 arms near 1.5%, each of which overlaps the next, with clicks that take 10 minutes."""
    ages = np.arange(_STEPS)[:, None] - np.repeat([0, 28, 56], 8)
    rates = np.where((ages >= 0) & (ages < 40), draw_rates(rng, 24, 0.015, 0.35), np.nan)
    return _world(rates, 6000, 30 * MINUTE, median_delay=10 * MINUTE, window=2 * HOUR)


def flood(rng):
    """20 arms near 0.3%, and 48 million impressions in four days."""
    return _world(draw_rates(rng, 20, 0.003, 0.2), 500_000, HOUR)


_FURTHER = (
    rare,
    common,
    quiet,
    busy,
    pair,
    reshuffle,
    comeback,
    fatigue,
    everything,
    trio,
    long_tail,
    month,
    collapse,
    waves,
    flood,
)
FURTHER: dict[str, Scenario] = {each.__name__: each for each in _FURTHER}


# The worlds below were first run after the defaults had been fixed. Tune on others, or they stop being evidence.


def near_tie(rng):
    """12 arms near 3%, whose best two differ by 2%."""
    rates = np.sort(draw_rates(rng, 12, 0.03, 0.2))
    rates[-2] = 0.98 * rates[-1]
    return _world(rng.permutation(rates), 6000)


def catalogue(rng):
    """60 arms near 2%."""
    return _world(draw_rates(rng, 60, 0.02, 0.4), 8000, 30 * MINUTE)


def sale(rng):
    """6 arms near 1.5%. For a day, a sale nearly doubles all their rates."""
    hours = np.arange(_STEPS)[:, None] - rng.integers(10, 60)
    return _world(draw_rates(rng, 6, 0.015) * np.where((hours >= 0) & (hours < 24), 1.8, 1), 8000, HOUR)


def crossing(rng):
    """5 arms near 2%, each of which rises or falls steadily by about a third."""
    trends = np.exp(np.linspace(0, 1, _STEPS)[:, None] * rng.normal(0, 0.35, 5))
    return _world(draw_rates(rng, 5, 0.02, 0.2) * trends, 10_000, HOUR)


def latecomers(rng):
    """4 arms near 1%, joined halfway by 4 more, with clicks that take half an hour."""
    rates = np.tile(draw_rates(rng, 8, 0.01), (_STEPS, 1))
    rates[: _STEPS // 2, 4:] = np.nan
    return _world(rates, 7000, median_delay=30 * MINUTE, window=4 * HOUR)


def torrent(rng):
    """8 arms near 0.8% that drift a little, with a daily swing and 29 million impressions in two days."""
    swing = 1 + 0.3 * np.sin(2 * np.pi * (np.arange(_STEPS)[:, None] / 48 + rng.random()))
    rates = draw_rates(rng, 8, 0.008, 0.2) * swing * np.exp(rng.normal(0, 0.01, (_STEPS, 8)).cumsum(0))
    return _world(rates, 300_000, 30 * MINUTE)


HELD_OUT: dict[str, Scenario] = {
    each.__name__: each for each in (near_tie, catalogue, sale, crossing, latecomers, torrent)
}


def upworthy(path: Path) -> Scenario:
    """A random test in each run: its observed rates as the truth, and its own impressions in 30 steps."""
    tests = pl.read_csv(path).partition_by("test", maintain_order=True)
    return partial(_headline_test, [test["impressions", "clicks"].to_numpy().T for test in tests])


def _headline_test(tests, rng):
    impressions, clicks = tests[rng.integers(len(tests))]
    return replace(world_of(clicks / impressions, 30), impressions=int(impressions.sum()) // 30)


def chapelle_li(delay: int, rng) -> World:
    """Ten Beta(4, 4) arms, one replaced with chance 0.001 an impression; feedback every `delay` impressions.

    A replacement takes effect when a batch starts, so a new arm waits the whole delay for its first feedback."""
    steps = 1_000_000 // delay
    changes = (rng.random(steps * delay) < 0.001).nonzero()[0] // delay
    occupants = np.tile(np.arange(10), (steps, 1))
    np.maximum.at(occupants, (changes, rng.integers(10, size=len(changes))), 10 + np.arange(len(changes)))
    occupants = np.maximum.accumulate(occupants)
    rates = rng.beta(4, 4, 10 + len(changes))
    arms = [str(arm) for arm in range(len(rates))]
    return World(arms, rates[occupants][:, None], delay, 2 * SECOND, 0, window=SECOND, occupants=occupants)
