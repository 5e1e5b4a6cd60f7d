"""The one routine that makes decisions, compiled when this module is imported.

A table holds equally likely rows of scores for each arm. A decision goes one of four ways: it follows a random
row's ranking; it does so with the holdout's arm or a `min_share` arm pinned to the top; or it shuffles the arms (the
floor). Its propensity is the sum over all rows and ways, so it is exact for any eligible list.

Arms come as packed ids, and decisions leave as packed records, since Python objects would cost more than the work.
"""

import math
from collections.abc import Callable
from struct import Struct
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from stream_bandit import limits
from stream_bandit.arrays import Floats
from stream_bandit.counts.details import LEAST_PREDICTION, LOG_SCALE
from stream_bandit.events import digest

# An arm's id: its column in the table, or one of the two marks below; and its `arm_key`.
ID = Struct("iI")
UNSEEN, UNUSABLE = -1, -2
# A decision: the arm's place in the request's list; whether it is the holdout; its propensity, rate, value and
# prediction, the last two NaN if it has none; and its digest.
RECORD = Struct(f"qq4d{digest.LENGTH}s{32 - digest.LENGTH}x")
# What `decide` returns in place of a number of slots.
NO_USABLE_ARM, BAD_NUMBER = 0, -1
# Whether a request is in the holdout.
BY_CHANCE, OUTSIDE, INSIDE = -1, 0, 1

# The columns of `facts`, which has a row for each column of the table. VALUE is NaN if the arm has none, and
# EDGE is the log of its usual prediction over its requests' typical one.
VALUE, MIN_SHARE, IS_HOLDOUT, RATE, EDGE = FACTS = range(5)
# The entries of `settings`. The table's last SPARES columns are for unseen arms. STANDARD is the prediction at
# which RATE holds, or 0 if that is each request's typical one. The levels of the positions come last.
FLOOR, HOLDOUT, IS_STICKY, SPARES, TRUST, GAP_SCALE, STANDARD, POSITIONS = range(8)
# The columns of `scaling`, which has a row for each numeric feature. A term of -1 is one that the table lacks.
TERM, MISSING_TERM, CENTRE, SCALE = range(4)

# A request's usable arms have the columns of `facts`, and then these.
_PLACE, _COLUMN, _KEY, _TURN, _PREDICTION, _PIN, _WIDTH = range(len(FACTS), len(FACTS) + 7)
# A number further from its mean than this many standard deviations counts as this far.
_FARTHEST = 6.0
# Scores are about 1 at most, so this puts an arm with no value below all that have one.
_UNVALUED = -256.0
# A prediction counts as at least this share of its request's highest.
_LEAST_SHARE = 1e-3
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_MARK, _WORDS = ord(digest.MARK), RECORD.size // 8
_ELIGIBLE, _IN_HOLDOUT, _HAS_VALUES, _KEPT = (
    digest.HOLDOUT_ELIGIBLE,
    digest.IN_HOLDOUT,
    digest.HAS_VALUES,
    digest.KEPT,
)
_MOST_VALUE = limits.REWARD_VALUE

_Array = NDArray[Any]


def _step[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))


def _compiled[Function: Callable[..., Any]](*examples: object) -> Callable[[Function], Function]:
    """For arguments of exactly these types: the result checks none, which saves a third of a small call."""

    def compile_now(function: Function) -> Function:
        types = tuple(map(numba.typeof, examples))
        try:
            dispatcher: Any = numba.njit(error_model="numpy", cache=True)(function)
            return cast(Function, dispatcher.compile(types))
        except RuntimeError, OSError:
            # There is nowhere to keep the machine code, as on a read-only file system.
            dispatcher = numba.njit(error_model="numpy")(function)
            return cast(Function, dispatcher.compile(types))

    return compile_now


