"""Makes the decisions of one experiment, from its newest posterior."""

import random
from collections.abc import Sequence

import numpy as np

from stream_bandit import limits
from stream_bandit.decisions.budget import FEWEST_ROWS, DrawBudget
from stream_bandit.decisions.identity import eligible_digest, new_ids, unit_fraction
from stream_bandit.decisions.lottery import Lottery, draw_once
from stream_bandit.decisions.mixture import mixture_of
from stream_bandit.decisions.requests import (
    Eligible,
    Requested,
    as_requested,
    declared_context,
    eligible_among,
    not_names,
)
from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.decisions.stock import Stock
from stream_bandit.decisions.table import Table, Winners
from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.times import MINUTE, SECOND

# No real segment has this name, since each holds an equals sign.
UNSEEN_SEGMENT = "unseen"

_REVIEW_EVERY = 10
_STALE_AT_MOST = SECOND
_IDLE_AFTER = 10 * SECOND
_USES_PER_ROW = 16
# A stock costs about as much as this many single draws.
_SIGHTINGS_TO_STOCK = 8
# Bounds the memory of a deck's stocks: the arms in their lists, and a charge for each one's own parts.
_DECK_WEIGHT = 100_000
_STOCK_WEIGHT = 50

# The eligible arms as requested, the slots, and whether the unit is in the holdout.
_Kind = tuple[Requested, int, bool | None]


class _Deck:
    """One segment's table, drawn on first use, and a stock for each kind of request that it has served."""

    def __init__(self, segment: str, posterior: Posterior, now: int, live_until: float) -> None:
        self.segment = segment
        self.posterior = posterior
        self.drawn_at = now
        # Between these times it is used without a second look. Floats compare faster than large integers.
        self.reviewed_at = self.review_by = 0.0
        self.live_until = live_until
        self.table: Table | None = None
        self.stocks: dict[_Kind, Stock] = {}
        self.sightings: dict[_Kind, int] = {}
        self.weight = 0
        self.uses = 0


