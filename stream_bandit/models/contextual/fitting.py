"""From a contextual experiment's counts to its weights."""

import numpy as np
from xxhash import xxh64_intdigest

from stream_bandit.arrays import Floats
from stream_bandit.counts.contexts import ContextCounts
from stream_bandit.counts.table import Counts
from stream_bandit.counts.terms import INTERCEPT, POSITION, Design, split_terms
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.contextual.effects import fit_linear, sharing_of
from stream_bandit.models.contextual.mixture import MixturePosterior
from stream_bandit.models.contextual.moments import Moments, busiest_arms, moments_of
from stream_bandit.models.contextual.weights import Importance, Weights
from stream_bandit.models.rivals import unexplained
from stream_bandit.rewards import REWARDS

_TEMPERATURE = 0.7
_MOST_DRAWN = 50_000
_ROWS = 64, 128
_MIXTURE_ROWS_PER_TERM = 5
# Standard deviations by which a mixture's errors may follow the context before the linear model is used.
_MISFIT = 4.0


def fit_weights(
    experiment: Experiment,
    counts: Counts,
    contexts: ContextCounts,
    request_levels: dict[str, float],
    now: int,
) -> Weights:
    features = Features(experiment.features)
    arms = sorted({*experiment.arms_by_name, *busiest_arms(contexts)})
    # No arm has an empty name, so this one has no counts: it is any arm that is yet to come.
    moments = moments_of(counts, contexts, features.shape, [*arms, ""], now)
    moments = moments.at_levels(np.array([request_levels.get(arm, 1.0) for arm in (*arms, "")]))
    listed = [experiment.arms_by_name.get(arm) for arm in (*arms, "")]
    terms = moments.scaling.terms
    linear, _ = fit_linear(moments, *sharing_of([arm.attributes if arm else {} for arm in listed], terms))

    # Seeded by the counts, so that the same counts give the same snapshot.
    rng = np.random.default_rng(xxh64_intdigest(moments.gram[:, INTERCEPT, INTERCEPT].round(3).tobytes()))
    rows = min(max(_MOST_DRAWN // linear.mean.size, _ROWS[0]), _ROWS[1])
    mean, draws = linear.mean.copy(), linear.draw(rows, rng)
    # A click's two modes are 0 and 1 in every context, so a mixture has nothing to add.
    if experiment.model == "mixture" and experiment.reward != "click":
        for arm, mixture in _fit_mixtures(contexts, features, moments, arms, mean, now).items():
            mean[arm], draws[arm] = mixture.mean, mixture.draw(rows, rng)

    temperature = experiment.temperature or _TEMPERATURE
    draws = mean[..., None] + temperature * (draws - mean[..., None])
    errors = np.zeros(len(mean))
    if counts.pairs:
        errors, variances = unexplained(arms, counts.pairs, REWARDS[experiment.reward].clumping(counts))
        doubts = temperature * np.sqrt(variances)[:, None] * rng.standard_normal((len(mean), rows))
        draws *= np.exp(errors[:, None] + doubts)[:, None]
    pooled = moments.gram.sum(axis=0) / max(moments.gram[:, INTERCEPT, INTERCEPT].sum(), 1e-12)
    typical = pooled[INTERCEPT] * (split_terms(terms)[0] != POSITION)
    importance = _importance(features, moments, pooled, mean[:-1])
    by_term = np.ascontiguousarray(draws.transpose(1, 0, 2), np.float32)
    return Weights(arms, moments.scaling, typical, mean.T, by_term, temperature, importance, np.exp(errors))


def _fit_mixtures(
    contexts: ContextCounts, features: Features, moments: Moments, arms: list[str], guesses: Floats, now: int
) -> dict[int, MixturePosterior]:
    """For the arms with enough closed rows, and whose modes' shares do not depend on the context."""
    if contexts.sample is None:
        return {}
    sample = contexts.sample
    sample = sample.take(np.flatnonzero((sample.shown > 0) & (sample.time + contexts.window < now)))
    design = Design(features.shape, sample.values, sample.position, sample.reward)
    to_scaled = moments.scaling.matrix(design.terms)
    indexes = {name: index for index, name in enumerate(contexts.arms)}
    mixtures = {}
    for arm, name in enumerate(arms):
        own = np.flatnonzero(sample.arm == indexes.get(name, -1))
        if len(own) >= _MIXTURE_ROWS_PER_TERM * (to_scaled.shape[1] + 4):
            rows = design.rows(own) @ to_scaled
            mixture = MixturePosterior(rows, sample.reward[own], guesses[arm])
            if not _errors_follow_context(rows, sample.reward[own] - rows @ mixture.mean):
                mixtures[arm] = mixture
    return mixtures


def _errors_follow_context(rows: Floats, errors: Floats) -> bool:
    """A chi-squared test of the errors' regression on the rows."""
    slopes, _, rank, _ = np.linalg.lstsq(rows, errors)
    explained = ((rows @ slopes) ** 2).sum()
    return bool(explained > (errors**2).mean() * (rank + _MISFIT * np.sqrt(2 * rank)))


def _importance(features: Features, moments: Moments, pooled: Floats, mean: Floats) -> list[Importance]:
    subject = split_terms(moments.scaling.terms)[0]
    covariance = pooled - np.outer(pooled[INTERCEPT], pooled[INTERCEPT])
    level = abs((mean @ pooled[INTERCEPT]).mean()) + 1e-300
    together = mean.mean(axis=0, keepdims=True)

    def spread(weights: Floats, feature: int) -> float:
        own = weights * (subject == feature)
        return float(np.sqrt(max((own @ covariance * own).sum(axis=1).mean(), 0)) / level)

    found = [
        Importance(name, spread(together, n), spread(mean - together, n))
        for n, name in enumerate(features.names)
    ]
    return sorted(found, key=lambda one: -one.on_choice)
