"""Keeps a unit on the arm that it was first given, as long as Redis answers in time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from stream_bandit.decisions.chooser import Chooser
from stream_bandit.decisions.identity import unit_key
from stream_bandit.decisions.shapes import DecideRequest, Decision
from stream_bandit.errors import BanditError
from stream_bandit.events.digest import without_rival
from stream_bandit.service import metrics
from stream_bandit.store.connection import Store
from stream_bandit.store.sticky import Claim, claim_arms

_PATIENCE_SECONDS = 0.1
_LARGEST_BATCH = 500

_Waiting = tuple[Claim, asyncio.Future[str | None]]


class _NoAnswer(Exception):
    pass


class StickyArms:
    """For the event loop's thread. Claims that arrive together share one call to Redis. Once a call is late
    or fails, no request waits again until one has succeeded."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "stream-bandit-sticky")
        self._waiting: list[_Waiting] = []
        self._sender: asyncio.Task[None] | None = None
        self._is_answering = True

    async def keep(
        self, chooser: Chooser, request: DecideRequest, fresh: list[Decision], now: int
    ) -> list[Decision]:
        """`fresh`, with the unit's earlier arm in their place if it is still eligible."""
        experiment, eligible, first = chooser.experiment, request.arms, fresh[0]
        claim = Claim(
            unit_key(chooser.stored.generation, str(request.unit)), first.arm, "", experiment.sticky or 0
        )

        def is_usable(arm: str) -> bool:
            is_named = arm in experiment.arms_by_name if eligible is None else arm in map(str, eligible)
            return is_named and bool(experiment.usable_arms([arm], now))

        try:
            kept = await self._claim(claim)
            if kept is not None and not is_usable(kept):
                kept = await self._claim(claim._replace(replacing=kept))
        except _NoAnswer:
            metrics.STICKY_MISSES.inc()
            kept = None
        is_new = kept is None or not is_usable(kept)
        arm = first.arm if kept is None or is_new else kept
        if is_new and len(fresh) == 1:
            return fresh
        # As the only eligible arm, it gets its own payload, value and rate. The rest is the request's.
        [alone] = chooser.decide(
            now, [arm], request.context, None, 1, 1, request.placement, request.values, request.predictions
        )
        digest = without_rival(first.eligible_digest or "")
        alone = replace(alone, propensity=None, holdout=False, eligible_digest=digest, repeat=True)
        repeats = [replace(alone, impression_id=one.impression_id) for one in fresh]
        return [first, *repeats[1:]] if is_new else repeats

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _claim(self, claim: Claim) -> str | None:
        if not self._is_answering:
            raise _NoAnswer
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((claim, answer))
        self._sender = self._sender or asyncio.create_task(self._send())
        return await answer

    async def _send(self) -> None:
        loop = asyncio.get_running_loop()
        # After a failure, an empty batch asks whether Redis is back.
        while (batch := self._waiting[:_LARGEST_BATCH]) or not self._is_answering:
            del self._waiting[:_LARGEST_BATCH]
            deadline = loop.call_later(_PATIENCE_SECONDS, self._give_up, batch)
            try:
                claims = [claim for claim, _ in batch]
                kept = await loop.run_in_executor(self._thread, claim_arms, self._store, claims)
            except BanditError:
                self._give_up(batch)
                await asyncio.sleep(_PATIENCE_SECONDS)
            else:
                self._is_answering = True
                for (_, answer), arm in zip(batch, kept, strict=True):
                    if not answer.done():
                        answer.set_result(arm)
            deadline.cancel()
        self._sender = None

    def _give_up(self, batch: list[_Waiting]) -> None:
        self._is_answering = False
        for _, answer in batch + self._waiting:
            if not answer.done():
                answer.set_exception(_NoAnswer())
        self._waiting.clear()