class Chooser:
    """Safe with threads. A changed definition needs a new Chooser."""

    def __init__(
        self, stored: StoredExperiment, posterior: Posterior, budget: DrawBudget, rng: np.random.Generator
    ) -> None:
        self.stored = stored
        self.experiment = experiment = stored.definition
        self.payloads = {arm.name: arm.payload for arm in experiment.arms}
        self._segment_by = experiment.segment_by
        self._budget = budget
        self._rng = rng
        self._random = random.Random(rng.bytes(16)).random
        self._decks: dict[str, _Deck] = {}
        # With `arms: auto`, the arms that requests have named lately.
        self._named: set[str] = set()
        self._named_since = 0
        self.follow(posterior)

    def follow(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._seen_segments = set(posterior.segments)

    def decide(
        self,
        now: int,
        arms: Sequence[str | int] | None = None,
        context: Context | None = None,
        unit: str | int | None = None,
        slots: int = 1,
        count: int = 1,
    ) -> list[Decision]:
        """`count` slates of `slots` arms, or of all usable arms if there are fewer. Raises InvalidInput."""
        segment = WHOLE
        if self._segment_by:
            context = declared_context(self._segment_by, context)
            segment = self.experiment.segment_of(context)
            # These all get the same belief, so a field with endless values costs one table.
            if segment not in self._seen_segments:
                segment = UNSEEN_SEGMENT
        deck = self._decks.get(segment)
        if deck is None or not deck.reviewed_at <= now < deck.review_by:
            deck = self._review(segment, now)
        in_holdout = None if unit is None else self._is_in_holdout(unit)
        kind = (as_requested(arms), slots, in_holdout)
        try:
            stock = deck.stocks.get(kind)
        except TypeError:
            raise not_names() from None
        deck.uses += count
        if stock is None:
            decisions = self._decide_unstocked(deck, kind, count, now)
        elif count == slots == 1 and (ready := next(stock.ready, None)):
            decisions = [ready]
        else:
            decisions = stock.take(count)
        if self._segment_by:
            for decision in decisions:
                decision.context = context
        return decisions

    def take_ready(self, now: float, arms: Sequence[str | int] | None) -> Decision | None:
        """What `decide` would give for no unit and one slot, if that is already drawn: the short way, for
        callers that count nanoseconds."""
        deck = self._decks.get(WHOLE)
        if deck is None or not deck.reviewed_at <= now < deck.review_by or type(arms) is str:
            return None
        try:
            stock = deck.stocks.get((None if arms is None else tuple(arms), 1, None))
        except TypeError:
            return None
        if stock is None:
            return None
        deck.uses += 1
        return next(stock.ready, None)

    def forget_idle(self, now: int) -> None:
        decks = self._decks.copy().items()
        self._decks = {segment: deck for segment, deck in decks if now - deck.reviewed_at < _IDLE_AFTER}
        if now - self._named_since > 5 * MINUTE:
            self._named, self._named_since = set(), now

    def _is_in_holdout(self, unit: str | int) -> bool | None:
        holdout = self.experiment.holdout
        return None if holdout is None else unit_fraction(self.experiment.name, str(unit)) < holdout.share

    def _review(self, segment: str, now: int) -> _Deck:
        deck = self._decks.get(segment)
        if deck is None or not self._is_good(deck, now):
            live_until = self.experiment.next_scheduled_change(now)
            deck = self._decks[segment] = _Deck(segment, self.posterior, now, live_until)
        deck.reviewed_at, deck.review_by = float(now), float(min(now + _REVIEW_EVERY, deck.live_until))
        return deck

    def _is_good(self, deck: _Deck, now: int) -> bool:
        if deck.table is None or not deck.drawn_at <= now < deck.live_until:
            return False
        may_wait = now - deck.drawn_at < _STALE_AT_MOST
        if deck.posterior is not self.posterior:
            return may_wait and self._budget.share_left(now) < 0
        # Redrawing a worn table comes second to following a new posterior.
        return deck.uses < _USES_PER_ROW * deck.table.rows or (may_wait and self._budget.share_left(now) < 1)

    def _decide_unstocked(self, deck: _Deck, kind: _Kind, count: int, now: int) -> list[Decision]:
        requested, slots, in_holdout = kind
        table, eligible = self._table_and_eligible(deck, requested, now)
        if deck.weight > _DECK_WEIGHT:
            deck.stocks, deck.sightings, deck.weight = {}, {}, 0
        deck.weight += len(requested or eligible.arms)
        deck.sightings[kind] = sightings = deck.sightings.get(kind, 0) + 1
        if count == slots == 1 and sightings < _SIGHTINGS_TO_STOCK:
            return [self._draw_once(table, eligible, in_holdout)]
        stock = deck.stocks[kind] = self._new_stock(table, eligible, slots, in_holdout)
        deck.weight += (
            _STOCK_WEIGHT + (slots > 1) * (table.rows + len(eligible.arms)) * stock.lottery.slots // 8
        )
        return stock.take(count)

    def _draw_once(self, table: Table | Winners, eligible: Eligible, in_holdout: bool | None) -> Decision:
        arms, mixture, digest = eligible
        arm, propensity, is_held = draw_once(table, arms, mixture, in_holdout, self._random)
        payload = self.payloads.get(arm)
        return Decision(new_ids(1)[0], self.experiment.name, arm, propensity, 0, payload, is_held, digest)

    def _new_stock(self, table: Table, eligible: Eligible, slots: int, in_holdout: bool | None) -> Stock:
        if slots > 1 and self.experiment.sticky:
            raise InvalidInput("slots: a sticky experiment fills one slot")
        lottery = Lottery(table, eligible.arms, eligible.mixture, slots)
        return Stock(self.experiment.name, lottery, self.payloads, eligible.digest, in_holdout, self._rng)

    def _table_and_eligible(self, deck: _Deck, requested: Requested, now: int) -> tuple[Table, Eligible]:
        experiment, table = self.experiment, deck.table
        # A table holds only usable arms, so a list of its arms needs no other check.
        if table and requested is None and not experiment.auto_arms:
            return table, Eligible(table.arms, mixture_of(experiment, table.arms), None)
        if table and requested and len(table.columns.keys() & requested) == len(requested):
            return table, Eligible(requested, mixture_of(experiment, requested), eligible_digest(requested))
        eligible = eligible_among(experiment, requested, now)
        return self._table_for(deck, eligible.arms, now), eligible

    def _table_for(self, deck: _Deck, arms: Sequence[str], now: int) -> Table:
        """Scores from two tables cannot be compared, so a newly named arm needs a whole new one."""
        table = deck.table
        if table and all(map(table.columns.__contains__, arms)):
            return table
        if self.experiment.auto_arms:
            if len(self._named) < limits.UNLISTED_ARMS:
                self._named.update(arms)
            if table and self._budget.share_left(now) < 0.5:
                return self._draw_table(deck, arms, FEWEST_ROWS)
        wanted = list(dict.fromkeys([*self.experiment.live_arms(now), *arms, *self._named]))
        deck.table = table = self._draw_table(deck, wanted, self._budget.rows_for(len(wanted), now))
        return table

    def _draw_table(self, deck: _Deck, arms: Sequence[str], rows: int) -> Table:
        self._budget.spend(rows * len(arms))
        return Table(arms, deck.posterior.scores(self.experiment, arms, deck.segment, rows, self._rng))
