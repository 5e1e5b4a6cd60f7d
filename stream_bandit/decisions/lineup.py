"""Which arms can be served now, and what a request's list of them comes to."""

from collections.abc import Sequence

import msgspec

from stream_bandit import limits
from stream_bandit.decisions.identity import eligible_digest
from stream_bandit.decisions.mixture import Mixture, mixture_of
from stream_bandit.decisions.requests import NoUsableArm, Requested, check_fields
from stream_bandit.experiments.definition import Experiment
from stream_bandit.times import MINUTE

_ARMS_REMEMBERED = 20_000
# So that with `arms: auto`, those that are no longer named leave the tables.
_LONGEST = 5 * MINUTE

# Distinct and sorted, so that the same arms in another order come to the same.
_Names = tuple[str, ...]


class Eligible(msgspec.Struct, gc=False):
    """The arms that a request can be given, how traffic is split among them, and the request's digest."""

    arms: tuple[str, ...]
    mixture: Mixture
    digest: str | None


class Lineup:
    """An experiment's usable `arms` from `since` to `until`, between which none starts or ends.

    With `arms: auto`, they grow to include those that requests name."""

    def __init__(self, experiment: Experiment, now: int) -> None:
        self.since = now
        self.until = min(experiment.next_scheduled_change(now), now + _LONGEST)
        self._experiment = experiment
        self._live = tuple(experiment.live_arms(now))
        self.arms = set(self._live)
        # Each name that has passed the checks, by how requests spell it: 7 is "7".
        self._names: dict[object, str] = {name: name for name in experiment.arms_by_name}
        self._most_names = 2 * len(self._names) + limits.UNLISTED_ARMS
        self._pinned = {*experiment.min_shares, *([experiment.holdout.arm] if experiment.holdout else [])}
        self._unpinned_mixture = mixture_of(experiment, ())
        self._last: tuple[Requested, Eligible] | None = None
        self.forget_lists()

    def eligible(self, requested: Requested) -> Eligible:
        """Raises InvalidInput if the list is malformed or none of it can be served."""
        if (last := self._last) is not None and last[0] == requested:
            return last[1]
        names = None if requested is None else self._names_in(requested)
        if (eligible := self._lists.get(names)) is None:
            if self._remembered > _ARMS_REMEMBERED:
                self.forget_lists()
            eligible = self._lists[names] = self._work_out(names)
            self._remembered += len(names or ())
        self._last = requested, eligible
        return eligible

    def forget_lists(self) -> None:
        self._lists: dict[_Names | None, Eligible] = {}
        self._remembered = 0

    def _names_in(self, requested: Sequence[object]) -> _Names:
        known = self._names
        try:
            if requested:
                return tuple(sorted({known[arm] for arm in requested}))
        except (KeyError, TypeError):
            pass
        check_fields(arms=requested)
        names = list(map(str, requested))
        if len(self._names) < self._most_names:
            self._names.update(zip(requested, names, strict=True))
            self.arms.update(self._experiment.usable_arms(names, self.since))
        return tuple(sorted(set(names)))

    def _work_out(self, names: _Names | None) -> Eligible:
        experiment, arms = self._experiment, self._live if names is None else names
        if not self.arms.issuperset(arms):
            arms = tuple(experiment.usable_arms(arms, self.since))
        if not arms:
            raise NoUsableArm(experiment, names)
        is_pinned = self._pinned and not self._pinned.isdisjoint(arms)
        mixture = mixture_of(experiment, arms) if is_pinned else self._unpinned_mixture
        return Eligible(arms, mixture, None if names is None else eligible_digest(names))
