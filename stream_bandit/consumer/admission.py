"""Which of the names that producers make up are counted apart. Each consumer decides alone, with no clock."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from stream_bandit import limits
from stream_bandit.arrays import Bools, Ints
from stream_bandit.store.crowding import Quota
from stream_bandit.times import MINUTE

# The number of no name, and of any that needs no place.
EXEMPT = 0
# A name must be this much busier than another to take its place, so that equals do not keep swapping.
_LOG_MARGIN = np.log2(1.5)
_MOST_WAITING = 20_000

# `busyness` is the log2 of the sum of 2^(time / ACTIVE) over a name's impressions. Old impressions fade beside new
# ones, yet nothing has to be updated as time passes. `unweighed` impressions are not in it yet.
_STATE = {"busyness": -np.inf, "unweighed": 0, "latest": 0, "quota": 0, "has_place": False}


class Overflow(NamedTuple):
    """Since it was last asked for: how many impressions found no place, and when each quota last turned one away."""

    impressions: int
    latest: dict[Quota, int]


class Admission:
    """A name takes a free place, or that of a name which is idle or much less busy.

    Times are those of the impressions. So a log that is replayed in a minute finds room as it did over its year,
    and a backfill displaces nothing that is live."""

    def __init__(self) -> None:
        self._overflow = Overflow(0, {})
        self._weighed_at = 0
        self._clear()

    def _clear(self) -> None:
        self._quotas: list[Quota] = []
        self._quota_indexes: dict[Quota, int] = {}
        # By quota, the numbers of the names that have its places.
        self._holders: list[Ints] = []
        self._places_taken = 0
        self._numbers: dict[tuple[int, str | int], int] = {}
        self._state: dict[str, np.ndarray] = {field: np.full(1, value) for field, value in _STATE.items()}
        self._state["has_place"][EXEMPT] = True

    @property
    def is_cluttered(self) -> bool:
        """It is time for `keep_active`."""
        return len(self._numbers) - self._places_taken > _MOST_WAITING

    def number(self, quota: Quota, name: str | int) -> int:
        """Valid until `keep_active`."""
        if (index := self._quota_indexes.get(quota)) is None:
            index = self._quota_indexes[quota] = len(self._quotas)
            self._quotas.append(quota)
            self._holders.append(np.empty(0, np.int64))
        if (number := self._numbers.get((index, name))) is None:
            number = self._numbers[index, name] = len(self._numbers) + 1
            if number == len(self._state["quota"]):
                self._state = {
                    field: np.append(values, np.full(number, _STATE[field]))
                    for field, values in self._state.items()
                }
            self._state["quota"][number] = index
        return number

    def admit(self, numbers: Ints, times: Ints) -> Bools:
        """Which of these impressions' names have a place. All are counted first, so a burst gets in whole."""
        state = self._state
        np.add.at(state["unweighed"], numbers, 1)
        np.maximum.at(state["latest"], numbers, times)
        admitted: Bools = state["has_place"][numbers]
        if admitted.all():
            if abs(int(times[-1]) - self._weighed_at) > MINUTE:
                self._weigh(int(times[-1]))
            return admitted
        self._weigh(int(times[-1]))
        waiting = np.unique(numbers[~admitted])
        for index in np.unique(state["quota"][waiting]).tolist():
            self._contest(index, waiting[state["quota"][waiting] == index])
        admitted |= state["has_place"][numbers]
        self._note_overflow(state["quota"][numbers[~admitted]], times[~admitted])
        return admitted

    def take_overflow(self) -> Overflow:
        overflow, self._overflow = self._overflow, Overflow(0, {})
        return overflow

    def keep_active(self, generations: Collection[str]) -> None:
        """Forgets idle names, all but the busiest of those that wait, and other generations' quotas."""
        self._weigh(self._weighed_at)
        names, quotas = list(self._numbers), self._quotas
        state = {field: values[1 : len(names) + 1] for field, values in self._state.items()}
        newest = np.zeros(len(quotas), np.int64)
        np.maximum.at(newest, state["quota"], state["latest"])
        newest = newest[state["quota"]]
        is_current = np.array([quota.generation in generations for quota in quotas], np.bool_)
        active = is_current[state["quota"]] & (state["latest"] >= newest - limits.ACTIVE)
        waiting = (active & ~state["has_place"]).nonzero()[0]
        weakness = (newest / limits.ACTIVE - state["busyness"])[waiting]
        active[waiting[weakness.argsort()[_MOST_WAITING // 4 :]]] = False

        self._clear()
        for index, name in map(names.__getitem__, active.nonzero()[0].tolist()):
            self.number(quotas[index], name)
        for field in _STATE.keys() - {"quota"}:
            self._state[field][1 : len(self._numbers) + 1] = state[field][active]
        holders = self._state["has_place"].nonzero()[0][1:]
        holders = holders[self._state["quota"][holders].argsort()]
        cuts = self._state["quota"][holders].searchsorted(np.arange(1, len(self._quotas) + 1))
        self._holders, self._places_taken = np.split(holders, cuts)[:-1], len(holders)

    def _weigh(self, now: int) -> None:
        state, self._weighed_at = self._state, now
        seen = state["unweighed"].nonzero()[0]
        added = state["latest"][seen] / limits.ACTIVE + np.log2(state["unweighed"][seen])
        state["busyness"][seen], state["unweighed"][seen] = np.logaddexp2(state["busyness"][seen], added), 0

    def _contest(self, index: int, waiting: Ints) -> None:
        """The busiest of `waiting` take the free places, and then each meets the weakest holder that is left."""
        busyness, latest, has_place = (self._state[field] for field in ("busyness", "latest", "has_place"))
        holders = self._holders[index]
        waiting = waiting[(-busyness[waiting]).argsort(kind="stable")]
        entering, waiting = np.split(waiting, [self._quotas[index].limit - len(holders)])
        if len(waiting):
            is_idle = latest[holders] < latest[waiting].max() - limits.ACTIVE
            needed = busyness[holders] + _LOG_MARGIN
            weak = (is_idle | (needed < busyness[waiting[0]])).nonzero()[0]
            weak = weak[np.lexsort((needed[weak], ~is_idle[weak]))][: len(waiting)]
            waiting = waiting[: len(weak)]
            wins = is_idle[weak] | (needed[weak] < busyness[waiting])
            has_place[holders[weak[wins]]], has_place[waiting[wins]] = False, True
            holders[weak[wins]] = waiting[wins]
        has_place[entering] = True
        self._holders[index] = np.append(holders, entering)
        self._places_taken += len(entering)

    def _note_overflow(self, quotas: Ints, times: Ints) -> None:
        count, latest = self._overflow
        for index in np.unique(quotas).tolist():
            quota = self._quotas[index]
            latest[quota] = max(latest.get(quota, 0), int(times[quotas == index].max()))
        self._overflow = Overflow(count + len(times), latest)
