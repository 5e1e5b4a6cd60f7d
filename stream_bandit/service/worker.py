"""What one process of the service holds, and its upkeep."""

import asyncio
import gc
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial

from stream_bandit.dashboard.aside import Aside
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.kafka.allocations import read_allocations
from stream_bandit.service import metrics
from stream_bandit.service.context_filter import ContextFilter
from stream_bandit.service.decision_log import DecisionLog
from stream_bandit.service.event_writer import EventWriter
from stream_bandit.service.standings import Standings
from stream_bandit.service.sticky import StickyArms
from stream_bandit.service.unit_key import UnitKey
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.snapshots import TIMEOUT_SECONDS, Snapshots
from stream_bandit.times import SECOND

_LOAD_SECONDS = 3
_UPKEEP_SECONDS = 0.5
# While a thread refreshes snapshots or changes an experiment, the event loop waits this long for each of its own steps.
_THREAD_TURN_SECONDS = 0.0002


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings)
        self.snapshots = Snapshots(
            Store(settings, TIMEOUT_SECONDS),
            fallback=partial(read_allocations, settings),
            on_change=_note_posteriors,
        )
        self.unit_key = UnitKey(settings)
        self.sticky = StickyArms(Store(settings, TIMEOUT_SECONDS))
        self.context_filter = ContextFilter(self.snapshots, Store(settings, TIMEOUT_SECONDS))
        self.aside = Aside(settings)
        self.standings = Standings(self.aside)
        self.events = EventWriter(settings)
        self.decision_log = DecisionLog(settings) if settings.publish_decisions else None
        # By experiment. A Prometheus counter would take longer than the decision.
        self.decided: defaultdict[str, int] = defaultdict(int)
        self.is_stopping = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Waits a little for the first snapshots, without which each decision would be a 503, and for the key."""
        self.snapshots.start()
        self.unit_key.start()
        upkeep = asyncio.create_task(self._keep_up())
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOAD_SECONDS):
                while not (self.snapshots.is_loaded and self.unit_key.has_looked):
                    await asyncio.sleep(0.01)
        # Otherwise each full collection walks every imported module, while requests wait.
        gc.freeze()
        sys.setswitchinterval(_THREAD_TURN_SECONDS)
        yield
        upkeep.cancel()
        self.snapshots.stop()
        self.unit_key.stop()
        self.sticky.close()
        self.standings.stop()
        self.aside.close()
        if self.decision_log:
            self.decision_log.close()

    def update_metrics(self) -> None:
        while self.decided:
            name, count = self.decided.popitem()
            metrics.DECISIONS.labels(name).inc(count)
        metrics.READY.set(self.snapshots.is_loaded)
        metrics.SNAPSHOT_AGE.set(time.monotonic() - self.snapshots.refreshed_at)

    async def _keep_up(self) -> None:
        while True:
            self.events.poll()
            if self.decision_log:
                self.decision_log.poll()
            self.update_metrics()
            await asyncio.sleep(_UPKEEP_SECONDS)


def _note_posteriors(choosers: Iterable[Chooser]) -> None:
    for chooser in choosers:
        metrics.POSTERIOR_TIME.labels(chooser.experiment.name).set(chooser.posterior.fitted_at / SECOND)
