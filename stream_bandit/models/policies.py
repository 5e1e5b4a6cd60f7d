"""Each policy turns a belief into arms x rows of scores, on the scale of the reward. A decision multiplies a row by
the request's values and predictions, and ranks the arms by that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.belief import Belief

# The default policy draws from a narrower distribution than the posterior, which wastes less on arms that have
# lost. It sets the draws √(_OPTIMISM x log(1 + trailing)) standard deviations above the centre. That grows while an
# arm is not shown, so one that was merely unlucky is always tried again.
_TEMPERATURE = 0.3
_OPTIMISM = 0.7
# Beyond this the natural scale is far from normal, and an arm without a click would never be ruled out.
_WIDEST_DEVIATION = 1.2


def even_share(experiment: Experiment, default_floor: float) -> float:
    """The share of traffic that is spread evenly over the eligible arms, whatever their scores and values."""
    floor = default_floor if experiment.floor is None else experiment.floor
    by_policy = {"uniform": 1.0, "epsilon-greedy": experiment.epsilon}.get(experiment.policy, 0.0)
    return 1 - (1 - by_policy) * (1 - floor) if by_policy else floor


def _thompson(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    """On the natural scale, centre + deviation x (√(_OPTIMISM log(1 + trailing)) + _TEMPERATURE z), for normal z."""
    if belief.experiment.temperature is not None:
        return _textbook(belief, rows, rng)
    rate, alpha, beta = belief.reward.rate, belief.alpha, belief.beta
    deviation = np.minimum(np.sqrt(rate.natural_variance(alpha, beta)), _WIDEST_DEVIATION)
    natural: Any = rng.standard_normal((len(alpha), rows), np.float32)
    natural *= (_TEMPERATURE * deviation).astype(np.float32)[:, None]
    optimism = np.sqrt(_OPTIMISM * np.log1p(belief.trailing))
    natural += (np.log(alpha / beta) + optimism * deviation).astype(np.float32)[:, None]
    rates = rate.from_natural(natural)
    # Sizes are drawn at full width, since their tails may not have shown yet.
    return untied(rates * belief.draw_size(rows, rng).T, rng) if belief.sizes.size else rates


def _textbook(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    """Draws from the posterior, with their distance from its mean scaled by any `temperature`."""
    scores = belief.draw(rows, rng)
    if (temperature := belief.experiment.temperature) is not None:
        scores = temperature * scores + (1 - temperature) * belief.mean()
    return untied(scores.T, rng)


def _ucb(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    """p + √(p L / n) + L / n, for an arm with mean rate p and exposure n, where L = log(1 + all arms' exposure).

    This bound of Chapelle and Li, unlike UCB1's, narrows with the rate, as rare clicks need."""
    rate = belief.mean_rate()
    width = np.log1p(belief.exposure) * rate / belief.alpha  # L / n
    return _same_in_every_row((rate + np.sqrt(rate * width) + width) * belief.mean_size(), rows, rng)


def _greedy(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    return _same_in_every_row(belief.mean(), rows, rng)


def _uniform(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    return rng.random((len(belief.alpha), rows))


def _same_in_every_row(index: Floats, rows: int, rng: np.random.Generator) -> Floats:
    return untied(index[:, None].repeat(rows, 1), rng)


def untied(scores: Floats, rng: np.random.Generator) -> Floats:
    """Equal scores are put in a random order, by enough to show in single precision."""
    sizes = np.abs(scores)
    return np.asarray(
        scores + (sizes * 3e-5 + (sizes.max(initial=0) or 1) * 1e-25) * rng.random(scores.shape)
    )


POLICIES: dict[str, Callable[[Belief, int, np.random.Generator], Floats]] = {
    "thompson": _thompson,
    "textbook": _textbook,
    "ucb": _ucb,
    "epsilon-greedy": _greedy,
    "uniform": _uniform,
}
