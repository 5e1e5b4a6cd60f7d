"""Each experiment's health and winner as metrics. A scrape gets the last ones, and never waits for new ones."""

import asyncio
import logging
import time
from collections.abc import Iterator
from types import SimpleNamespace

import msgspec
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from stream_bandit.dashboard.health import Checkup, read_checkups
from stream_bandit.dashboard.report_process import ReportProcess
from stream_bandit.errors import BanditError

_LEAST_REST_SECONDS = 2.0
# Workers share one port, so each is scraped only now and then.
_WANTED_SECONDS = 900

_log = logging.getLogger("stream_bandit.service")


class ExperimentMetrics(Collector):
    """Works them out only while something is scraping."""

    def __init__(self, report_process: ReportProcess) -> None:
        self._report_process = report_process
        self._checkups: dict[str, Checkup] = {}
        self._wanted_until = 0.0
        self._task: asyncio.Task[None] | None = None

    def keep_fresh(self) -> None:
        self._wanted_until = time.monotonic() + _WANTED_SECONDS
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._follow())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def render(self, may_read: bool) -> bytes:
        """Which arm won is a result, and so is kept from a caller who may not read reports."""
        return generate_latest(SimpleNamespace(collect=lambda: self.collect(may_read)))

    def collect(self, may_read: bool = True) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(
                f"stream_bandit_experiment_{name}", meaning, labels=["experiment", *labels]
            )

        health = gauge("health", "1, with the experiment's health as a label.", "health")
        winner = gauge("winner", "1, once the experiment has a winner.", "arm")
        live = gauge("live_arms", "Arms that are neither paused nor outside their dates.")
        for name, checkup in self._checkups.items():
            if checkup.health != "archived":
                health.add_metric([name, checkup.health], 1)
                live.add_metric([name], checkup.live_arms)
                if checkup.winner:
                    winner.add_metric([name, checkup.winner if may_read else ""], 1)
        yield from (health, winner, live)

    async def _follow(self) -> None:
        while time.monotonic() < self._wanted_until:
            self._checkups, rest_seconds = await self._read()
            await asyncio.sleep(max(_LEAST_REST_SECONDS, rest_seconds))
        self._checkups = {}

    async def _read(self) -> tuple[dict[str, Checkup], float]:
        """None while they cannot be known, since old ones could hide trouble."""
        try:
            answer = await self._report_process.answer(read_checkups)
            return msgspec.json.decode(answer.json, type=dict[str, Checkup]), answer.rest_seconds
        except Exception as error:
            if not isinstance(error, BanditError):
                _log.exception("the experiments' health could not be worked out")
            return {}, 0.0
