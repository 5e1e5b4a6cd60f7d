"""From a contextual experiment's counts to its weights."""

import numpy as np
from xxhash import xxh64_intdigest

from stream_bandit.arrays import Floats, ratio
from stream_bandit.counts.pairs import Pairs
from stream_bandit.counts.terms import INTERCEPT, POSITION, Design, split_terms
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.contextual.buckets import WeighedBuckets
from stream_bandit.models.contextual.corrections import TypicalRewards, level_corrections
from stream_bandit.models.contextual.drift import DiscountedSums, discounted_sums
from stream_bandit.models.contextual.linear import fit_linear, shared_effects
from stream_bandit.models.contextual.mixture import MixturePosterior
from stream_bandit.models.contextual.moments import Moments
from stream_bandit.models.contextual.weights import Importance, Weights
from stream_bandit.models.posterior import Posterior

_TEMPERATURE = 0.7
# Each weight is drawn a number of times in this range, and as often as keeps the snapshot to so many numbers.
_ROWS, _MOST_DRAWN = (64, 128), 50_000
_MIXTURE_ROWS_PER_TERM = 5
# Standard deviations by which a mixture's errors may follow the context before the linear model is used.
_MISFIT = 4.0
# A sample with less than this share of its arm's mean squared reward has missed the jackpots.
_LEAST_TAIL = 0.5


def fit_weights(
    experiment: Experiment, history: WeighedBuckets, plain: Posterior, pairs: Pairs | None
) -> Weights:
    """`plain` is the posterior without features."""
    # 1. The regression, on sums that are discounted for changes.
    sums = discounted_sums(history, arms_move=experiment.half_life is None)
    moments, arms, terms = sums.moments, history.arms[:-1], history.scaling.terms
    listed = map(experiment.arms_by_name.get, history.arms)
    linear, _ = fit_linear(
        moments, terms, *shared_effects([arm.attributes if arm else {} for arm in listed], terms)
    )

    # 2. Arms x terms x rows of draws. They are seeded by the counts, so that the same counts give the same snapshot.
    rng = np.random.default_rng(xxh64_intdigest(moments.impressions.round(3).tobytes()))
    rows = min(max(_MOST_DRAWN // linear.mean.size, _ROWS[0]), _ROWS[1])
    mean, draws = linear.mean.copy(), linear.draw(rows, rng)
    # A click's two modes are 0 and 1 in every context, so a mixture has nothing to add.
    if experiment.model == "mixture" and experiment.reward != "click":
        for arm, mixture in _fit_mixtures(history, sums, mean, plain.fitted_at).items():
            mean[arm], draws[arm] = mixture.mean, mixture.draw(rows, rng)

    # 3. Rivals correct each arm's weights by one factor, whose uncertainty widens the draws.
    typical = sums.mean_gram[INTERCEPT] * (split_terms(terms)[0] != POSITION)
    deviations, log_corrections = draws - mean[..., None], np.zeros(len(mean))
    if pairs:
        variances = ((typical @ deviations) ** 2).mean(1)
        rewards = TypicalRewards(mean @ typical, variances, moments.impressions, moments.reward_scale().size)
        log_corrections, added = level_corrections(experiment, plain, arms, pairs, rewards)
        deviations += (
            mean[..., None] * np.sqrt(added)[:, None, None] * rng.standard_normal((len(mean), 1, rows))
        )

    # 4. The snapshot, with draws narrowed by the temperature.
    temperature, corrections = experiment.temperature or _TEMPERATURE, np.exp(log_corrections)
    draws = (mean[..., None] + temperature * deviations) * corrections[:, None, None]
    importance = _importance(history, sums.mean_gram, mean[:-1])
    by_term = np.ascontiguousarray(draws.transpose(1, 0, 2), np.float32)
    return Weights(arms, history.scaling, typical, mean.T, by_term, temperature, importance, corrections)


def _fit_mixtures(
    history: WeighedBuckets, sums: DiscountedSums, guesses: Floats, now: int
) -> dict[int, MixturePosterior]:
    """A mixture for each arm that has enough closed rows since it last changed, and whose modes' shares do not depend
    on the context. `guesses` is arms x terms of the linear model's weights."""
    sample = history.closed_sample(now)
    if not (sample := sample.take(sample.time >= sums.changed_at[sample.arm])).size:
        return {}
    design = Design(history.features.shape, sample.values, sample.position, sample.reward)
    to_scaled = history.scaling.matrix(design.terms)
    mean_squares = ratio(sums.moments.squares, sums.moments.impressions)
    mixtures = {}
    for arm in np.flatnonzero(np.bincount(sample.arm) >= _MIXTURE_ROWS_PER_TERM * (to_scaled.shape[1] + 4)):
        own = np.flatnonzero(sample.arm == arm)
        rows, rewards = design.rows(own) @ to_scaled, sample.reward[own]
        if (rewards**2).mean() >= _LEAST_TAIL * mean_squares[arm]:
            mixture = MixturePosterior(rows, rewards, guesses[arm])
            if not _errors_follow_context(sums.moments.take(int(arm)), mixture.mean):
                mixtures[int(arm)] = mixture
    return mixtures


def _errors_follow_context(sums: Moments, weights: Floats) -> bool:
    """A chi-squared test of the errors' regression on the terms, over all of one arm's impressions.

    With e = y - X w, e'X (X'X)⁻¹ X'e / σ² has mean about `rank` and variance twice that, if e is only noise."""
    errors = sums.cross - sums.gram @ weights  # X'e
    slopes, _, rank, _ = np.linalg.lstsq(sums.gram, errors, rcond=1e-9)
    # The level is only as exact as the sample allows, so it is not tested.
    explained = errors @ slopes - ratio(errors[INTERCEPT] ** 2, sums.impressions)
    return bool(explained > sums.variance() * (rank + _MISFIT * np.sqrt(2 * rank)))


def _importance(history: WeighedBuckets, mean_gram: Floats, mean: Floats) -> list[Importance]:
    """By feature, √(w' Cov(x) w) over the mean reward, for the weights w on its terms. `mean` is arms x terms."""
    subject = split_terms(history.scaling.terms)[0]
    covariance = mean_gram - np.outer(mean_gram[INTERCEPT], mean_gram[INTERCEPT])
    mean_reward = abs((mean @ mean_gram[INTERCEPT]).mean()) + 1e-300
    common = mean.mean(axis=0, keepdims=True)

    def spread(weights: Floats, feature: int) -> float:
        own = weights * (subject == feature)
        return float(np.sqrt(max((own @ covariance * own).sum(axis=1).mean(), 0)) / mean_reward)

    features = [
        Importance(name, spread(common, n), spread(mean - common, n))
        for n, name in enumerate(history.features.names)
    ]
    return sorted(features, key=lambda one: -one.on_choice)
