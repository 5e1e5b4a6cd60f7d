"""Experiments, posteriors and choosers for tests and benchmarks."""

import math
import zlib
from collections import Counter

import numpy as np
from scipy import stats

from stream_bandit.counts.columns import CLICKS, IMPRESSIONS, REWARD
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import DAY
from tests.support import contextual

NOW = 20_000 * DAY
FEATURES = {"age": "numeric", "device": "categorical"}


def stored_experiment(**fields):
    definition = parse_experiment({"name": "ads", "arms": list("abcd")} | fields)
    return StoredExperiment(definition=definition, generation="g", version="v")


def posterior_after(experiment, clicks, impressions=1000):
    """`clicks` is by arm, or by arm and segment; every window has closed."""
    cells = [Cell(*key) if isinstance(key, tuple) else Cell(key) for key in clicks]
    clicked = np.array(list(clicks.values()), float)
    columns = {IMPRESSIONS: np.full(len(cells), float(impressions)), CLICKS: clicked, REWARD: clicked}
    counts = Counts.of(cells, np.arange(len(cells)), np.full(len(cells), NOW - DAY), columns)
    return fit(experiment, counts, NOW)


def chooser_for(clicks=None, seed=0, **fields):
    stored = stored_experiment(**fields)
    posterior = posterior_after(stored.definition, clicks) if clicks else Posterior.empty()
    return Chooser(stored, posterior, DrawBudget(), np.random.default_rng(seed))


def contextual_posterior(experiment, impressions=4000, arms_shown=4):
    """The first arm suits a low `age` and the second a high one. No other feature matters."""
    rng = np.random.default_rng(0)
    shown, ages = rng.integers(arms_shown, size=impressions), rng.uniform(20, 60, impressions)
    rates = 0.2 + 0.009 * (ages - 40) * (1.0 * (shown == 1) - (shown == 0))
    contexts = [random_context(experiment.features, rng) | {"age": age} for age in ages.tolist()]
    arms = [experiment.arms[index].name for index in shown]
    events = contextual.events_of(experiment, arms, contexts, rng.random(impressions) < rates)
    return fit(experiment, contextual.counts_of(experiment, events), contextual.T + DAY)


def random_context(features, rng):
    return {
        name: rng.normal() if kind == "numeric" else ("phone", "tablet", "tv")[rng.integers(3)]
        for name, kind in features.items()
    }


def digest_of(arm, rival, propensities, flags=0):
    """As docs/allocations.md specifies it."""
    odds = round(1024 * math.log((1 - propensities[arm]) / (1 - propensities[rival]))) if rival else 0
    key = zlib.crc32(rival.encode()) if rival else 0
    return f"r{key:08x}{odds & 0xFFFF:04x}{len(propensities):04x}{flags:02x}00000000"


def assert_follow_their_propensities(decisions, arms):
    """All must come from one table. An arm that was never drawn leaves its chance out of the sum."""
    for position in {one.position for one in decisions}:
        here = [one for one in decisions if one.position == position]
        counts, logged = Counter(one.arm for one in here), {one.arm: one.propensity for one in here}
        assert set(counts) <= set(arms)
        assert max(abs(one.propensity - logged[one.arm]) for one in here) < 1e-12
        assert 1 - 12 / len(here) < sum(logged.values()) < 1 + 1e-9
        for arm, count in counts.items():
            assert stats.binomtest(count, len(here), logged[arm]).pvalue > 1e-5, (position, arm)
