"""From a contextual experiment's counts to its weights."""

import numpy as np
from xxhash import xxh64_intdigest

from stream_bandit.arrays import Floats, ratio
from stream_bandit.counts.pairs import Pairs
from stream_bandit.counts.terms import INTERCEPT, POSITION, Design, split_terms
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.contextual.buckets import WeighedBuckets
from stream_bandit.models.contextual.corrections import Typical, unexplained
from stream_bandit.models.contextual.drift import Present, present_sums
from stream_bandit.models.contextual.effects import fit_linear, sharing_of
from stream_bandit.models.contextual.mixture import MixturePosterior
from stream_bandit.models.contextual.moments import Moments
from stream_bandit.models.contextual.weights import Importance, Weights
from stream_bandit.models.posterior import Posterior

_TEMPERATURE = 0.7
_MOST_DRAWN = 50_000
_ROWS = 64, 128
_MIXTURE_ROWS_PER_TERM = 5
# Standard deviations by which a mixture's errors may follow the context before the linear model is used.
_MISFIT = 4.0
# A sample with less than this share of its arm's mean squared reward has missed the jackpots.
_LEAST_TAIL = 0.5


def fit_weights(
    experiment: Experiment, history: WeighedBuckets, plain: Posterior, pairs: Pairs | None
) -> Weights:
    """`plain` is the posterior without features."""
    present = present_sums(history, arms_move=experiment.half_life is None)
    arms, terms = history.arms[:-1], history.scaling.terms
    listed = map(experiment.arms_by_name.get, history.arms)
    sharing = sharing_of([arm.attributes if arm else {} for arm in listed], terms)
    linear, _ = fit_linear(present.moments, terms, *sharing)

    # Seeded by the counts, so that the same counts give the same snapshot.
    rng = np.random.default_rng(xxh64_intdigest(present.moments.impressions.round(3).tobytes()))
    rows = min(max(_MOST_DRAWN // linear.mean.size, _ROWS[0]), _ROWS[1])
    mean, draws = linear.mean.copy(), linear.draw(rows, rng)
    # A click's two modes are 0 and 1 in every context, so a mixture has nothing to add.
    if experiment.model == "mixture" and experiment.reward != "click":
        for arm, mixture in _fit_mixtures(history, present, mean, plain.fitted_at).items():
            mean[arm], draws[arm] = mixture.mean, mixture.draw(rows, rng)

    temperature = experiment.temperature or _TEMPERATURE
    typical = present.traffic[INTERCEPT] * (split_terms(terms)[0] != POSITION)
    draws, errors = draws - mean[..., None], np.zeros(len(mean))
    if pairs:
        sums = present.moments
        found = Typical(mean @ typical, ((typical @ draws) ** 2).mean(1), sums.impressions, sums.overall()[1])
        errors, variances = unexplained(experiment, plain, arms, pairs, found)
        draws += (
            mean[..., None] * np.sqrt(variances)[:, None, None] * rng.standard_normal((len(mean), 1, rows))
        )
    draws = (mean[..., None] + temperature * draws) * np.exp(errors)[:, None, None]
    importance = _importance(history, present.traffic, mean[:-1])
    by_term = np.ascontiguousarray(draws.transpose(1, 0, 2), np.float32)
    return Weights(arms, history.scaling, typical, mean.T, by_term, temperature, importance, np.exp(errors))


def _fit_mixtures(
    history: WeighedBuckets, present: Present, guesses: Floats, now: int
) -> dict[int, MixturePosterior]:
    """For the arms with enough closed rows since they last changed, and whose modes' shares do not depend on the
    context."""
    sample = history.closed_sample(now)
    if not (sample := sample.take(sample.time >= present.since[sample.arm])).size:
        return {}
    design = Design(history.features.shape, sample.values, sample.position, sample.reward)
    to_scaled = history.scaling.matrix(design.terms)
    mean_squares = ratio(present.moments.squares, present.moments.impressions)
    mixtures = {}
    for arm in np.flatnonzero(np.bincount(sample.arm) >= _MIXTURE_ROWS_PER_TERM * (to_scaled.shape[1] + 4)):
        own = np.flatnonzero(sample.arm == arm)
        rows, rewards = design.rows(own) @ to_scaled, sample.reward[own]
        if (rewards**2).mean() >= _LEAST_TAIL * mean_squares[arm]:
            mixture = MixturePosterior(rows, rewards, guesses[arm])
            if not _errors_follow_context(present.moments.take(int(arm)), mixture.mean):
                mixtures[int(arm)] = mixture
    return mixtures


def _errors_follow_context(sums: Moments, weights: Floats) -> bool:
    """A chi-squared test of the errors' regression on the terms, over all of one arm's impressions."""
    errors = sums.cross - sums.gram @ weights
    slopes, _, rank, _ = np.linalg.lstsq(sums.gram, errors, rcond=1e-9)
    # The level is only as exact as the sample allows, so it is not tested.
    explained = errors @ slopes - ratio(errors[INTERCEPT] ** 2, sums.impressions)
    return bool(explained > sums.variance() * (rank + _MISFIT * np.sqrt(2 * rank)))


def _importance(history: WeighedBuckets, pooled: Floats, mean: Floats) -> list[Importance]:
    subject = split_terms(history.scaling.terms)[0]
    covariance = pooled - np.outer(pooled[INTERCEPT], pooled[INTERCEPT])
    level = abs((mean @ pooled[INTERCEPT]).mean()) + 1e-300
    together = mean.mean(axis=0, keepdims=True)

    def spread(weights: Floats, feature: int) -> float:
        own = weights * (subject == feature)
        return float(np.sqrt(max((own @ covariance * own).sum(axis=1).mean(), 0)) / level)

    found = [
        Importance(name, spread(together, n), spread(mean - together, n))
        for n, name in enumerate(history.features.names)
    ]
    return sorted(found, key=lambda one: -one.on_choice)
