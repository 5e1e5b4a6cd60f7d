"""Makes the decisions of one experiment, from its newest posterior.

The lineup says which arms a request may be given, the deck holds a segment's table, and the dealer draws from it.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from stream_bandit import limits
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.dealer import Dealer
from stream_bandit.decisions.deck import Deck
from stream_bandit.decisions.identity import unit_fraction
from stream_bandit.decisions.lineup import Lineup
from stream_bandit.decisions.requests import as_requested, declared_context
from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.times import SECOND

# No real segment has this name, since each holds an equals sign.
UNSEEN_SEGMENT = "unseen"

_REVIEW_EVERY = 10
_IDLE_AFTER = 10 * SECOND


class Chooser:
    """Safe with threads. A changed definition needs a new Chooser."""

    def __init__(
        self, stored: StoredExperiment, posterior: Posterior, budget: DrawBudget, rng: np.random.Generator
    ) -> None:
        self.stored = stored
        self.experiment = experiment = stored.definition
        self._segment_by = experiment.segment_by
        self._segment_of = lru_cache(limits.SEGMENTS, typed=True)(lambda **said: experiment.segment_of(said))
        self._holdout_share = experiment.holdout.share if experiment.holdout else 0.0
        self._budget = budget
        self._dealer = Dealer(experiment, rng)
        self._lineup: Lineup | None = None
        self._decks: dict[str, Deck] = {}
        # For `repeat_last`: from when and until when it holds, the arms as given, and their ready decisions.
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
            decisions = deck.deal(kind, count, now)
        elif count == 1 == slots and (ready := next(stock.ready, None)) is not None:
            decisions = [ready]
        else:
            decisions = deck.take(stock, count)
            if slots == 1 and unit is None and segment == WHOLE:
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
        if since <= now < until and type(arms) is type(given) and arms == given:
            return next(ready, None)
        return None

    def forget_idle(self, now: int) -> None:
        decks = self._decks.copy().items()
        self._decks = {segment: deck for segment, deck in decks if now - deck.reviewed_at < _IDLE_AFTER}
        if self._lineup:
            self._lineup.forget_lists()

    def _is_in_holdout(self, unit: str | int) -> bool | None:
        return (
            unit_fraction(self.experiment.name, unit) < self._holdout_share if self._holdout_share else None
        )

    def _lineup_at(self, now: float) -> Lineup:
        lineup = self._lineup
        if lineup is None or not lineup.since <= now < lineup.until:
            lineup = self._lineup = Lineup(self.experiment, int(now))
        return lineup

    def _review(self, segment: str, now: float) -> Deck:
        deck, posterior, lineup = self._decks.get(segment), self.posterior, self._lineup_at(now)
        if deck is None or not deck.is_good(posterior, lineup, now):
            deck = self._decks[segment] = Deck(self._dealer, self._budget, posterior, lineup, segment, now)
        deck.reviewed_at, deck.review_by = now, float(min(now + _REVIEW_EVERY, lineup.until))
        return deck
