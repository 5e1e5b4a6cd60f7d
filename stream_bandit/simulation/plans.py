"""What `simulate` runs for each name or file that it is given."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_bandit.errors import InvalidInput
from stream_bandit.simulation.context_worlds import CONTEXT_NETWORK_SCENARIOS, CONTEXT_SCENARIOS, two_modes
from stream_bandit.simulation.files import read_world
from stream_bandit.simulation.learners import POLICIES
from stream_bandit.simulation.network_worlds import NETWORK_SCENARIOS, PREDICTION_SCENARIOS, UNIT_SCENARIOS
from stream_bandit.simulation.request_runs import REQUEST_POLICIES
from stream_bandit.simulation.runs import AnyScenario
from stream_bandit.simulation.scenarios import SCENARIOS
from stream_bandit.simulation.world import World


class Plan(NamedTuple):
    """`policies` and `runs` are the defaults, and `allowed` has every policy that can play the scenario."""

    scenario: AnyScenario
    allowed: tuple[str, ...] = POLICIES
    policies: tuple[str, ...] = POLICIES
    runs: int = 40


def plan_for(name: str) -> Plan:
    """A built-in scenario, or else the file at that path. Raises InvalidInput."""
    if name in SCENARIOS:
        return Plan(SCENARIOS[name])
    if scenario := CONTEXT_SCENARIOS.get(name):
        mixture = ("mixture",) if scenario is two_modes else ()
        return Plan(scenario, REQUEST_POLICIES, ("default", *mixture, "no-context", "textbook", "uniform"), 5)
    if network := (NETWORK_SCENARIOS | CONTEXT_NETWORK_SCENARIOS).get(name):
        return Plan(network, REQUEST_POLICIES, ("default", "placement", "textbook", "uniform"), 5)
    if name in PREDICTION_SCENARIOS:
        return Plan(PREDICTION_SCENARIOS[name], REQUEST_POLICIES, ("default", "no-predictions", "uniform"), 5)
    if name in UNIT_SCENARIOS:
        return Plan(UNIT_SCENARIOS[name], REQUEST_POLICIES, ("default", "no-units", "uniform"), 5)
    if not Path(name).exists():
        known = ", ".join(
            [
                *SCENARIOS,
                *NETWORK_SCENARIOS,
                *PREDICTION_SCENARIOS,
                *UNIT_SCENARIOS,
                *CONTEXT_SCENARIOS,
                *CONTEXT_NETWORK_SCENARIOS,
            ]
        )
        raise InvalidInput(f"SCENARIO: {name!r} is neither a file nor one of {known}")
    # Not a closure, since it is sent to other processes.
    return Plan(partial(_same_world, read_world(Path(name))))


def _same_world(world: World, rng: np.random.Generator) -> World:
    return world
