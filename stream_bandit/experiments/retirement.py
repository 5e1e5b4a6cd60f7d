"""What an experiment's definition says about which of its arms may retire."""

from stream_bandit.counts.retirement import retire
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment


def retire_idle(experiment: Experiment, counts: Counts) -> tuple[Counts, Counts | None]:
    """The counts that stay, and the daily totals of the arms that retire. `counts` are folded."""
    spared = set(experiment.live_arms(counts.folded_at))
    if experiment.holdout:
        spared.add(experiment.holdout.arm)
    if values := experiment.values:
        # Counts that do not record their values are worth what their arm is now, so they need its name.
        spared |= {cell.arm for cell in counts.cells if cell.valued is None and cell.arm in values}
    return retire(counts, experiment.window, spared)
