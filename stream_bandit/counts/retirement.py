"""Takes idle arms, segments and placements out of an experiment's counts, so that they stay as large as what is
active. Every sum is kept, under a stand-in's name."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec.structs import replace

from stream_bandit import limits
from stream_bandit.arrays import Bools, Floats, Ints, sum_by, sum_by_key
from stream_bandit.counts import buckets, columns
from stream_bandit.counts.pairs import FIELD, Pairs, nodes_of
from stream_bandit.counts.places import POOLED
from stream_bandit.counts.table import OTHER, Cell, Counts, pack_keys, unpack_keys
from stream_bandit.times import DAY

# The arm that stands for all retired ones.
RETIRED = "(retired)"
# They have counts, but are no arms: nothing may learn, serve or rank them.
STAND_INS = (OTHER, RETIRED)
# A column of RETIRED: how many arms with propensities it stands for in that bucket and stratum.
MERGED_ARMS = "merged_arms"

# Consumers admit names each by itself and by the hour, so counts may hold this many times a limit.
_SLACK = 2
# Merged placements share one level, which flatters the arms of the better ones. So the largest stay apart.
_IDLE_PLACEMENTS_KEPT = 16
_TOTALS = (
    *(columns.IMPRESSIONS, columns.CLICKS, columns.REWARD, columns.EARNED, columns.outcome_column("")),
    *(columns.CONVERSIONS, columns.CONVERSION_VALUE, columns.DISCOUNTED_CLICKS),
)


def retire(counts: Counts, window: int, spared: Collection[str]) -> tuple[Counts, Counts | None]:
    """The counts that stay, which are `counts` itself if nothing is idle, and the retired arms' daily totals.

    `counts` are folded. The `spared` arms stay however idle they are."""
    counts = _without_unplaced_rivals(counts)

    # 1. What has been idle, or is the least busy of too many.
    cell, start, shown = counts.column(columns.IMPRESSIONS)
    cell, start, shown = cell[shown > 0], start[shown > 0], shown[shown > 0]
    since, size = _active_since(start, counts.folded_at - window), len(counts.cells)
    faded = shown * np.exp2(np.maximum((start - start.max(initial=0)) / DAY, -500))
    busyness = sum_by(cell, faded * (start >= since), size)
    if busyness.all() and size <= _SLACK * limits.PLACEMENTS:
        return counts, None
    learned = sum_by(cell, shown, size) * [one.arm not in STAND_INS for one in counts.cells]
    arms, segments, placements = (
        [getattr(one, kind) for one in counts.cells] for kind in ("arm", "segment", "placement")
    )
    arms_out = _leaving(arms, busyness, limits.UNLISTED_ARMS, {*spared, *STAND_INS})
    segments_out = _leaving(segments, busyness, limits.SEGMENTS, {"", OTHER})
    placements_out = _leaving(placements, busyness, limits.PLACEMENTS, {"", OTHER, POOLED}, learned)
    if not (arms_out | segments_out | placements_out).any():
        return counts, None

    # 2. Their cells merge into those of the stand-ins.
    cells = [
        replace(
            one,
            arm=RETIRED if arm else one.arm,
            segment=OTHER if segment else one.segment,
            placement=OTHER if placement else one.placement,
        )
        for one, arm, segment, placement in zip(
            counts.cells, arms_out.tolist(), segments_out.tolist(), placements_out.tolist(), strict=True
        )
    ]
    staying = _regrouped(counts, cells)
    if counts.pairs:
        gone = nodes_of((counts.cells[at].segment, arms[at]) for at in (arms_out | segments_out).nonzero()[0])
        staying.pairs = _without_nodes(counts.pairs, gone, _nodes(staying), since)
    if counts.places and (arms_out | segments_out).any():
        old, new = (nodes_of((one.segment, one.arm) for one in some) for some in (counts.cells, cells))
        staying.places = counts.places.with_nodes_merged(old, new)
    if not arms_out.any():
        return staying, None
    staying.add(_merged_arms(counts, cells, arms_out))
    return staying, totals_by_arm(_among(counts, arms_out), DAY)


def of_arms(counts: Counts, without: Collection[str] = STAND_INS) -> Counts:
    """The counts that can be learned from."""
    wanted = [cell.arm not in without for cell in counts.cells]
    return counts if all(wanted) else _among(counts, np.array(wanted))


def undiscounted(counts: Counts) -> Counts:
    wanted = [not cell.discounted for cell in counts.cells]
    return counts if all(wanted) else _among(counts, np.array(wanted))


def totals_by_arm(counts: Counts, width: int | None) -> Counts:
    """The columns that reports total, with one cell for each arm, in buckets of this width or else in one."""
    column, cell, start = unpack_keys(counts.keys)
    is_total = np.array([name.startswith(_TOTALS) for name in counts.columns], np.bool_)
    wanted = is_total[column]
    start = start[wanted] // width * width if width else np.full(wanted.sum(), buckets.EARLIER)
    keys = pack_keys((is_total.cumsum() - 1)[column[wanted]], cell[wanted], start)
    names = [name for name in counts.columns if name.startswith(_TOTALS)]
    table = Counts(counts.cells, names, keys, counts.values[wanted])
    table = _regrouped(table, [Cell(one.arm) for one in counts.cells])
    present = table.values != 0
    table.keys, table.values = table.keys[present], table.values[present]
    return _among(table, np.bincount(unpack_keys(table.keys)[1], minlength=len(table.cells)) > 0)


def _active_since(starts: Ints, closed_until: int) -> int:
    """Days without traffic do not count, so an experiment that is switched off forgets nothing."""
    days = np.unique(starts // DAY)
    # The newest day is not over. A day before windows close is ample for any `grace` that is in use.
    return (
        min(int(days[-limits.IDLE_DAYS - 1]), closed_until // DAY - 1) * DAY
        if len(days) > limits.IDLE_DAYS
        else 0
    )


def _leaving(
    names: list[str], busyness: Floats, limit: int, exempt: set[str], sizes: Floats | None = None
) -> Bools:
    """By cell. With `sizes`, the largest of the idle stay."""
    indexes = {name: index for index, name in enumerate(dict.fromkeys(names))}
    name = np.fromiter(map(indexes.__getitem__, names), np.int64, len(names))
    busyness = sum_by(name, busyness, len(indexes))
    may_leave = np.array([one not in exempt for one in indexes], np.bool_)
    leaving = may_leave & (busyness == 0)
    if len(active := (may_leave & ~leaving).nonzero()[0]) > _SLACK * limit:
        leaving[active[(-busyness[active]).argsort(kind="stable")[limit:]]] = True
    if sizes is not None:
        sizes = sum_by(name, sizes, len(indexes)) * (may_leave & (busyness == 0))
        leaving[(-sizes).argsort(kind="stable")[: min(np.count_nonzero(sizes), _IDLE_PLACEMENTS_KEPT)]] = (
            False
        )
    return np.asarray(leaving[name])


def _among(counts: Counts, wanted: Bools) -> Counts:
    """Only these cells. Leaving some out keeps the keys in order."""
    column, cell, start = unpack_keys(counts.keys)
    kept, part = wanted[cell], counts.copy()
    part.cells = [counts.cells[index] for index in wanted.nonzero()[0].tolist()]
    part.keys = pack_keys(column, (wanted.cumsum() - 1)[cell], start)[kept]
    part.values = counts.values[kept]
    return part


def _regrouped(counts: Counts, cells: Sequence[Cell]) -> Counts:
    """Each cell's sums go to the one in its place in `cells`."""
    indexes: dict[Cell, int] = {}
    index = np.array([indexes.setdefault(one, len(indexes)) for one in cells], np.int64)
    column, cell, start = unpack_keys(counts.keys)
    merged = counts.copy()
    merged.cells = list(indexes)
    merged.keys, merged.values = sum_by_key(pack_keys(column, index[cell], start), counts.values)
    return merged


