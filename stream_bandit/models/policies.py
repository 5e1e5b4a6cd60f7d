"""Each policy turns a belief into rows x arms of scores. A decision ranks arms by one row, highest first."""

from collections.abc import Callable

import numpy as np

from stream_bandit.arrays import Floats
from stream_bandit.models.belief import Belief

# The default policy draws from a narrower distribution than the posterior, set a little above its centre; both
# are in standard deviations. Narrow draws waste less on arms that have lost, and the optimism makes it rarer
# that they lock out an arm that was merely unlucky.
_TEMPERATURE = 0.45
_OPTIMISM = 0.4
# Beyond this the natural scale is far from normal, and an arm without a click would never be ruled out.
_WIDEST_DEVIATION = 1.2


def _thompson(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    if belief.experiment.temperature is not None:
        return _textbook(belief, rows, rng)
    rate, alpha, beta = belief.reward.rate, belief.alpha, belief.beta
    deviation = np.minimum(np.sqrt(rate.natural_variance(alpha, beta)), _WIDEST_DEVIATION)
    natural = rng.standard_normal((rows, len(alpha)))
    natural *= _TEMPERATURE * deviation
    natural += np.log(alpha / beta) + _OPTIMISM * deviation
    if not belief.sizes.size and belief.values.min() == belief.values.max() > 0:
        return natural
    # Sizes are drawn at full width, since their tails may not have shown yet.
    return untied(rate.from_natural(natural) * belief.draw_worth(rows, rng), rng)


def _textbook(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    scores = belief.draw(rows, rng)
    if (temperature := belief.experiment.temperature) is not None:
        scores = temperature * scores + (1 - temperature) * belief.mean()
    # Draws tie only at the ends: an arm worth nothing, or a parameter so small that they round to 0 or 1.
    if min(belief.alpha.min(), belief.beta.min()) < 0.5 or not belief.mean_worth().all():
        return untied(scores, rng)
    return scores


def untied(scores: Floats, rng: np.random.Generator) -> Floats:
    return scores + (np.abs(scores) * 1e-7 + 1e-300) * rng.random(scores.shape)


def _ucb(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    """The bound of Chapelle and Li, which unlike UCB1's narrows with the rate, as rare clicks need."""
    rate = belief.reward.rate.mean(belief.alpha, belief.beta)
    impressions = belief.alpha / rate
    width = np.log1p(impressions.sum()) / impressions
    return _ranked((rate + np.sqrt(rate * width) + width) * belief.mean_worth(), rows, rng)


def _epsilon_greedy(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    scores = _ranked(belief.mean(), rows, rng)
    # Rounded at random, so that the share is right on average in a table of any size.
    exploring = int(belief.experiment.epsilon * rows + rng.random())
    scores[rng.permutation(rows)[:exploring]] = _uniform(belief, exploring, rng)
    return scores


def _uniform(belief: Belief, rows: int, rng: np.random.Generator) -> Floats:
    """Each block of rows is one random order in all its rotations, so that the split is as even as can be."""
    arms = len(belief.alpha)
    orders = rng.random((-(-rows // arms), arms)).argsort()
    block, turn = np.divmod(np.arange(rows), arms)
    return np.asarray((orders[block] + turn[:, None]) % arms, np.float64)


def _ranked(index: Floats, rows: int, rng: np.random.Generator) -> Floats:
    """Rows in the order of `index`, with ties broken at random."""
    return np.sort(index).searchsorted(index) + rng.random((rows, len(index)))


POLICIES: dict[str, Callable[[Belief, int, np.random.Generator], Floats]] = {
    "thompson": _thompson,
    "textbook": _textbook,
    "ucb": _ucb,
    "epsilon-greedy": _epsilon_greedy,
    "uniform": _uniform,
}
