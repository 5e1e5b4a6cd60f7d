"""The part of a posterior that adjusts the arms' rates to a request: placements, positions and predictions."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.experiments.fields import FIRST_FLOOR


class Factors(msgspec.Struct, omit_defaults=True):
    """An arm's rate in a request is its own, times its placement's level and its position's, times

        typical prediction / standard_prediction x exp(trust x edge)

    where its edge is the log of its prediction over the request's typical one."""

    placements: dict[str, float] = {}
    # From the top. The last stands for all below it too.
    positions: tuple[float, ...] = (1.0,)
    trust: float = 1.0
    # 0 if no impression has had a prediction.
    standard_prediction: float = 0.0
    # Each arm's usual edge, for requests that give no predictions.
    edges: dict[str, float] = {}
    # Each arm's mean value in its latest impressions. Reports use it; a decision never does.
    bids: dict[str, float] = {}
    # For each row of the posterior, in single precision: the exposure that an even split would have given the arm
    # since it began, over what it has had.
    trailing: bytes = b""
    # For an experiment that sets no `floor`.
    floor: float = FIRST_FLOOR

    def trailing_of(self, rows: Sequence[int]) -> Floats:
        """`trailing` for these rows. It is 1 for row -1, and for rows that were added since the last fit."""
        known = np.append(np.frombuffer(self.trailing, "<f4"), 1.0)
        return known[np.minimum(rows, len(known) - 1).astype(np.int64)]

    def edges_of(self, arms: Sequence[str]) -> Floats:
        return np.array([self.edges.get(arm, 0.0) for arm in arms]) if self.edges else np.zeros(len(arms))


def arm_values(values: Mapping[str, float], arms: Sequence[str]) -> Floats:
    """Each arm's value. An arm without one gets 0, unless no arm has any: then all get 1."""
    return np.array([values.get(arm, 0.0) for arm in arms]) if values else np.ones(len(arms))
