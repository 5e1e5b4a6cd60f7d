"""Decisions for one kind of request, drawn ahead in blocks so that handing one out costs almost nothing."""

from collections.abc import Iterator, Mapping
from itertools import cycle, islice, repeat
from typing import Any

import numpy as np

from stream_bandit.decisions.identity import new_ids
from stream_bandit.decisions.lottery import Lottery
from stream_bandit.decisions.shapes import Decision

_GROWTH = 64
_LARGEST_BLOCK = 512


class Stock:
    """Safe with threads: taking from `ready` runs no Python code, and so is one step of the interpreter."""

    def __init__(
        self,
        experiment: str,
        lottery: Lottery,
        payloads: Mapping[str, Any],
        digest: str | None,
        in_holdout: bool | None,
        rng: np.random.Generator,
    ) -> None:
        self.drawn = 0
        self.ready: Iterator[Decision] = iter(())
        self._experiment = experiment
        self._lottery = lottery
        self._arms = np.array(lottery.arms, object)
        self._payloads = np.fromiter(map(payloads.get, lottery.arms), object)
        self._digest = digest
        self._in_holdout = in_holdout
        self._rng = rng

    def take(self, count: int) -> list[Decision]:
        """`count` slates, one after another."""
        slots = self._lottery.slots
        taken = list(islice(self.ready, count * slots))
        if missing := count - len(taken) // slots:
            # Blocks grow with use, since spares are lost when the table is redrawn.
            block = self._draw(missing + min(_GROWTH * self.drawn, _LARGEST_BLOCK // slots))
            taken += islice(block, missing * slots)
            self.ready = block
        return taken

    def _draw(self, count: int) -> Iterator[Decision]:
        self.drawn += count
        picks, propensities, holdouts = self._lottery.draw(count, self._in_holdout, self._rng)
        return map(
            Decision,
            new_ids(len(picks)),
            repeat(self._experiment),
            self._arms.take(picks).tolist(),
            propensities,
            cycle(range(self._lottery.slots)),
            self._payloads.take(picks).tolist(),
            holdouts,
            repeat(self._digest),
        )
