"""Sums what contextual experiments' impressions add to their ContextCounts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_bandit.arrays import Floats, Ints, run_starts, stack
from stream_bandit.counts.contexts import SETTLED, ContextCounts, Products, Sample, bucket_width
from stream_bandit.counts.terms import Design
from stream_bandit.join.labels import Labels
from stream_bandit.join.rows import Keys

_ROWS_AT_ONCE = 4_096


class Contextual(NamedTuple):
    label: np.ndarray
    key: Keys
    time: Ints
    arrival: Ints
    reward: Floats
    sign: Floats
    values: Floats


def to_context_counts(changes: Sequence[Contextual], labels: Labels) -> Iterator[tuple[str, ContextCounts]]:
    if not changes:
        return
    *columns, values = zip(*changes, strict=True)
    whole = Contextual._make([*map(np.concatenate, columns), stack(values)])
    owner = labels.generation_of_cell[labels.cell[whole.label]]
    owners = np.bincount(owner).nonzero()[0].tolist()
    for number in owners:
        own = whole if len(owners) == 1 else Contextual._make(column[owner == number] for column in whole)
        yield labels.generations[number], _sum(own, labels)


def _sum(rows: Contextual, labels: Labels) -> ContextCounts:
    used, which = np.unique(rows.label, return_inverse=True)
    described = [labels.all[number] for number in used.tolist()]
    names, arm_of_label = np.unique(
        np.array([label.cell.arm for label in described if label.cell], object), return_inverse=True
    )
    arm, position, shape, window = (
        arm_of_label[which],
        labels.position[rows.label],
        described[0].features,
        described[-1].window,
    )
    assert shape is not None
    design = Design(shape, rows.values, position, rows.reward)

    # A backfill is settled from the start, or it would open a bucket for each part of its past.
    start = np.where(rows.time + window < rows.arrival, SETTLED, rows.time - rows.time % bucket_width(window))
    order = np.lexsort((arm, start))
    cuts = [*(run_starts(arm[order]) | run_starts(start[order])).nonzero()[0].tolist(), len(order)]
    parts: dict[int, list[Products]] = {}
    for first, stop in pairwise(cuts):
        sums = np.zeros((len(design.terms),) * 2)
        for chunk in np.array_split(order[first:stop], (stop - first) // _ROWS_AT_ONCE + 1):
            terms = design.rows(chunk)
            sums += (terms * rows.sign[chunk, None]).T @ terms
        one, other = np.triu(sums).nonzero()
        parts.setdefault(int(start[order[first]]), []).append(
            Products.of(arm[order[first]], one, other, sums[one, other])
        )
    products = {
        at: Products._make(map(np.concatenate, zip(*by_arm, strict=True))) for at, by_arm in parts.items()
    }

    sample = None
    if (sampled := np.array([label.is_sampled for label in described])[which]).any():
        values = rows.values[:, : sum(shape)]
        sample = Sample(arm, rows.key, rows.time, position, rows.sign, rows.sign * rows.reward, values)
        sample = sample.take(sampled.nonzero()[0]).reduced()
    return ContextCounts(names.tolist(), design.terms, window, products, sample)
