"""One segment's table, drawn on first use, and a stock for each kind of request that keeps coming."""

from collections.abc import Sequence

from stream_bandit.decisions.budget import FEWEST_ROWS, DrawBudget
from stream_bandit.decisions.dealer import Dealer, is_worth_a_stock
from stream_bandit.decisions.lineup import Lineup
from stream_bandit.decisions.requests import Requested
from stream_bandit.decisions.shapes import Decision
from stream_bandit.decisions.stock import Stock
from stream_bandit.decisions.table import Table
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import SECOND

_STALE_AT_MOST = SECOND
_USES_PER_ROW = 16
# Bounds the memory of the stocks: the arms in their lists, and a charge for each one's own parts.
_MOST_WEIGHT = 100_000
_STOCK_WEIGHT = 50

# The eligible arms as requested, the slots, and whether the unit is in the holdout.
Kind = tuple[Requested, int, bool | None]


class Deck:
    def __init__(
        self,
        dealer: Dealer,
        budget: DrawBudget,
        posterior: Posterior,
        lineup: Lineup,
        segment: str,
        now: float,
    ) -> None:
        self.stocks: dict[Kind, Stock] = {}
        # Between these times it is used without a second look.
        self.reviewed_at = self.review_by = 0.0
        self._dealer = dealer
        self._budget = budget
        self._posterior = posterior
        self._lineup = lineup
        self._segment = segment
        self._drawn_at = now
        self._auto_arms = dealer.experiment.auto_arms
        self._table: Table | None = None
        self._sightings: dict[Kind, int] = {}
        self._weight = self._uses = self._spent_aside = 0

    def is_good(self, posterior: Posterior, lineup: Lineup, now: float) -> bool:
        """Whether it may go on serving, now that these are the newest."""
        if self._table is None or lineup is not self._lineup or now < self._drawn_at:
            return False
        may_wait = now - self._drawn_at < _STALE_AT_MOST
        if posterior is not self._posterior:
            return may_wait and self._budget.share_left(now) < 0
        # Redrawing a worn table comes second to following a new posterior.
        return self._uses < _USES_PER_ROW * self._table.rows or (
            may_wait and self._budget.share_left(now) < 1
        )

    def take(self, stock: Stock, count: int) -> list[Decision]:
        before = stock.drawn
        decisions = stock.take(count)
        self._uses += stock.drawn - before
        return decisions

    def deal(self, kind: Kind, count: int, now: float) -> list[Decision]:
        """For a kind that has no stock yet. Raises InvalidInput."""
        requested, slots, in_holdout = kind
        eligible, table = self._lineup.eligible(requested), self._table
        if table is None or (self._auto_arms and not all(map(table.columns.__contains__, eligible.arms))):
            table = self._table_with(eligible.arms, now)
        if self._weight > _MOST_WEIGHT:
            self.stocks, self._sightings, self._weight = {}, {}, 0
        self._sightings[kind] = sightings = self._sightings.get(kind, 0) + 1
        if sightings == 1:
            self._weight += len(requested or eligible.arms)
        if is_worth_a_stock(sightings, slots, count):
            stock = self.stocks[kind] = self._dealer.stock(table, eligible, slots, in_holdout)
            self._weight += _STOCK_WEIGHT + (slots > 1) * (table.rows + len(eligible.arms)) * slots // 8
            return self.take(stock, count)
        self._uses += 1
        if slots == 1:
            return [self._dealer.top(table.contest(eligible.arms), eligible, in_holdout)]
        return self._dealer.slate(table, eligible, slots, in_holdout)

    def _table_with(self, arms: Sequence[str], now: float) -> Table:
        """Scores from two tables cannot be compared, so a newly named arm needs a whole new one. Until they have
        cost as much as that would, such requests get small tables of their own."""
        if (table := self._table) and self._spent_aside < table.rows * len(table.columns):
            self._spent_aside += self._budget.cost_of(FEWEST_ROWS * len(arms))
            return self._draw_table(arms, FEWEST_ROWS)
        wanted = sorted(self._lineup.arms.union(arms))
        self._table = table = self._draw_table(wanted, self._budget.rows_for(len(wanted), now))
        self._spent_aside = 0
        return table

    def _draw_table(self, arms: Sequence[str], rows: int) -> Table:
        self._budget.spend(rows * len(arms))
        dealer = self._dealer
        return Table(arms, self._posterior.scores(dealer.experiment, arms, self._segment, rows, dealer.rng))
