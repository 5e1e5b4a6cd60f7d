"""Hierarchical Bayesian linear regression for all arms at once, with a Normal-inverse-Gamma posterior.

For arm a, with X for its impressions' terms and y for their rewards,

    y = X w[a] + Normal(0, σ²),    w[a] = level on the intercept + T[a] g + u[a]
    g ~ Normal(0, σ² P⁻¹),    u[a] ~ Normal(0, σ² Λ⁻¹),    σ² ~ inverse Gamma

g has the shared effects: those of all arms, and those of their attributes. T[a] (terms x shared effects) says how
much of each the arm has, and u[a] has its own effects. P and Λ are diagonal, and are fitted by empirical Bayes.

Given g the arms are independent, so the cost grows with the number of arms and not with its cube.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, sum_by
from stream_bandit.counts.terms import CONSTANT, INTERCEPT, POSITION, split_terms
from stream_bandit.models.contextual.moments import Moments

Attributes = Mapping[str, str | bool | float]

# Before any evidence, each kind of effect is expected to move the reward by this share of its mean.
EXPECTED_EFFECT = 0.3
# How many well-measured effects that expectation is worth, and a kind's variance is worth to one of its groups.
_KIND_WEIGHT = 1.0
_GROUP_WEIGHT = 2.0
_ROUNDS = 5
# Past this much work in a round, attributes shift an arm's level but not its response to context.
_MOST_WORK = 100_000_000
_MOST_TRAITS = 256
# Who has an effect. Each of these has a kind for the intercept and a kind for context.
_ALL_ARMS, _ATTRIBUTE, _ONE_ARM = range(3)


class SharedEffects(NamedTuple):
    """T in sparse form: shared effect j adds `traits[arm, j]` times itself to each arm's weight on `term[j]`."""

    traits: Floats  # arms x shared effects
    term: Ints  # shared effects


class LinearPrior(NamedTuple):
    level: float
    shared_precision: Floats  # the diagonal of P
    own_precision: Floats  # the diagonal of Λ
    noise_shape: float
    noise_scale: float


class LinearPosterior:
    """`mean` (w) and `own_mean` (u) are arms x terms, and `shared_mean` is g. Below, C = (X'X + Λ)⁻¹ for each arm."""

    def __init__(self, moments: Moments, shared: SharedEffects, prior: LinearPrior) -> None:
        gram, own_precision, (traits, term) = moments.gram, prior.own_precision, shared
        terms = np.arange(len(own_precision))

        # 1. X'y and y'y, with the level taken off y.
        impressions = gram[:, INTERCEPT, INTERCEPT].sum()
        cross = moments.cross - prior.level * gram[:, INTERCEPT]
        rewards = moments.cross[:, INTERCEPT].sum()
        squares = moments.squares.sum() - prior.level * (2 * rewards - prior.level * impressions)

        # 2. Given g, an arm's weights have covariance σ² C and mean C X'y + C Λ T g.
        self._own_covariance = _inverse(gram + np.diag(own_precision))  # C
        self._shrinkage = self._own_covariance * own_precision  # C Λ
        unshared = (self._own_covariance @ cross[..., None])[..., 0]  # C X'y

        # 3. With u integrated out, g has precision P + Σ T'(Λ - Λ C Λ) T, and that times its mean is Σ T'Λ C X'y.
        information = np.diag(own_precision) - own_precision[:, None] * self._shrinkage
        precision = np.diag(prior.shared_precision)
        for of_arm, its_traits in zip(information, traits, strict=True):
            precision += np.outer(its_traits, its_traits) * of_arm[term][:, term]
        self._shared_covariance = _inverse(precision)
        self.shared_mean = self._shared_covariance @ (traits * (own_precision * unshared)[:, term]).sum(
            axis=0
        )

        # 4. The weights at that mean of g, and σ² from what they leave unexplained.
        self._loadings = (terms[:, None] == term) * traits[:, None, :]  # T
        inherited = self._loadings @ self.shared_mean
        centred = unshared + (self._shrinkage @ inherited[..., None])[..., 0]
        self.own_mean = centred - inherited
        self.mean = centred + prior.level * (terms == INTERCEPT)
        self.noise_shape = prior.noise_shape + impressions / 2
        self.noise_scale = prior.noise_scale + max(squares - (centred * cross).sum(), 0) / 2

    @property
    def noise_variance(self) -> float:
        return float(self.noise_scale / self.noise_shape)

    def variances(self) -> tuple[Floats, Floats]:
        """Of g, and of u (arms x terms), in units of σ²."""
        # Cov(u) = C + B Cov(g) B', with B = (I - C Λ) T.
        slopes = (np.eye(self._shrinkage.shape[1]) - self._shrinkage) @ self._loadings
        through_shared = (slopes @ self._shared_covariance * slopes).sum(2)
        return self._shared_covariance.diagonal(), self._own_covariance.diagonal(
            axis1=1, axis2=2
        ) + through_shared

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        """Arms x terms x rows of w."""
        shared = root_of(self._shared_covariance) @ rng.standard_normal((len(self.shared_mean), rows))
        own = root_of(self._own_covariance) @ rng.standard_normal((*self.mean.shape, rows))
        sigma = np.sqrt(self.noise_scale / rng.gamma(self.noise_shape, size=rows))
        draws: Floats = self.mean[..., None] + (self._shrinkage @ (self._loadings @ shared) + own) * sigma
        return draws


