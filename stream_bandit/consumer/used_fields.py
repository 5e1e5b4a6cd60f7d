"""Which of an event's optional fields matter enough that a wrong value makes it a dead letter."""

from collections.abc import Mapping

from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.rewards import REWARDS


class UsedFields:
    """For one version of the definitions. A wrong value in any other field is left out."""

    def __init__(self, experiments: Mapping[str, StoredExperiment]) -> None:
        self._experiments = experiments
        live = [one.definition for one in experiments.values() if not one.archived]
        self._spared_click_fields = _spared_click_fields(live)
        self._conversions_use_outcome = any(one.conversions and one.outcomes for one in live)

    def __call__(self, kind: str, field: str, experiment: str | None) -> bool:
        if kind == "clicks":
            return field not in self._spared_click_fields
        if kind == "conversions":
            return field != "outcome" or self._conversions_use_outcome
        stored = self._experiments.get(experiment or "")
        return stored is None or field not in _spared_impression_fields(stored.definition)


def _spared_impression_fields(experiment: Experiment) -> set[str]:
    """Learning is right without a placement or a prediction, if slower."""
    is_used = {
        "context": experiment.segment_by or experiment.features,
        "holdout": experiment.holdout,
        "value": experiment.values,
        "repeat": experiment.sticky,
        "unit": experiment.conversions,
        "unit_hash": experiment.conversions,
    }
    return {
        "placement",
        "prediction",
        "eligible_arms",
        *(field for field, used in is_used.items() if not used),
    }


def _spared_click_fields(experiments: list[Experiment]) -> set[str]:
    """A click names no experiment, so these are the fields that any has no use for. To the others it is a misfit."""
    repeats = [REWARDS[one.reward].repeats for one in experiments]
    is_spared = {
        "value": "duplicate" in repeats or any(one.outcomes for one in experiments),
        "outcome": not all(one.outcomes for one in experiments),
        # Without it, two purchases would pass for one, and nothing would show that.
        "event_id": "add" not in repeats,
    }
    return {field for field, spared in is_spared.items() if spared}
