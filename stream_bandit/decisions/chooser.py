"""Makes the decisions of one experiment, from its newest posterior."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from random import Random

import numpy as np

from stream_bandit import limits
from stream_bandit.decisions.budget import FEWEST_ROWS, DrawBudget
from stream_bandit.decisions.identity import new_id, unit_fraction
from stream_bandit.decisions.lineup import Eligible, Lineup
from stream_bandit.decisions.lottery import Lottery
from stream_bandit.decisions.requests import Requested, as_requested, declared_context
from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.decisions.single import draw_slate, draw_top
from stream_bandit.decisions.stock import Stock
from stream_bandit.decisions.table import Contest, Table
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.times import SECOND

# No real segment has this name, since each holds an equals sign.
UNSEEN_SEGMENT = "unseen"

_REVIEW_EVERY = 10
_STALE_AT_MOST = SECOND
_IDLE_AFTER = 10 * SECOND
_USES_PER_ROW = 16
# What a stock costs, in single draws of one slot. A slate costs about the square of its slots.
_DRAWS_PER_STOCK = 32
# Bounds the memory of a deck's stocks: the arms in their lists, and a charge for each one's own parts.
_DECK_WEIGHT = 20_000
_STOCK_WEIGHT = 10

# The eligible arms as requested, the slots, and whether the unit is in the holdout.
_Kind = tuple[Requested, int, bool | None]


class _Deck:
    """One segment's table, drawn on first use, and a stock for each kind of request that keeps coming."""

    def __init__(self, segment: str, posterior: Posterior, lineup: Lineup, now: float) -> None:
        self.segment = segment
        self.posterior = posterior
        self.lineup = lineup
        self.drawn_at = now
        # Between these times it is used without a second look.
        self.reviewed_at = self.review_by = 0.0
        self.table: Table | None = None
        self.stocks: dict[_Kind, Stock] = {}
        self.sightings: dict[_Kind, int] = {}
        self.weight = 0
        self.uses = 0
        # What it has spent on requests that named an arm which its table lacks.
        self.cells_aside = 0


