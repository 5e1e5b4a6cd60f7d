"""What one process of the service holds, and its upkeep."""

import asyncio
import gc
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial

from stream_bandit.dashboard.report_process import ReportProcess
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.decisions.links import LinkSigner
from stream_bandit.kafka.allocations import read_allocations
from stream_bandit.service import metrics
from stream_bandit.service.buffered_writer import BufferedWriter
from stream_bandit.service.context_filter import ContextFilter
from stream_bandit.service.event_writer import EventWriter
from stream_bandit.service.experiment_metrics import ExperimentMetrics
from stream_bandit.service.link_route import LinkRoute
from stream_bandit.service.sticky import StickyArms
from stream_bandit.service.unit_key import UnitKey
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.snapshots import TIMEOUT_SECONDS, Snapshots
from stream_bandit.times import SECOND

_LOAD_SECONDS = 3
_CLOSE_SECONDS = 3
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
        self.report_process = ReportProcess(settings)
        self.experiment_metrics = ExperimentMetrics(self.report_process)
        self.events = EventWriter(settings)
        self.signer: LinkSigner | None = None
        self.links: LinkRoute | None = None
        self.decision_log: BufferedWriter | None = None
        self._buffers: list[BufferedWriter] = []
        if settings.link_keys:
            self.signer = LinkSigner(settings.link_keys, settings.namespace, settings.link_base_url)
            self.links = LinkRoute(settings, self.signer, self.snapshots)
            self._buffers += self.links.writers.values()
        if settings.publish_decisions:
            self.decision_log = BufferedWriter(settings, "decisions", metrics.QUEUED, metrics.UNPUBLISHED)
            self._buffers.append(self.decision_log)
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
        self.experiment_metrics.stop()
        self.report_process.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for buffer in self._buffers:
            buffer.close(max(deadline - time.monotonic(), 0))

    def update_metrics(self) -> None:
        while self.decided:
            name, count = self.decided.popitem()
            metrics.DECISIONS.labels(name).inc(count)
        if self.links:
            self.links.update_metrics()
        metrics.READY.set(self.snapshots.is_loaded)
        metrics.SNAPSHOT_AGE.set(time.monotonic() - self.snapshots.refreshed_at)

    async def _keep_up(self) -> None:
        while True:
            self.events.poll()
            for buffer in self._buffers:
                buffer.poll()
            self.update_metrics()
            await asyncio.sleep(_UPKEEP_SECONDS)


def _note_posteriors(choosers: Iterable[Chooser]) -> None:
    for chooser in choosers:
        metrics.POSTERIOR_TIME.labels(chooser.experiment.name).set(chooser.posterior.fitted_at / SECOND)