def shared_effects(attributes: Sequence[Attributes], terms: Ints) -> tuple[SharedEffects, Ints]:
    """The effects that arms with these attributes share, and the owner of each: 0 for all arms, and from 1 on the
    attributes in order of name."""
    columns, owners = [np.ones(len(attributes))], [0]
    for owner, name in enumerate(sorted({name for arm in attributes for name in arm}), 1):
        own = _traits([arm.get(name) for arm in attributes])
        columns += own
        owners += [owner] * len(own)
    columns, owners = columns[:_MOST_TRAITS], owners[:_MOST_TRAITS]
    has_effect = np.tile(split_terms(terms)[0] != POSITION, (len(columns), 1))  # traits x terms
    if len(attributes) * len(terms) * has_effect.size**2 > _MOST_WORK:
        has_effect &= terms == INTERCEPT
    has_effect[0] = True
    trait, term = has_effect.nonzero()
    return SharedEffects(np.array(columns).T[:, trait], term), np.array(owners)[trait]


def _traits(values: list[str | bool | float | None]) -> list[Floats]:
    """One attribute as columns by arm: a standardised number, or an indicator for each category.

    A category that only one arm has gets none, since it is no more than that arm's own effect."""
    if all(value is None or type(value) in (int, float) for value in values):
        numbers = np.array(values, np.float64)
        spread = np.nanstd(numbers)
        return [np.nan_to_num((numbers - np.nanmean(numbers)) / spread)] if spread > 0 else []
    categories, which, arms = np.unique(list(map(str, values)), return_inverse=True, return_counts=True)
    given = np.array([value is not None for value in values])
    return [
        (which == index) * given * 1.0
        for index in range(len(categories))
        if arms[index] > 1 and given[which == index].any()
    ]


def fit_linear(
    moments: Moments, terms: Ints, shared: SharedEffects, owners: Ints
) -> tuple[LinearPosterior, LinearPrior]:
    """Fits P and Λ by automatic relevance determination, so a feature that does not matter soon costs no exploration.

    The effects in a group have one prior variance. MacKay's update for it is

        Σ posterior mean² / Σ determined,    determined = 1 - posterior variance / prior variance

    Here it is shrunk towards the same ratio for the group's kind, and that towards `EXPECTED_EFFECT`."""
    level, reward_size, noise = moments.reward_scale()
    group, kind = _variance_groups(terms, shared, owners)
    expected = (EXPECTED_EFFECT * level) ** 2 / np.bincount(kind)
    variance, first_own = expected[kind], len(shared.term)

    for remaining in reversed(range(_ROUNDS)):
        precision = noise / variance[group]
        # The level is a first guess, which the counts must be free to move.
        precision[INTERCEPT] = 1.0
        prior = LinearPrior(level, precision[:first_own], precision[first_own:], 1.0, reward_size**2 / 2)
        posterior = LinearPosterior(moments, shared, prior)
        if not remaining:
            break
        shared_variance, own_variance = posterior.variances()
        squares = np.append(posterior.shared_mean**2, (posterior.own_mean**2).sum(axis=0))
        determined = np.append(
            1 - prior.shared_precision * shared_variance, (1 - prior.own_precision * own_variance).sum(axis=0)
        )
        squares, determined = (
            sum_by(group, squares, len(kind)),
            sum_by(group, np.maximum(determined, 0), len(kind)),
        )
        by_kind = np.bincount(kind, squares) + _KIND_WEIGHT * expected
        by_kind /= np.bincount(kind, determined) + _KIND_WEIGHT
        variance = (squares + _GROUP_WEIGHT * by_kind[kind]) / (determined + _GROUP_WEIGHT)
        noise = posterior.noise_variance
    return posterior, prior


def _variance_groups(terms: Ints, shared: SharedEffects, owners: Ints) -> tuple[Ints, Ints]:
    """The group of each entry of P and then of Λ, and the kind of each group.

    A group has one owner's effects on one subject: a feature, the position or the intercept."""
    subject = split_terms(terms)[0]
    subjects = np.append(subject[shared.term], subject)
    holders = np.append(np.minimum(owners, _ATTRIBUTE), np.full(len(subject), _ONE_ARM))
    owners = np.append(owners, np.full(len(subject), -1))
    _, firsts, group = np.unique(np.stack([owners, subjects]), axis=1, return_index=True, return_inverse=True)
    return group, np.unique(2 * holders[firsts] + (subjects[firsts] != CONSTANT), return_inverse=True)[1]


def _inverse(matrix: Floats) -> Floats:
    return np.linalg.inv(matrix).astype(np.float64, copy=False)


def root_of(covariance: Floats) -> Floats:
    """An R with R R' = covariance. Unlike Cholesky's, it survives rounding in a nearly singular matrix."""
    values, vectors = np.linalg.eigh(covariance)
    root: Floats = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    return root
