"""Decisions for one kind of request, drawn ahead in blocks so that handing one out costs almost nothing."""

from collections.abc import Iterator, Mapping
from itertools import cycle, islice, repeat
from typing import Any

import numpy as np

from stream_bandit.decisions.identity import new_ids
from stream_bandit.decisions.lottery import Lottery
from stream_bandit.decisions.shapes import Decision

_SMALLEST_BLOCK = 16
_LARGEST_BLOCK = 512


class Stock:
    """Safe with threads: taking from a list's iterator is one step of the interpreter."""

    __slots__ = ("_digest", "_experiment", "_in_holdout", "_payloads", "_rng", "drawn", "lottery", "ready")

    def __init__(
        self,
        experiment: str,
        lottery: Lottery,
        payloads: Mapping[str, Any],
        digest: str | None,
        in_holdout: bool | None,
        rng: np.random.Generator,
    ) -> None:
        self.lottery = lottery
        self.drawn = 0
        self.ready: Iterator[Decision] = iter(())
        self._experiment = experiment
        self._payloads = payloads
        self._digest = digest
        self._in_holdout = in_holdout
        self._rng = rng

    def take(self, count: int) -> list[Decision]:
        """`count` slates, one after another."""
        slots = self.lottery.slots
        taken = list(islice(self.ready, count * slots))
        if missing := count - len(taken) // slots:
            # Blocks grow with use, since spares are lost when the table is redrawn.
            spares = min(_SMALLEST_BLOCK + 4 * self.drawn, _LARGEST_BLOCK // slots)
            block = iter(self._draw(missing + spares))
            taken += islice(block, missing * slots)
            self.ready = block
        return taken

    def _draw(self, count: int) -> list[Decision]:
        self.drawn += count
        lottery = self.lottery
        picks, propensities, holdouts = lottery.draw(count, self._in_holdout, self._rng)
        arms = list(map(lottery.arms.__getitem__, picks))
        return list(
            map(
                Decision,
                new_ids(len(arms)),
                repeat(self._experiment),
                arms,
                propensities,
                cycle(range(lottery.slots)),
                map(self._payloads.get, arms),
                holdouts,
                repeat(self._digest),
            )
        )