def _merged_arms(counts: Counts, cells: list[Cell], arms_out: Bools) -> Counts:
    """The check that every arm was in every request needs to know how many arms a sum of 1/p is over."""
    cell, start, logged = counts.column(columns.LOGGED)
    wanted = arms_out[cell] & (logged > 0)
    cell, start = cell[wanted], start[wanted]
    rounds: dict[Cell, int] = {}
    alike = (replace(one, holdout=False, kept=False, valued=None) for one in counts.cells)
    in_round = np.array([rounds.setdefault(one, len(rounds)) for one in alike], np.int64)
    firsts = np.unique(pack_keys(0, in_round[cell], start), return_index=True)[1]
    if not len(firsts):
        return Counts()
    return _regrouped(
        Counts.of(cells, cell[firsts], start[firsts], {MERGED_ARMS: np.ones(len(firsts))}), cells
    )


def _without_nodes(pairs: Pairs, gone: Ints, kept: Ints, since: int) -> Pairs | None:
    """An arm that stays keeps what it won from a retired one, and lost to it, as if against the field."""
    sides, kept = np.array([pairs.shown, pairs.rival]), np.append(kept, FIELD)
    is_direct = (sides != FIELD).all(0)
    if (restated := is_direct & np.isin(sides, gone).any(0) & np.isin(sides, kept).any(0)).any():
        pairs = pairs.against_field(restated)
        sides = np.array([pairs.shown, pairs.rival])
    # A rival that has no counts may yet be shown, but not one that has had none for so long.
    is_known = np.isin(sides, kept) | (~np.isin(sides, gone) & (pairs.end > since))
    wanted = is_known[0] & is_known[1]
    return pairs.take(wanted) if wanted.any() else None


def _without_unplaced_rivals(counts: Counts) -> Counts:
    """An arm that has no place loses as a rival under its own name, but wins under OTHER. Kept, those losses would
    count against it once it has one."""
    if not counts.pairs or not any(cell.arm == OTHER for cell in counts.cells):
        return counts
    pairs = counts.pairs.among(_nodes(counts))[0]
    if len(pairs.start) < len(counts.pairs.start):
        counts = counts.copy()
        counts.pairs = pairs if len(pairs.start) else None
    return counts


def _nodes(counts: Counts) -> Ints:
    return nodes_of((cell.segment, cell.arm) for cell in counts.cells if cell.arm not in STAND_INS)
