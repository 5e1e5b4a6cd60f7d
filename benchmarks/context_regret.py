"""Contextual regret, beside Vowpal Wabbit."""

import tempfile
from pathlib import Path

import numpy as np
from vowpalwabbit import Workspace

from benchmarks import harness
from benchmarks.harness import Row
from stream_bandit.arrays import Floats, Ints
from stream_bandit.simulation.context_worlds import (
    ARMS,
    CATEGORICAL,
    CONTEXT_NETWORK_SCENARIOS,
    CONTEXT_SCENARIOS,
    NUMERIC,
)
from stream_bandit.simulation.request_runs import RequestLearner, play_requests
from stream_bandit.simulation.request_world import Requests
from stream_bandit.simulation.runs import summarise

ACTIONS = [f"|a arm{arm}" for arm in range(ARMS)]
BASE_SETTING = "--cb_explore_adf -q sa --quiet"
# Each task's best of the settings that docs/context.md describes, tried on a world of another seed.
BEST_SETTINGS = {
    "context-linear": "--bag 8 -l 0.2",
    "context-non-linear": "--bag 4 -l 0.05",
    "context-irrelevant": "--bag 4 -l 0.01",
    "context-change": "--bag 4 -l 0.025 --power_t 0.25",
}


class VowpalWabbit:
    """It is given standardised numbers, and every click at the end of its impression's step, however late."""

    def __init__(self, setting: str, directory: str, rng: np.random.Generator) -> None:
        self._setting, self._rng, self._directory = setting, rng, Path(directory)
        self._labelled: list[str] = []
        self._resume = ""

    def choose(self, requests: Requests) -> Ints:
        """One pass over a file learns the last step and predicts this one, far sooner than calls from Python."""
        self._shared = [
            "shared |s n0:{:.3f} n1:{:.3f} n2:{:.3f} n3:{:.3f} c0={} c1={}\n".format(
                *((context[name] - mean) / deviation for name, (mean, deviation) in NUMERIC.items()),
                *map(context.get, CATEGORICAL),
            )
            for context in requests.contexts
        ]
        data, model, answers = (self._directory / name for name in ("data", "model", "answers"))
        unlabelled = "\n".join(ACTIONS) + "\n\n"
        data.write_text("".join([*self._labelled, *(shared + unlabelled for shared in self._shared)]))
        Workspace(
            f"{BASE_SETTING} -b 14 {self._setting} {self._resume} -d {data} -f {model} -p {answers}"
        ).finish()
        self._resume = f"-i {model}"
        lines = answers.read_text().split()[len(self._labelled) :]
        ranked = np.array(",".join(lines).replace(":", ",").split(","), np.float64).reshape(-1, ARMS, 2)
        rows, edges = np.arange(len(ranked)), ranked[..., 1].cumsum(axis=1)
        picks = (edges < self._rng.random((len(ranked), 1)) * edges[:, -1:]).sum(axis=1)
        self._chances = ranked[rows, picks, 1]
        return ranked[rows, picks, :1].astype(np.int64)

    def learn(self, requests: Requests, arms: Ints, rewards: Floats) -> None:
        self._labelled = []
        for shared, arm, reward, chance in zip(
            self._shared, arms[:, 0].tolist(), rewards[:, 0], self._chances, strict=True
        ):
            actions = ACTIONS.copy()
            actions[arm] = f"0:{-reward}:{chance} {actions[arm]}"
            self._labelled.append(shared + "\n".join(actions) + "\n\n")


def regret(scenario: str, policy: str, number: int, seed: int = 0) -> float:
    """`policy` is one of ours, or Vowpal Wabbit's flags. All meet the same worlds and visitors."""
    world = (CONTEXT_SCENARIOS | CONTEXT_NETWORK_SCENARIOS)[scenario](
        np.random.default_rng([seed, number, 0])
    )
    own, visitors = np.random.default_rng([seed, number, 2]), np.random.default_rng([seed, number, 1])
    with tempfile.TemporaryDirectory() as directory:
        player = (
            VowpalWabbit(policy, directory, own)
            if policy.startswith("-")
            else RequestLearner(world, policy, own)
        )
        lost, possible = play_requests(world, player, visitors)
    return float(lost.sum() / possible.sum())


def compare(scenario: str, policy: str, peer: str, peer_name: str, runs: int, least: float = 1) -> Row:
    ours, theirs = (
        summarise([100 * regret(scenario, one, n) for n in range(runs)]) for one in (policy, peer)
    )
    errors = f"{runs} runs, standard errors {ours.standard_error:.2g} and {theirs.standard_error:.2g}"
    target = None if scenario == "context-non-linear" else least
    return Row(
        f"Regret of {policy}, {scenario} ({errors})", ours.regret, "%", peer_name, theirs.regret, target, True
    )


def run(quick: bool = False) -> list[Row]:
    runs = 2 if quick else 5
    return [
        *(
            compare(name, "default", flags, f"Vowpal Wabbit {flags}", runs)
            for name, flags in BEST_SETTINGS.items()
        ),
        compare("context-two-modes", "mixture", "default", "The linear model", runs),
        compare("context-premium", "default", "placement", "With the placement named", runs, 1 / 2.2),
        compare("context-untargeted", "default", "no-digest", "Without rivals", runs, 1 / 1.1),
    ]


if __name__ == "__main__":
    harness.main(run)
