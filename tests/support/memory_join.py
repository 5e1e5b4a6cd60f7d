"""One shuffle partition in memory: its log, its join, and what would be in Redis."""

from collections import Counter, defaultdict

import msgspec
import numpy as np
from xxhash import xxh32_intdigest, xxh64_intdigest

from stream_bandit.counts import columns
from stream_bandit.counts.details import DETAILS
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.join import batch
from stream_bandit.join.contexts import Contexts
from stream_bandit.join.deltas import to_counts
from stream_bandit.join.forwarding import forwarded_batch
from stream_bandit.join.labels import Kind, Label, Labels
from stream_bandit.join.partition import JoinState, PartitionJoin
from stream_bandit.join.rows import DTYPES, Rows, as_words, no_words
from stream_bandit.join.rules import Tally
from stream_bandit.join.units import unit_lifetime


def _hash_of(unit):
    return xxh64_intdigest(f"unit {unit}".encode())


class MemoryJoin:
    """Events and experiments are as the reference model takes them. An experiment's generation is its name."""

    def __init__(
        self,
        experiments,
        grace,
        sources=1,
        key_of=lambda name: xxh64_intdigest(name.encode()),
        remember=0,
        spill=None,
    ):
        self.experiments = {
            name: one if isinstance(one, dict) else {"window": one} for name, one in experiments.items()
        }
        self.grace, self.sources, self.key_of = grace, sources, key_of
        self.longest = max(one["window"] for one in self.experiments.values())
        self.remember, self.spill = remember, spill
        self.conversion_window = max(one.get("conversion_window", 0) for one in self.experiments.values())
        self.log, self.counts, self.pages = [], defaultdict(Counts), {}
        self.state = JoinState()
        self.restart()

    def route(self, events, start=0, progress=0, source=0):
        """Appends the range of a source partition that begins at offset `start`."""
        labels = list({self._label(event): None for event in events})
        rows = [self._row(event, labels, offset) for offset, event in enumerate(events, start)]
        fields = (np.array([row[index] for row in rows], dtype) for index, dtype in enumerate(DTYPES))
        details = np.zeros(len(rows), DETAILS)
        details["unit"] = [
            _hash_of(event["unit"]) if "arm" in event and "unit" in event else 0 for event in events
        ]
        arrays = Rows(*fields, as_words(details) if details["unit"].any() else no_words(len(rows)))
        places = [place for place, event in enumerate(events) if "values" in event]
        contexts = Contexts.merged(
            [Contexts(np.array(places), np.array([events[at]["values"] for at in places]))]
        )
        span = batch.Span("topic", source, start, start + len(events), progress, is_first=start == 0)
        header = batch.Header("installation", 1, {"topic": self.sources}, self.grace, self.longest, [span])
        routed = batch.Batch(
            header, labels, arrays, np.zeros(len(events), np.uint16), batch.NO_ROLES, contexts
        )
        self.log += batch.encode(routed)

    def restore(self, most=None):
        while (offset := self.join.restore_offset) is not None and most != 0:
            self.join.reread(offset, batch.decode(self.log[offset]))
            most = most and most - 1

    def read(self, most=None):
        while (offset := self.join.next_offset) is not None and offset < len(self.log) and most != 0:
            self.join.add(offset, batch.decode(self.log[offset]))
            most = most and most - 1

    def commit(self, lands=True):
        """One that does not land has forwarded its rows all the same."""
        if not (step := self.join.settle()):
            return
        if step.forwarded or step.forwarded_until > self.state.position.units_closed_until:
            self.log += batch.encode(
                forwarded_batch(
                    "installation", 1, step.forwarded, {0: step.forwarded_until}, self.labels
                ).take(slice(None))
            )
        if not lands:
            self.restart()
            return
        self.state = msgspec.msgpack.decode(step.state, type=JoinState)
        self.pages = {number: page for number, page in (self.pages | step.bitmap_pages).items() if page}
        for name, counts in to_counts(step.changes, self.labels).items():
            self.counts[name].add(Counts.decode(counts.encode()))

    def drain(self):
        self.restore()
        self.commit()
        while self.state.position.offset < len(self.log):
            self.read()
            self.commit()

    def restart(self):
        """Loses all that was not committed."""
        self.labels = Labels()
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(self.state), type=JoinState)
        self.join = PartitionJoin(self.labels, state, self.pages, self.spill)

    @property
    def tallies(self):
        return {tally.name: self.state.tallies[tally] for tally in Tally}

    def totals(self, column):
        by_arm = {
            (name, arm): total
            for name, one in self.counts.items()
            for arm, total in one.total_by_arm(column).items()
        }
        return Counter({arm: total for arm, total in by_arm.items() if total})

    def assert_equals(self, expected):
        assert self.tallies == expected.tallies
        assert self.totals(columns.IMPRESSIONS) == expected.impressions
        assert self.totals(columns.CLICKS) == expected.clicks
        assert self.totals(columns.REWARD) == +expected.rewards
        assert self.totals(columns.CONVERSIONS) == expected.conversions
        assert self.totals(columns.CONVERSION_VALUE) == +expected.conversion_value
        assert self.totals(columns.DISCOUNTED_CLICKS) == +expected.discounted_clicks

    def _label(self, event):
        if "tally" in event:
            return Label(Kind.IGNORED if event["tally"] == "ignored" else Kind.DEAD_LETTER).encode()
        outcome, wait = event.get("outcome", ""), self.longest + self.grace
        if "impression_id" not in event:
            lifetime = unit_lifetime(max(wait, self.remember), self.longest, self.conversion_window)
            return Label(Kind.CONVERSION, lifetime, outcome, wait=self.grace, arms=event.get("arms")).encode()
        if "arm" not in event:
            return Label(Kind.CLICK, max(wait, self.remember), outcome, wait=wait).encode()
        experiment = self.experiments[event["experiment"]]
        lifetime, cell = (
            max(experiment["window"] + self.grace, self.remember),
            Cell(event["arm"], position=event.get("position", 0)),
        )
        return Label(Kind.IMPRESSION, lifetime, "", event["experiment"], cell, **experiment).encode()

    def _row(self, event, labels, offset):
        name = str(event.get("impression_id"))
        copy = xxh32_intdigest(
            repr(event.get("event_id") or (event.get("value"), event.get("outcome"))).encode()
        )
        return (
            self.key_of(name) if "impression_id" in event else _hash_of(event.get("unit")),
            xxh32_intdigest(name.encode()),
            labels.index(self._label(event)),
            event.get("arrival", 0),
            event.get("timestamp", 0),
            event.get("value", event.get("propensity", np.nan)),
            copy & ~1 | ("event_id" in event),
            offset,
        )
