"""Counts of a contextual experiment, made by the join from plain lists."""

import numpy as np

from stream_bandit.counts.table import Counts
from stream_bandit.counts.terms import category_code
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.fitting import fit
from tests.support.memory_join import MemoryJoin

T = 1_800_000_000_000


def events_of(experiment, arms, contexts, rewards, times=None, delays=None):
    """An impression for each arm and context, and a click for each reward above 0."""
    features, events = Features(experiment.features), []

    def number(name, value):
        is_numeric = experiment.features[name] == "numeric"
        return np.nan if value is None else float(value if is_numeric else category_code(value))

    for index, (arm, context, reward) in enumerate(zip(arms, contexts, rewards, strict=True)):
        time = T if times is None else int(times[index])
        values = [number(name, context.get(name)) for name in features.names]
        shown = {"experiment": experiment.name, "arm": str(arm), "values": values}
        events.append({"impression_id": index, "timestamp": time, "arrival": time, **shown})
        if reward > 0:
            time += 0 if delays is None else int(delays[index])
            outcomes = {worth: name for name, worth in experiment.outcomes.items()}
            size = {"outcome": outcomes[reward]} if outcomes else {"value": float(reward)}
            events.append({"impression_id": index, "timestamp": time, "arrival": time, **size})
    return events


def join_for(experiment):
    label = {
        "window": experiment.window,
        "reward": experiment.reward,
        "outcomes": dict(experiment.outcomes),
        "is_sampled": experiment.model == "mixture",
        "conversion_window": experiment.conversion_window,
    }
    shape = Features(experiment.features).shape if experiment.is_contextual else None
    return MemoryJoin({experiment.name: label | {"features": shape}}, experiment.window)


def counts_of(experiment, events):
    join = join_for(experiment)
    join.route(events)
    join.drain()
    return join.counts[experiment.name]


def fitted(experiment, parts, now):
    """As a consumer would, from counts that have been stored."""
    counts = Counts()
    counts.add(*parts)
    counts.fold(now, experiment.exclusion_edges)
    return fit(experiment, Counts.decode(counts.encode()), now)


def share_of(arm, experiment, posterior, context, arms=None):
    """Of the decisions for one context."""
    stored = StoredExperiment(definition=experiment, generation="", version="")
    chooser = Chooser(stored, posterior, DrawBudget(), np.random.default_rng(0))
    return np.mean([one.arm == arm for one in chooser.decide(T, arms, context, count=400)])
