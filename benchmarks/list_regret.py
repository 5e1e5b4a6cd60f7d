"""Regret when each request has its own eligible list: in the simulator, and through Kafka and HTTP."""

import json
import os
import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np

from benchmarks.harness import Row, argument_parser, deployment, main
from stream_bandit.simulation.network_worlds import premium
from stream_bandit.simulation.plans import plan_for
from stream_bandit.simulation.request_runs import play_requests
from stream_bandit.simulation.runs import run_many, summarise
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

# A scenario, the policy that the default is set beside, and the most that the ratio of their regrets may be.
COMPARISONS = [
    *((name, "placement", 2.2) for name in ("premium", "network", "bids", "slates")),
    ("untargeted", "no-digest", 1.1),
    ("predictions", "no-predictions", 0.5),
    ("useless-predictions", "no-predictions", 1.2),
    *((name, "no-units", None) for name in ("1-bot", "20-bots", "500-bots")),
    ("heavy-users", "no-units", 1.05),
]


class AdServer:
    """Asks the service for each decision, and forwards it unchanged to Kafka."""

    def __init__(self, fresh: Deployment, url: str, experiment: str, names_placement: bool) -> None:
        self._fresh, self._experiment, self._names_placement = fresh, experiment, names_placement
        self._connection = HTTPConnection(url.removeprefix("http://"))
        fresh.apply([{"name": experiment, "arms": "auto"}])
        wait_until(lambda: self._ask({"arms": [0]}), 10)

    def choose(self, requests):
        self._decisions = [
            self._ask(
                {
                    "arms": eligible.nonzero()[0].tolist(),
                    "placement": where if self._names_placement else None,
                }
            )[0]
            for eligible, where in zip(requests.eligible, requests.placement.tolist(), strict=True)
        ]
        return np.array([[int(decision["arm"])] for decision in self._decisions])

    def learn(self, requests, arms, rewards):
        clicked = [self._decisions[index]["impression_id"] for index in rewards.nonzero()[0]]
        self._fresh.send("impressions", self._decisions)
        self._fresh.send("clicks", [{"impression_id": one} for one in clicked])
        self._fresh.drain()
        # As in the simulator, each step is known before the next.
        time.sleep(0.4)

    def close(self) -> None:
        self._connection.close()

    def _ask(self, fields: dict) -> list[dict] | None:
        self._connection.request(
            "POST", "/v1/decide", json.dumps({"experiment": self._experiment, **fields}).encode()
        )
        return json.loads(self._connection.getresponse().read()).get("decisions")


def live_regret(fresh: Deployment, url: str, names_placement: bool, seed: int, steps: int) -> float:
    rng = np.random.default_rng(seed)
    with closing(AdServer(fresh, url, f"premium-{seed}-{names_placement}", names_placement)) as server:
        lost, possible = play_requests(replace(premium(rng), steps=steps), server, rng)
    return float(lost.sum() / possible.sum())


def simulated(runs: int, only: str) -> list[Row]:
    rows = []
    for name, other, most in COMPARISONS:
        if only in name:
            # Its limit is close to 1, which takes more runs to tell.
            count = runs * (5 if name == "heavy-users" else 1)
            played = run_many(plan_for(name).scenario, ["default", other], count, processes=os.cpu_count())
            rows.append(_row(name, other, most, [[run.regret for run in each.values()] for each in played]))
    return rows


def live(runs: int, steps: int) -> Row:
    with deployment() as fresh:
        fresh.init()
        fresh.start("consume")
        url = fresh.serve()
        regrets = [
            [live_regret(fresh, url, named, seed, steps) for named in (False, True)] for seed in range(runs)
        ]
    return _row(f"premium through Kafka and HTTP, {steps} steps", "placement", 2.2, regrets)


def _row(name: str, other: str, most: float | None, regrets: list[list[float]]) -> Row:
    ours, theirs = map(summarise, 100 * np.transpose(regrets))
    figures = " against ".join(f"{one.regret:.2f} ± {one.standard_error:.2f}" for one in (ours, theirs))
    work = f"Regret, {name}: {figures} ({len(regrets)} runs)"
    return Row(work, ours.regret / theirs.regret, f"of `{other}`'s", target=most, lower_is_better=True)


def run(quick: bool = False, only: str = "") -> list[Row]:
    rows = simulated(2 if quick else 20, only)
    return [*rows, live(*((2, 3) if quick else (4, 20)))] if only in "live" else rows


if __name__ == "__main__":
    parser = argument_parser()
    parser.add_argument("--only", default="", help="run the scenarios whose name holds this text, or `live`")
    arguments = parser.parse_args()
    main(lambda quick: run(quick, arguments.only), arguments)
