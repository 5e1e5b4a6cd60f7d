"""Which effects the arms share, and how large each kind of effect is believed to be, learned from the evidence."""

from collections.abc import Mapping, Sequence

import numpy as np

from stream_bandit.arrays import Floats, Ints, sum_by
from stream_bandit.counts.terms import CONSTANT, INTERCEPT, POSITION, split_terms
from stream_bandit.models.contextual.linear import LinearPosterior, LinearPrior, Sharing
from stream_bandit.models.contextual.moments import Moments

Attributes = Mapping[str, str | bool | float]

# Before any evidence, each kind of effect is expected to move the reward by this share of its mean.
EXPECTED_EFFECT = 0.3
# How many well-measured effects that expectation is worth, and a kind's size is worth to one of its features.
_KIND_WEIGHT = 1.0
_FEATURE_WEIGHT = 2.0
_ROUNDS = 5
# Past this much work in a round, attributes shift an arm's level but not its response to context.
_MOST_WORK = 100_000_000
_MOST_TRAITS = 256
# Who has an effect. Each of these has a kind for the intercept and a kind for context.
_ALL_ARMS, _ATTRIBUTE, _ONE_ARM = range(3)


def sharing_of(attributes: Sequence[Attributes], terms: Ints) -> tuple[Sharing, Ints]:
    """Also the attribute that each shared effect comes from: 0 for those of all arms, then in order of name."""
    columns, owners = [np.ones(len(attributes))], [0]
    for owner, name in enumerate(sorted({name for arm in attributes for name in arm}), 1):
        own = _traits([arm.get(name) for arm in attributes])
        columns += own
        owners += [owner] * len(own)
    columns, owners = columns[:_MOST_TRAITS], owners[:_MOST_TRAITS]
    wanted = np.tile(split_terms(terms)[0] != POSITION, (len(columns), 1))
    if len(attributes) * len(terms) * wanted.size**2 > _MOST_WORK:
        wanted &= terms == INTERCEPT
    wanted[0] = True
    trait, term = wanted.nonzero()
    return Sharing(np.array(columns).T[:, trait], term), np.array(owners)[trait]


def _traits(values: list[str | bool | float | None]) -> list[Floats]:
    """Numbers are put on one scale. A category that only one arm has is no more than that arm's own effect."""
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
    moments: Moments, terms: Ints, sharing: Sharing, owners: Ints
) -> tuple[LinearPosterior, LinearPrior]:
    """Each feature's effects get the variance that best explains the counts (MacKay's updates), drawn towards
    that of their kind. So a feature that does not matter soon costs no exploration."""
    level, unit, noise = moments.overall()
    subject = split_terms(terms)[0]
    shared = len(sharing.term)
    subjects = np.append(subject[sharing.term], subject)
    holders = np.append(np.minimum(owners, _ATTRIBUTE), np.full(len(subject), _ONE_ARM))
    sources = np.append(owners, np.full(len(subject), -1))
    _, firsts, group = np.unique(
        np.stack([sources, subjects]), axis=1, return_index=True, return_inverse=True
    )
    kind = np.unique(2 * holders[firsts] + (subjects[firsts] != CONSTANT), return_inverse=True)[1]
    expected = (EXPECTED_EFFECT * level) ** 2 / np.bincount(kind)
    variance = expected[kind]

    for remaining in reversed(range(_ROUNDS)):
        precision = noise / variance[group]
        # The level is a first guess, which the counts must be free to move.
        precision[INTERCEPT] = 1.0
        prior = LinearPrior(level, precision[:shared], precision[shared:], 1.0, unit**2 / 2)
        posterior = LinearPosterior(moments, sharing, prior)
        if not remaining:
            break
        shared_left, own_left = posterior.variances()
        sizes = np.append(posterior.shared_mean**2, (posterior.own_mean**2).sum(axis=0))
        known = np.append(
            1 - prior.shared_precision * shared_left, (1 - prior.own_precision * own_left).sum(axis=0)
        )
        sizes, known = sum_by(group, sizes, len(kind)), sum_by(group, np.maximum(known, 0), len(kind))
        usual = (np.bincount(kind, sizes) + _KIND_WEIGHT * expected) / (
            np.bincount(kind, known) + _KIND_WEIGHT
        )
        variance = (sizes + _FEATURE_WEIGHT * usual[kind]) / (known + _FEATURE_WEIGHT)
        noise = posterior.noise_variance
    return posterior, prior
