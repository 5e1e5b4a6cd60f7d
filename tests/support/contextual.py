"""Counts of a contextual experiment, made by the join from plain lists."""

import numpy as np

from stream_bandit.counts.terms import category_code
from stream_bandit.events.features import Features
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
            events.append(
                {"impression_id": index, "timestamp": time, "arrival": time, "value": float(reward)}
            )
    return events


def join_for(experiment):
    label = {
        "window": experiment.window,
        "reward": experiment.reward,
        "is_sampled": experiment.model == "mixture",
    }
    return MemoryJoin(
        {experiment.name: label | {"features": Features(experiment.features).shape}}, experiment.window
    )


def counts_of(experiment, events):
    join = join_for(experiment)
    join.route(events)
    join.drain()
    return join.counts[experiment.name]
