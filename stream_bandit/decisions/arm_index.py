"""Numbers the arms that an experiment can serve now, and packs a request's names as the kernel's ids."""

from collections.abc import Iterable, Mapping
from functools import cache
from operator import itemgetter
from struct import Struct
from typing import Any

from stream_bandit import limits
from stream_bandit.counts.details import arm_key
from stream_bandit.decisions import kernel
from stream_bandit.decisions.requests import check_fields, plain_value
from stream_bandit.experiments.definition import Experiment
from stream_bandit.times import MINUTE

# So that with `arms: auto`, those that the posterior no longer has leave the tables.
_LONGEST = 5 * MINUTE
_BLANK = object()


class ArmIndex(dict[Any, bytes]):
    """Each arm's id, by how requests spell its name: 7 is "7". It holds from `since` to `until`, between which no
    arm starts or ends. Looking up something that is no name raises InvalidInput."""

    def __init__(self, experiment: Experiment, now: int, arms: Iterable[str] | None = None) -> None:
        """It begins with the usable ones of `arms`, by default those that are listed."""
        self.experiment = experiment
        self.since = now
        self.until = min(experiment.next_scheduled_change(now), now + _LONGEST)
        # By column. The list only grows, so a table that was drawn earlier stays right for those that it has.
        self.arms: list[str] = []
        self._columns: dict[str, int] = {}
        self.include(experiment.arms_by_name if arms is None else arms)
        self.live = self.arms.copy()
        self.live_ids = self.pack(self.live)

    def include(self, arms: Iterable[str]) -> None:
        """Gives a column to each usable arm that has none."""
        if new := self.experiment.usable_arms([arm for arm in arms if arm not in self._columns], self.since):
            self._columns |= {arm: column for column, arm in enumerate(new, len(self.arms))}
            self.arms += new
            self.clear()

    def pack(self, names: Iterable[Any]) -> bytes:
        # Twice as quick as looking each one up. With the blank there is a tuple to join, even for one name.
        return b"".join(itemgetter(_BLANK, *names)(self))

    def pack_numbers(self, numbers: Mapping[Any, float]) -> bytes:
        """Some arms' ids, and then their numbers."""
        return self.pack(numbers) + doubles(len(numbers)).pack(*numbers.values())

    def __missing__(self, spelling: object) -> bytes:
        if spelling is _BLANK:
            return self.setdefault(spelling, b"")
        if spelling not in self._columns:
            check_fields(arms=[plain_value(spelling)])
        arm = str(spelling)
        if (column := self._columns.get(arm)) is None:
            column = kernel.UNSEEN if self.experiment.usable_arms([arm], self.since) else kernel.UNUSABLE
        if len(self) > 2 * (len(self.arms) + limits.ARMS):
            self.clear()
        packed = self[spelling] = kernel.ID.pack(column, arm_key(arm))
        return packed


@cache
def doubles(count: int) -> Struct:
    return Struct(f"{count}d")