@_step
def _usable_arms(facts: Floats, spares: int, ids: bytes) -> tuple[Floats, _Array]:
    """Each usable arm once, and a hash table of their indexes. Unseen arms share the spare columns, each taking
    the rows from another start."""
    words = np.frombuffer(ids, np.int32)
    arms, size = np.empty((len(words) // 2, _WIDTH)), 4
    while size < 2 * len(words):
        size *= 2
    lookup, count, unseen = np.full(size, -1, np.int32), 0, 0
    for place in range(len(words) // 2):
        column, key, turn = np.int64(words[2 * place]), words[2 * place + 1], 0
        slot = _slot_of(key, arms, lookup)
        if column == UNUSABLE or lookup[slot] >= 0:
            continue
        if column == UNSEEN or column >= len(facts) - spares:
            column, turn = np.int64(len(facts) - 1 - unseen % spares), unseen // spares
            unseen += 1
        for fact in range(_PLACE):
            arms[count, fact] = facts[column, fact]
        arms[count, _PLACE], arms[count, _COLUMN], arms[count, _KEY] = place, column, key
        arms[count, _TURN], arms[count, _PREDICTION] = turn, np.nan
        lookup[slot] = count
        count += 1
    return arms[:count], lookup


@_step
def _slot_of(key: int, arms: Floats, lookup: _Array) -> int:
    slot = key & (len(lookup) - 1)
    while lookup[slot] >= 0 and arms[lookup[slot], _KEY] != key:
        slot = (slot + 1) & (len(lookup) - 1)
    return slot


@_step
def _fill(arms: Floats, lookup: _Array, column: int, most: float, packed: bytes) -> bool:
    """`packed` has some ids and then a number for each. False if one is out of range."""
    words, numbers, size = (
        np.frombuffer(packed, np.int32),
        np.frombuffer(packed, np.float64),
        len(packed) // 16,
    )
    for place in range(size):
        if not 0 <= numbers[size + place] <= most:
            return False
        index = lookup[_slot_of(words[2 * place + 1], arms, lookup)]
        if index >= 0:
            arms[index, column] = numbers[size + place]
    return True


@_step
def _set_edges(arms: Floats) -> float:
    """The mean log prediction, or NaN if there are none. An arm that lacks one is taken to have that."""
    highest, total, count = -1.0, 0.0, 0
    for index in range(len(arms)):
        if arms[index, _PREDICTION] > highest:
            highest = arms[index, _PREDICTION]
    if highest < 0:
        return np.nan
    for index in range(len(arms)):
        if arms[index, _PREDICTION] >= 0:
            arms[index, EDGE] = math.log(
                max(arms[index, _PREDICTION], highest * _LEAST_SHARE, LEAST_PREDICTION)
            )
            total += arms[index, EDGE]
            count += 1
    for index in range(len(arms)):
        arms[index, EDGE] = arms[index, EDGE] - total / count if arms[index, _PREDICTION] >= 0 else 0.0
    return total / count


@_step
def _terms_of(scaling: Floats, features: bytes) -> Floats:
    """Rows of a term and its size. `features` has the numbers, NaN if missing, and then each category's term."""
    given = np.frombuffer(features, np.float64)
    terms, count = np.zeros((1 + len(given), 2)), 1
    terms[0, 1] = 1.0
    for feature in range(len(given)):
        term, size = given[feature], 1.0
        if feature < len(scaling) and math.isnan(term):
            term = scaling[feature, MISSING_TERM]
        elif feature < len(scaling):
            size = min(
                max((term - scaling[feature, CENTRE]) / scaling[feature, SCALE], -_FARTHEST), _FARTHEST
            )
            term = scaling[feature, TERM]
        if term >= 0:
            terms[count, 0], terms[count, 1] = term, size
            count += 1
    return terms[:count]


@_step
def _rank(draws: _Array, terms: Floats, arms: Floats, trust: float, slots: int) -> _Array:
    """Slots x rows: each row's best arms, in order. An arm's score is its draw times its value and prediction."""
    rows, highest = draws.shape[2], 0.0
    for index in range(len(arms)):
        if arms[index, VALUE] > highest:
            highest = arms[index, VALUE]
    best, ranking = np.full((slots, rows), -np.inf, np.float32), np.zeros((slots, rows), np.int32)
    # In each row, the arm that is finding its place. The loops over rows become vector instructions.
    scores, placing = np.empty(rows, np.float32), np.empty(rows, np.int32)
    for index in range(len(arms)):
        factor, base = math.exp(trust * arms[index, EDGE]) if arms[index, EDGE] else 1.0, np.float32(0)
        if arms[index, VALUE] > 0:
            factor *= arms[index, VALUE] / highest
        elif highest:
            base = np.float32(_UNVALUED)
        column, size = np.uint32(arms[index, _COLUMN]), np.float32(factor)
        for row in range(rows):
            scores[row], placing[row] = base + size * draws[column, 0, row], index
        for term in range(1, len(terms)):
            line, size = np.uint32(terms[term, 0]), np.float32(factor * terms[term, 1])
            for row in range(rows):
                scores[row] += size * draws[column, line, row]
        if arms[index, _TURN]:
            turn, unturned = int(arms[index, _TURN]), scores.copy()
            for row in range(rows):
                scores[row] = unturned[(row + turn) % rows]
        for slot in range(slots):
            for row in range(rows):
                score, other_score = scores[row], best[slot, row]
                # A store that may change nothing compiles to a masked one, which some processors are very slow at.
                # Hence the arithmetic, and the added zero.
                swap = np.int32(placing[row] - ranking[slot, row]) * np.int32(score > other_score)
                best[slot, row] = (score if score > other_score else other_score) + np.float32(0)
                scores[row] = (other_score if score > other_score else score) + np.float32(0)
                ranking[slot, row] += swap
                placing[row] -= swap
    return ranking


@_step
def _split_traffic(arms: Floats, settings: Floats, group: int) -> tuple[int, float, float, float]:
    """Sets the share for which each arm is pinned to the top. Returns the holdout's arm or -1, and the shares of
    the holdout, the floor and the policy. The share of an arm that is not eligible goes to the policy."""
    held_arm, holdout, rest = -1, 0.0, 1.0
    for index in range(len(arms)):
        if arms[index, IS_HOLDOUT]:
            held_arm, holdout = index, settings[HOLDOUT]
        rest -= arms[index, MIN_SHARE]
    rest, scale = max(rest - holdout, 0.0), 1.0
    if settings[IS_STICKY] and group != BY_CHANCE and holdout:
        # A sticky unit outside the holdout is drawn for only once, so the two groups' impressions are not in the
        # proportion of their shares. Chances are then those within the unit's own group.
        holdout, scale = (1.0, 0.0) if group == INSIDE else (0.0, 1 / (1 - holdout))
    for index in range(len(arms)):
        arms[index, _PIN] = scale * arms[index, MIN_SHARE] + holdout * (index == held_arm)
    floor = min(settings[FLOOR], rest)
    return held_arm, holdout, scale * floor, scale * (rest - floor)


@_step
def _chances(ranking: _Array, arms: Floats, floor: float, policy: float) -> Floats:
    """Slots x arms. An arm keeps its place when one above it is pinned, and drops a place when one below it is."""
    slots, rows = ranking.shape
    chances, wins, pinned = np.empty((slots, len(arms))), np.zeros((slots, len(arms)), np.int32), 0.0
    even, for_a_win = floor / len(arms), policy / rows
    for slot in range(slots):
        for row in range(rows):
            wins[slot, np.uint32(ranking[slot, row])] += 1
        for index in range(len(arms)):
            chances[slot, index] = even + for_a_win * wins[slot, index]
    for index in range(len(arms)):
        chances[0, index] += arms[index, _PIN]
        pinned += arms[index, _PIN]
    if pinned and slots > 1:
        for row in range(rows):
            above = 0.0
            for slot in range(1, slots):
                above += arms[ranking[slot - 1, row], _PIN]
                chances[slot, ranking[slot, row]] += above / rows
                chances[slot, ranking[slot - 1, row]] += max(pinned - above, 0.0) / rows
    return chances


@_step
def _uniform(state: NDArray[np.uint64]) -> float:
    """The next number in [0, 1) from SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@_step
def _draw_slate(
    slate: _Array, ranking: _Array, arms: Floats, top: int, lot: float, floor: float, state: _Array
) -> None:
    """`top` is the holdout's arm if it is to be shown, or else -1. `lot` picks among the other ways."""
    slots, rows = ranking.shape
    if top < 0 and lot < floor:
        for index in range(len(arms)):
            other = int(_uniform(state) * (index + 1))
            slate[index] = slate[other]
            slate[other] = index
        return
    for index in range(len(arms)):
        if top < 0 and floor <= lot < floor + arms[index, MIN_SHARE]:
            top = index
        floor += arms[index, MIN_SHARE]
    row, filled = int(_uniform(state) * rows), int(top >= 0)
    slate[0] = top
    for slot in range(slots):
        if ranking[slot, row] != top and filled < slots:
            slate[filled] = ranking[slot, row]
            filled += 1


@_step
def _draw_rival(chances: Floats, shown: int, state: _Array) -> int:
    """Another arm, in proportion to its chance of the same slot; -1 if none has any."""
    lot, rival = _uniform(state) * (1 - chances[shown]), -1
    for index in range(len(chances)):
        if index != shown and chances[index] > 0 and lot >= 0:
            rival, lot = index, lot - chances[index]
    return rival


@_step
def _context_factor(means: _Array, terms: Floats, arms: Floats, index: int) -> float:
    """What the context makes of the arm's rate: 1 in an experiment without features."""
    total = 0.0
    for term in range(len(terms)):
        total += means[int(arms[index, _COLUMN]), int(terms[term, 0])] * terms[term, 1]
    return max(total, _LEAST_SHARE)


@_step
def _write_digest(
    text: _Array, rival: int, odds: float, size: int, flags: int, typical: float, gap: float
) -> None:
    """In the order of `digest.FIELDS`."""
    text[0], at = _MARK, 1
    mean = 0 if math.isnan(typical) else _scaled(typical) - 1
    for field, digits in (rival, 8), (_scaled(odds), 4), (size, 4), (flags, 2), (mean, 4), (_scaled(gap), 4):
        for digit in range(digits):
            text[at + digit] = _HEX[field >> 4 * (digits - 1 - digit) & 15]
        at += digits


@_step
def _scaled(log: float) -> int:
    return round(min(max(log, -30.0), 30.0) * LOG_SCALE)


_DRAWS, _MEANS = np.empty((1, 1, 1), np.float32), np.empty((1, 1), np.float32)
_MATRIX, _VECTOR = np.empty((1, 1)), np.empty(1)


@_compiled(_DRAWS, _MATRIX, _VECTOR, b"", 1)
def chances_of(draws: _Array, facts: Floats, settings: Floats, ids: bytes, slots: int) -> Floats:
    """Slots x the distinct, usable `ids`: the chances by which `decide` would draw."""
    arms = _usable_arms(facts, int(settings[SPARES]), ids)[0]
    ranking = _rank(draws, _terms_of(facts[:0], ids[:0]), arms, settings[TRUST], min(slots, len(arms)))
    _, _, floor, policy = _split_traffic(arms, settings, BY_CHANCE)
    return _chances(ranking, arms, floor, policy)


@_compiled(_DRAWS, _MEANS, _MATRIX, _MATRIX, _VECTOR, b"", b"", b"", b"", 1.0, 1, 1, 1.0, bytearray())
def decide(
    draws: _Array,
    means: _Array,
    scaling: Floats,
    facts: Floats,
    settings: Floats,
    ids: bytes,
    values: bytes,
    predictions: bytes,
    features: bytes,
    level: float,
    group: int,
    slots: int,
    seed: float,
    out: bytearray,
) -> int:
    """Writes as many slates as `out` has room for, and returns their length: `slots`, or the usable arms if fewer.

    `draws` is columns x terms x rows, and `means` is columns x terms. `level` is the placement's, `group` says
    whether the request is in the holdout, and `seed` is a random number in [0, 1)."""
    # 1. The arms, with what the request says of each.
    arms, lookup = _usable_arms(facts, int(settings[SPARES]), ids)
    if not (
        _fill(arms, lookup, VALUE, _MOST_VALUE, values) and _fill(arms, lookup, _PREDICTION, 1.0, predictions)
    ):
        return BAD_NUMBER
    if not len(arms):
        return NO_USABLE_ARM
    slates, slots = len(out) // (8 * _WORDS * slots), min(slots, len(arms))
    typical, terms, trust = _set_edges(arms), _terms_of(scaling, features), settings[TRUST]
    if settings[STANDARD] and not math.isnan(typical):
        level *= math.exp(typical) / settings[STANDARD]

    # 2. Each arm's chance of each slot.
    ranking = _rank(draws, terms, arms, trust, slots)
    held_arm, holdout, floor, policy = _split_traffic(arms, settings, group)
    chances = _chances(ranking, arms, floor, policy)
    shared_flags = _ELIGIBLE * (held_arm >= 0) | _KEPT * (holdout == 1 and settings[IS_STICKY] > 0)
    for index in range(len(arms)):
        shared_flags |= _HAS_VALUES * (arms[index, VALUE] >= 0)

    # 3. Slates drawn by those chances, with a rival for each slot.
    state, slate = np.full(1, np.uint64(seed * 2.0**53)), np.zeros(len(arms), np.int32)
    integers, numbers = np.frombuffer(out, np.int64), np.frombuffer(out, np.float64)
    text = np.frombuffer(out, np.uint8)
    for number in range(slates):
        is_held = held_arm >= 0 and (_uniform(state) < holdout if group == BY_CHANCE else group == INSIDE)
        lot = _uniform(state) * (1 - settings[HOLDOUT] * (held_arm >= 0))
        own_floor = floor * (1 - settings[HOLDOUT] * (held_arm >= 0 and not holdout))
        _draw_slate(slate, ranking, arms, held_arm if is_held else -1, lot, own_floor, state)
        for slot in range(slots):
            shown, at = slate[slot], (number * slots + slot) * _WORDS
            chance, context = min(chances[slot, shown], 1.0), _context_factor(means, terms, arms, shown)
            position = settings[min(POSITIONS + slot, len(settings) - 1)]
            rate = arms[shown, RATE] * context * math.exp(trust * arms[shown, EDGE]) * level * position
            integers[at], integers[at + 1] = arms[shown, _PLACE], is_held and slot == 0
            numbers[at + 2], numbers[at + 3] = chance, rate
            numbers[at + 4], numbers[at + 5] = arms[shown, VALUE], arms[shown, _PREDICTION]

            rival, key, odds, gap = _draw_rival(chances[slot], shown, state), 0, 0.0, 0.0
            if rival >= 0 and chance < 1:
                key, odds = int(arms[rival, _KEY]), math.log((1 - chance) / (1 - chances[slot, rival]))
                gap = settings[GAP_SCALE] * (arms[shown, EDGE] - arms[rival, EDGE])
                gap += math.log(context / _context_factor(means, terms, arms, rival))
            flags = shared_flags | _IN_HOLDOUT * is_held
            _write_digest(text[8 * (at + 6) :], key, odds, len(arms), flags, typical, gap)
    return slots