class Chooser:
    """Safe with threads. A changed definition needs a new Chooser."""

    def __init__(
        self, stored: StoredExperiment, posterior: Posterior, budget: DrawBudget, rng: np.random.Generator
    ) -> None:
        self.stored = stored
        self.experiment = experiment = stored.definition
        self.payloads = {arm.name: arm.payload for arm in experiment.arms}
        # Plain attributes are read faster than a definition's.
        self._name, self._segment_by = experiment.name, experiment.segment_by
        self._auto_arms = experiment.auto_arms
        self._holdout_share = experiment.holdout.share if experiment.holdout else 0.0
        self._segment_of = lru_cache(limits.SEGMENTS, typed=True)(
            lambda **facts: experiment.segment_of(facts)
        )
        self._budget = budget
        self._rng = rng
        self._random = Random(rng.bytes(16))
        self._lineup: Lineup | None = None
        self._decks: dict[str, _Deck] = {}
        # When it holds, the arms as they were given, and what is drawn for them.
        self._last: tuple[float, float, object, Iterator[Decision]] = 0.0, 0.0, None, iter(())
        self.follow(posterior)

    def follow(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._seen_segments = set(posterior.segments)

    def decide(
        self,
        now: float,
        arms: Sequence[str | int] | None = None,
        context: Context | None = None,
        unit: str | int | None = None,
        slots: int = 1,
        count: int = 1,
    ) -> list[Decision]:
        """`count` slates of `slots` arms, or of all usable arms if there are fewer. Raises InvalidInput."""
        segment, declared = WHOLE, None
        if self._segment_by:
            declared = declared_context(self._segment_by, context or {})
            segment = self._segment_of(**declared)
            # These all get the same belief, so a field with endless values costs one table.
            if segment not in self._seen_segments:
                segment = UNSEEN_SEGMENT
        deck = self._decks.get(segment)
        if deck is None or not deck.reviewed_at <= now < deck.review_by:
            deck = self._review(segment, now)
        kind = (as_requested(arms), slots, None if unit is None else self._is_in_holdout(unit))
        try:
            stock = deck.stocks.get(kind)
        except TypeError:
            stock = None  # Not a list of names, which the lineup is about to say.
        if stock is None:
            decisions = self._decide_unstocked(deck, kind, count, now)
        elif count == 1 == slots and (ready := next(stock.ready, None)) is not None:
            decisions = [ready]
        else:
            decisions = self._take(deck, stock, count)
            if segment == WHOLE and kind[1:] == (1, None):
                given = list(arms) if type(arms) is list else kind[0]
                self._last = deck.reviewed_at, deck.review_by, given, stock.ready
        if declared:
            for decision in decisions:
                decision.context = declared
        return decisions

    def repeat_last(self, now: float, arms: Sequence[str | int] | None) -> Decision | None:
        """What `decide` would give for these arms alone, if the stock that was last drawn for has it ready:
        the short way, for callers that count nanoseconds."""
        since, until, given, ready = self._last
        return (
            next(ready, None)
            if since <= now < until and type(arms) is type(given) and arms == given
            else None
        )

    def forget_idle(self, now: int) -> None:
        decks = self._decks.copy().items()
        self._decks = {segment: deck for segment, deck in decks if now - deck.reviewed_at < _IDLE_AFTER}
        if self._lineup:
            self._lineup.forget_lists()

    def _is_in_holdout(self, unit: str | int) -> bool | None:
        return unit_fraction(self._name, unit) < self._holdout_share if self._holdout_share else None

    def _lineup_at(self, now: float) -> Lineup:
        lineup = self._lineup
        if lineup is None or not lineup.since <= now < lineup.until:
            lineup = self._lineup = Lineup(self.experiment, int(now))
        return lineup

    def _review(self, segment: str, now: float) -> _Deck:
        deck, lineup = self._decks.get(segment), self._lineup_at(now)
        if deck is None or deck.lineup is not lineup or not self._is_good(deck, now):
            deck = self._decks[segment] = _Deck(segment, self.posterior, lineup, now)
        deck.reviewed_at, deck.review_by = now, float(min(now + _REVIEW_EVERY, lineup.until))
        return deck

    def _is_good(self, deck: _Deck, now: float) -> bool:
        if deck.table is None or now < deck.drawn_at:
            return False
        may_wait = now - deck.drawn_at < _STALE_AT_MOST
        if deck.posterior is not self.posterior:
            return may_wait and self._budget.share_left(now) < 0
        # Redrawing a worn table comes second to following a new posterior.
        return deck.uses < _USES_PER_ROW * deck.table.rows or (may_wait and self._budget.share_left(now) < 1)

    def _decide_unstocked(self, deck: _Deck, kind: _Kind, count: int, now: float) -> list[Decision]:
        requested, slots, in_holdout = kind
        eligible, table = deck.lineup.eligible(requested), deck.table
        if table is None or (self._auto_arms and not all(map(table.columns.__contains__, eligible.arms))):
            table = self._table_with(deck, eligible.arms, now)
        if deck.weight > _DECK_WEIGHT:
            deck.stocks, deck.sightings, deck.weight = {}, {}, 0
        deck.sightings[kind] = sightings = deck.sightings.get(kind, 0) + 1
        deck.weight += len(requested or ()) if sightings == 1 else 0
        if count == 1 and sightings * slots * slots < _DRAWS_PER_STOCK:
            deck.uses += 1
            if slots == 1:
                return [self._draw_top(table.contest(eligible.arms), eligible, in_holdout)]
            return self._draw_slate(table, eligible, slots, in_holdout)
        stock = deck.stocks[kind] = self._new_stock(table, eligible, slots, in_holdout)
        deck.weight += _STOCK_WEIGHT + (slots > 1) * (table.rows + len(eligible.arms)) * slots // 40
        return self._take(deck, stock, count)

    def _take(self, deck: _Deck, stock: Stock, count: int) -> list[Decision]:
        before = stock.drawn
        decisions = stock.take(count)
        deck.uses += stock.drawn - before
        return decisions

    def _draw_top(self, contest: Contest, eligible: Eligible, in_holdout: bool | None) -> Decision:
        arm, chance, is_held = draw_top(contest, eligible.arms, eligible.mixture, in_holdout, self._random)
        return Decision(
            new_id(), self._name, arm, chance, 0, self.payloads.get(arm), is_held, eligible.digest
        )

    def _draw_slate(
        self, table: Table, eligible: Eligible, slots: int, in_holdout: bool | None
    ) -> list[Decision]:
        scores = table.scores_of(eligible.arms)
        slate, chances, is_held = draw_slate(scores, eligible.mixture, slots, in_holdout, self._random)
        decisions = []
        for position, index in enumerate(slate):
            arm = eligible.arms[index]
            fields = arm, chances[position], position, self.payloads.get(arm), is_held and position == 0
            decisions.append(Decision(new_id(), self._name, *fields, eligible.digest))
        return decisions

    def _new_stock(self, table: Table, eligible: Eligible, slots: int, in_holdout: bool | None) -> Stock:
        lottery = Lottery(table, eligible.arms, eligible.mixture, slots)
        return Stock(self._name, lottery, self.payloads, eligible.digest, in_holdout, self._rng)

    def _table_with(self, deck: _Deck, arms: Sequence[str], now: float) -> Table:
        """Scores from two tables cannot be compared, so a newly named arm needs a whole new one. Until
        waiting has cost as much as that would, each such request gets a small table of its own."""
        if deck.table and deck.cells_aside < deck.table.rows * len(deck.table.columns):
            deck.cells_aside += self._budget.cost_of(FEWEST_ROWS * len(arms))
            return self._draw_table(deck, arms, FEWEST_ROWS)
        wanted = sorted(deck.lineup.arms.union(arms))
        deck.table = table = self._draw_table(deck, wanted, self._budget.rows_for(len(wanted), now))
        deck.cells_aside = 0
        return table

    def _draw_table(self, deck: _Deck, arms: Sequence[str], rows: int) -> Table:
        self._budget.spend(rows * len(arms))
        return Table(arms, deck.posterior.scores(self.experiment, arms, deck.segment, rows, self._rng))
