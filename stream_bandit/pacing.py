"""When work may run: timers for what recurs, and budgets for what could crowd out the rest."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Clock(Protocol):
    """The `time` module is one. Tests pass a clock that moves only when they say."""

    def monotonic(self) -> float: ...

    def thread_time(self) -> float: ...


class Timer:
    """Due at first, and again `seconds` after each restart."""

    def __init__(self, seconds: float, clock: Clock) -> None:
        self._seconds, self._clock = seconds, clock
        self._due_at = -math.inf

    @property
    def is_due(self) -> bool:
        return self._clock.monotonic() >= self._due_at

    def restart(self) -> None:
        self._due_at = self._clock.monotonic() + self._seconds

    def make_due(self) -> None:
        self._due_at = -math.inf


class Budget:
    """A token bucket that starts full. Spending may overdraw it, since a cost is often known only afterwards."""

    def __init__(self, rate: float, capacity: float, most_debt: float = math.inf) -> None:
        self._rate, self._capacity, self._most_debt = rate, capacity, most_debt
        self._tokens, self._counted_at = capacity, -math.inf

    def left(self, now: float) -> float:
        earned = max(0, now - self._counted_at) * self._rate
        self._tokens, self._counted_at = min(self._capacity, self._tokens + earned), now
        return self._tokens

    def spend(self, cost: float, now: float) -> None:
        self._tokens = max(-self._most_debt, self.left(now) - cost)


class CpuBudget:
    """Holds some work to a share of one core. After a quiet time it may run for `burst_seconds` on end."""

    def __init__(
        self,
        share: float,
        burst_seconds: float = 0.0,
        clock: Clock = time,
        most_rest_seconds: float = math.inf,
    ) -> None:
        self._share, self._clock = share, clock
        self._budget = Budget(share, burst_seconds, share * most_rest_seconds)

    @property
    def rest_seconds(self) -> float:
        """How long until the work may run again; 0 if it may now."""
        return max(0.0, -self._budget.left(self._clock.monotonic())) / self._share

    def spend(self, cpu_seconds: float) -> None:
        self._budget.spend(cpu_seconds, self._clock.monotonic())

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Charges the CPU time that this thread takes inside the block."""
        started = self._clock.thread_time()
        try:
            yield
        finally:
            self.spend(self._clock.thread_time() - started)
