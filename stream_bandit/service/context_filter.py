"""Keeps out of Kafka the context fields that an impression's experiment does not declare."""

import asyncio
import time
from contextlib import suppress

from stream_bandit.errors import BanditError
from stream_bandit.events.shapes import Impression
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.snapshots import Snapshots


class ContextFilter:
    """For the event loop's thread. An experiment that cannot be found declares nothing."""

    def __init__(self, snapshots: Snapshots, store: Store) -> None:
        self._snapshots = snapshots
        # The snapshots lack experiments that are archived, or were created a moment ago.
        self._definitions = watch_experiments(store, lenient=True)
        self._refreshing = asyncio.Lock()
        self._refreshed_at = 0.0

    async def trim(self, impressions: list[Impression]) -> bool:
        """Changes them in place, and says whether any changed. It may wait for Redis, but raises nothing."""
        names = {str(each.experiment) for each in impressions if each.context}
        if not all(map(self._snapshots.catalog.choosers.__contains__, names)):
            await self._refresh()
        declared, has_changed = {name: self._declared_fields(name) for name in names}, False
        for each in impressions:
            if each.context and not each.context.keys() <= (fields := declared[str(each.experiment)]):
                each.context = {name: value for name, value in each.context.items() if name in fields} or None
                has_changed = True
        return has_changed

    def _declared_fields(self, name: str) -> set[str]:
        chooser = self._snapshots.catalog.choosers.get(name)
        stored = chooser.stored if chooser else self._definitions.current.get(name)
        return {*stored.definition.segment_by, *stored.definition.features} if stored else set()

    async def _refresh(self) -> None:
        """Requests that wait together share one call. Once Redis is known to be failing, none waits for it."""
        asked_at = time.monotonic()
        async with self._refreshing:
            if self._refreshed_at <= asked_at and not self._snapshots.problem:
                self._refreshed_at = time.monotonic()
                with suppress(BanditError):
                    await asyncio.to_thread(self._definitions.refresh)
