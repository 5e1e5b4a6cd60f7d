"""What an experiment's definition says about what may leave its counts."""

from stream_bandit.counts.columns import CLICKS, CONVERTED
from stream_bandit.counts.early_days import merge_early_days
from stream_bandit.counts.pooling import pool
from stream_bandit.counts.retirement import retire
from stream_bandit.counts.table import Counts
from stream_bandit.experiments.definition import Experiment
from stream_bandit.rewards import REWARDS
from stream_bandit.times import DAY

# Merged days count as endlessly old, so they must have faded to nothing first.
_HALF_LIVES = 12


def retire_idle(experiment: Experiment, counts: Counts) -> tuple[Counts, Counts | None]:
    """The counts that stay, and the daily totals that they no longer show. `counts` are folded."""
    events = REWARDS[experiment.reward].events
    events = CONVERTED if experiment.is_paid_by_conversions and events == CLICKS else events
    counts = pool(counts, events, experiment.exclusion_edges)
    spared = set(experiment.live_arms(counts.folded_at))
    if experiment.holdout:
        spared.add(experiment.holdout.arm)
    if values := experiment.values:
        # Counts that do not record their values are worth what their arm is now, so they need its name.
        spared |= {cell.arm for cell in counts.cells if cell.valued is None and cell.arm in values}
    counts, retired = retire(counts, experiment.reward_window, spared)
    if experiment.is_contextual:
        # Its sums of products are matched with the counts' buckets.
        return counts, retired
    age = max(
        experiment.window + experiment.conversion_window + DAY, _HALF_LIVES * (experiment.half_life or 0)
    )
    counts, early = merge_early_days(counts, counts.folded_at - age, experiment.exclusion_edges)
    return counts, Counts.sum([retired, early]) if retired and early else retired or early
