"""Turns draws from a table into one experiment's decisions."""

from random import Random

import numpy as np

from stream_bandit.decisions.identity import new_id
from stream_bandit.decisions.lineup import Eligible
from stream_bandit.decisions.lottery import Lottery
from stream_bandit.decisions.shapes import Decision
from stream_bandit.decisions.single import draw_slate, draw_top
from stream_bandit.decisions.stock import Stock
from stream_bandit.decisions.table import Contest, Table
from stream_bandit.experiments.definition import Experiment

# What a stock costs, in single draws for the top slot. A slate costs about the square of its slots.
_STOCK_COST = 32


def is_worth_a_stock(requests: int, slots: int, count: int) -> bool:
    return count > 1 or requests * slots * slots >= _STOCK_COST


class Dealer:
    """In each method, `in_holdout` None leaves the holdout to chance."""

    def __init__(self, experiment: Experiment, rng: np.random.Generator) -> None:
        self.experiment = experiment
        self.rng = rng
        self._name = experiment.name
        self._payloads = {arm.name: arm.payload for arm in experiment.arms}
        # Several times quicker than NumPy's for one number.
        self._random = Random(rng.bytes(16))

    def top(self, contest: Contest, eligible: Eligible, in_holdout: bool | None) -> Decision:
        arm, chance, is_held = draw_top(contest, eligible.arms, eligible.mixture, in_holdout, self._random)
        payload = self._payloads.get(arm)
        return Decision(new_id(), self._name, arm, chance, 0, payload, is_held, eligible.digest)

    def slate(self, table: Table, eligible: Eligible, slots: int, in_holdout: bool | None) -> list[Decision]:
        scores = table.scores_of(eligible.arms)
        slate, chances, is_held = draw_slate(scores, eligible.mixture, slots, in_holdout, self._random)
        decisions = []
        for position, index in enumerate(slate):
            arm = eligible.arms[index]
            fields = arm, chances[position], position, self._payloads.get(arm), is_held and position == 0
            decisions.append(Decision(new_id(), self._name, *fields, eligible.digest))
        return decisions

    def stock(self, table: Table, eligible: Eligible, slots: int, in_holdout: bool | None) -> Stock:
        lottery = Lottery(table, eligible.arms, eligible.mixture, slots)
        return Stock(self._name, lottery, self._payloads, eligible.digest, in_holdout, self.rng)
