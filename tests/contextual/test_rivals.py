"""Hidden placements, where each request has a list of its own. Decisions go through the kernel and the join."""

from dataclasses import replace

import numpy as np
import pytest

from stream_bandit.counts.pairs import EVENTS, EVENTS_SQUARED, WORTH, WORTH_SQUARED
from stream_bandit.models.fitting import fit
from stream_bandit.simulation.context_worlds import premium_visitors
from stream_bandit.simulation.request_runs import RequestLearner, play_requests


def played(policy, **fields):
    world = replace(premium_visitors(np.random.default_rng(5)), steps=24)
    learner = RequestLearner(world, policy, np.random.default_rng(6), **fields)
    lost, possible = play_requests(world, learner, np.random.default_rng(7))
    return learner, lost[12:].sum() / possible[12:].sum()


def test_rivals_nearly_make_up_for_a_placement_that_is_not_named():
    named, unnamed, uncorrected = (played(policy)[1] for policy in ("placement", "default", "no-digest"))
    assert unnamed < 2.2 * named < uncorrected


@pytest.mark.parametrize("values", [False, True])
def test_one_outsized_count_does_not_sway_the_contests(values):
    arms = [{"name": f"arm-{index}", **({"value": 2} if values else {})} for index in range(12)]
    learner = played("default", reward="count", arms=arms)[0]
    experiment, counts = learner.experiment, learner.counts
    before = fit(experiment, counts, learner.now).weights.corrections[:-1]
    assert before.max() > 1.5 * before.min()
    sums = counts.pairs.sums.copy()
    sums[-1, [EVENTS, WORTH]] += 5e3
    sums[-1, [EVENTS_SQUARED, WORTH_SQUARED]] += 5e3**2
    counts.pairs = counts.pairs._replace(sums=sums)
    assert fit(experiment, counts, learner.now).weights.corrections[:-1] == pytest.approx(before, rel=0.05)
