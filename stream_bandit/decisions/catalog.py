"""A chooser for each experiment that is being served."""

from collections.abc import Mapping

import numpy as np

from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.posterior import Posterior


class Catalog:
    """One thread updates it. `choosers` is replaced whole, so any thread may read it."""

    def __init__(self) -> None:
        self.choosers: dict[str, Chooser] = {}
        # Archived ones too, since their ads may still be on a page.
        self.experiments: Mapping[str, StoredExperiment] = {}
        # The experiments that have no chooser, since making one failed.
        self.failed: dict[str, Exception] = {}
        self._by_generation: dict[str, Chooser] = {}
        self._budget = DrawBudget()
        self._rng = np.random.default_rng()

    def update(
        self, experiments: Mapping[str, StoredExperiment], posteriors: Mapping[str, Posterior]
    ) -> None:
        """Posteriors are keyed by generation. An experiment that has none keeps its last, or starts from
        its prior."""
        choosers, failed = {}, {}
        for name, stored in experiments.items():
            if stored.archived:
                continue
            chooser = self.choosers.get(name)
            posterior = posteriors.get(stored.generation)
            if posterior is None:
                is_same = chooser and chooser.stored.generation == stored.generation
                posterior = chooser.posterior if chooser and is_same else Posterior.empty()
            if chooser is None or chooser.stored.version != stored.version:
                try:
                    chooser = Chooser(stored, posterior, self._budget, self._rng)
                except Exception as error:
                    # Its last chooser is not kept, since that may serve an arm that is now paused.
                    failed[name] = error
                    continue
            elif chooser.posterior is not posterior:
                chooser.follow(posterior)
            choosers[name] = chooser
        self.experiments, self.choosers, self.failed = experiments, choosers, failed
        self._by_generation = {chooser.stored.generation: chooser for chooser in choosers.values()}

    def follow(self, posteriors: Mapping[str, Posterior]) -> list[Chooser]:
        """A short `update` for when only these posteriors have changed. Returns the choosers that took one."""
        choosers = [
            self._by_generation[generation] for generation in posteriors if generation in self._by_generation
        ]
        for chooser in choosers:
            chooser.follow(posteriors[chooser.stored.generation])
        return choosers

    def copy(self) -> Catalog:
        """The same snapshots, with a new random stream and no tables or locks."""
        fresh = Catalog()
        fresh.update(
            {name: chooser.stored for name, chooser in self.choosers.items()},
            {chooser.stored.generation: chooser.posterior for chooser in self.choosers.values()},
        )
        return fresh
