"""Simulated visitors, and the ad server between them and the service. They use only the HTTP API."""

import heapq
import json
import random
import time
from collections import Counter, deque
from http.client import HTTPConnection, HTTPException
from typing import Any

EXPERIMENT = "home-banner"
CLICK_RATES = {"spring-sale": 0.030, "new-arrivals": 0.020, "free-shipping": 0.080, "gift-cards": 0.040}
VISITS_PER_SECOND = 400

_RECENT_SECONDS = 2.0
_SLOWEST_CLICK_SECONDS = 2.0


def click_rate(arm: str) -> float:
    """An arm that the user adds gets a rate of its own, which may be the best."""
    return CLICK_RATES.get(arm) or round(random.Random(arm).uniform(0.01, 0.12), 3)


class DemoTraffic:
    def __init__(self, address: str) -> None:
        self._connection = HTTPConnection(address, timeout=10)
        self._last_visit = time.monotonic()
        self._due_clicks: list[tuple[float, str]] = []
        self._recent: deque[tuple[float, str]] = deque()
        # Why the last visitors saw no ad, for example because the user has paused every arm.
        self.problem: str | None = None

    def visit(self) -> None:
        """Shows an ad to all who have come since the last call, and sends the clicks that are due."""
        now = time.monotonic()
        # A laptop that slept does not wake to a crowd.
        count = max(1, round(min(now - self._last_visit, 1) * VISITS_PER_SECOND))
        self._last_visit = now
        while self._recent and self._recent[0][0] < now - _RECENT_SECONDS:
            self._recent.popleft()
        try:
            self._send_clicks(now)
            self._show_ads(count, now)
            self.problem = None
        except (OSError, HTTPException) as error:
            self._connection.close()
            self.problem = str(error)

    def recent_shares(self) -> dict[str, float]:
        """Of the last few seconds' visitors, the share that saw each arm."""
        shown = Counter(arm for _, arm in self._recent)
        return {arm: count / len(self._recent) for arm, count in shown.items()}

    def _show_ads(self, count: int, now: float) -> None:
        decisions = self._post("/v1/decide", {"experiment": EXPERIMENT, "count": count})["decisions"]
        self._post("/v1/impressions", decisions)
        for decision in decisions:
            self._recent.append((now, decision["arm"]))
            if random.random() < click_rate(decision["arm"]):
                due = now + random.uniform(0, _SLOWEST_CLICK_SECONDS)
                heapq.heappush(self._due_clicks, (due, decision["impression_id"]))

    def _send_clicks(self, now: float) -> None:
        clicks = []
        while self._due_clicks and self._due_clicks[0][0] <= now:
            clicks.append({"impression_id": heapq.heappop(self._due_clicks)[1]})
        if clicks:
            self._post("/v1/clicks", clicks)

    def _post(self, path: str, body: object) -> Any:
        self._connection.request(
            "POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        response = self._connection.getresponse()
        answer = json.loads(response.read() or "{}")
        if response.status >= 400:
            raise HTTPException(answer["detail"])
        return answer
