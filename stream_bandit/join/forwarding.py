"""Clicked impressions on their way from the partitions of their ids to those of their units."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_bandit.join.batch import NO_ROLES, Batch, Header
from stream_bandit.join.contexts import NO_CONTEXTS, Contexts, HeldContexts
from stream_bandit.join.labels import Labels
from stream_bandit.join.rows import Keys, Rows, concatenate


class Forwarded(NamedTuple):
    """A context's `place` is its row's index."""

    rows: Rows
    contexts: Contexts

    @classmethod
    def of(cls, rows: Rows, held: HeldContexts, labels: Labels) -> Self:
        places = labels.is_contextual[rows.label].nonzero()[0]
        return cls(rows, Contexts(places, held.find(rows.serial[places])) if len(places) else NO_CONTEXTS)


def spread_of(units: Keys) -> NDArray[np.uint32]:
    """What chooses a unit's shuffle partition."""
    return (units >> 16).astype(np.uint32)


def forwarded_batch(
    installation: str, partitions: int, parts: Sequence[Forwarded], until: dict[int, int], labels: Labels
) -> Batch:
    """It needs no guard: the join by unit knows a row that comes twice as a copy."""
    rows = concatenate([part.rows for part in parts])
    firsts = np.cumsum([0, *(part.rows.size for part in parts)])
    contexts = Contexts.merged(
        [
            part.contexts._replace(place=part.contexts.place + first)
            for part, first in zip(parts, firsts, strict=False)
        ]
    )
    header = Header(installation, partitions, {}, 0, 0, [], forwarded=until)
    rows = rows._replace(serial=np.arange(rows.size))
    return Batch(header, labels.encoded, rows, np.zeros(rows.size, np.uint16), NO_ROLES, contexts)
