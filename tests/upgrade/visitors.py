"""An ad server that asks each service in turn, and posts back what was shown and clicked."""

import threading
from contextlib import closing
from itertools import count

import httpx

from stream_bandit import times
from tests.support.waiting import Background


class Visitors(Background):
    """Runs in a thread for as long as its `with` block lasts. Any request that fails, fails the test.

    `tastes` names, for each experiment, the one arm that is clicked. `events` are those that were accepted."""

    def __init__(self, urls, tastes):
        self.tastes = tastes
        self.events = []
        self._urls = urls
        self._http = httpx.Client(timeout=60)
        self._visiting = threading.Lock()

    def __exit__(self, *failure):
        with closing(self._http):
            super().__exit__(*failure)

    def replace(self, old_url, new_url):
        """As a load balancer would: no request is on its way to the old service when this returns."""
        with self._visiting:
            self._urls = [new_url if url == old_url else url for url in self._urls]

    def run(self):
        for turn in count():
            if self.stopping.wait(0.1):
                return
            with self._visiting:
                for experiment, liked in self.tastes.items():
                    self._visit(self._urls[turn % len(self._urls)], experiment, liked)

    def _visit(self, url, experiment, liked):
        def post(path, body):
            return self._http.post(f"{url}/v1/{path}", json=body).raise_for_status().json()

        decisions, now = post("decide", {"experiment": experiment, "count": 40})["decisions"], times.now()
        clicked = [one for one in decisions[::2] if one["arm"] == liked]
        clicks = [{"impression_id": one["impression_id"], "timestamp": now} for one in clicked]
        post("impressions", [one | {"timestamp": now} for one in decisions])
        if clicks:
            post("clicks", clicks)
        fields = "impression_id", "experiment", "arm"
        self.events += [
            {name: one[name] for name in fields} | {"timestamp": now} for one in decisions
        ] + clicks
