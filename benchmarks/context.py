"""Contextual regret and learning speed, beside Vowpal Wabbit."""

import random
import tempfile
import time
from pathlib import Path

import numpy as np
from vowpalwabbit import Workspace

from benchmarks import event_streams, harness
from benchmarks.consume import consume_rate
from benchmarks.harness import Row
from stream_bandit.arrays import Floats, Ints
from stream_bandit.simulation.context_runs import ContextLearner, play_in_context
from stream_bandit.simulation.context_worlds import ARMS, CONTEXT_SCENARIOS, Visitors
from stream_bandit.simulation.runs import summarise

_ACTIONS = [f"|a arm{arm}" for arm in range(ARMS)]
_BASE = "--cb_explore_adf -q sa --quiet"
# Each task's best of the settings that docs/context.md describes, tried on a world of another seed.
BEST_SETTINGS = {
    "context-linear": "--bag 8 -l 0.2",
    "context-non-linear": "--bag 4 -l 0.05",
    "context-irrelevant": "--bag 4 -l 0.01",
}


class VowpalWabbit:
    """It is given standardised numbers, and every click at the end of its impression's step, however late."""

    def __init__(self, setting: str, directory: str, rng: np.random.Generator) -> None:
        self._setting, self._rng, self._directory = setting, rng, Path(directory)
        self._labelled: list[str] = []
        self._resume = ""

    def choose(self, visitors: Visitors) -> Ints:
        """One pass over a file learns the last step and predicts this one, far sooner than calls from Python."""
        pairs = zip(visitors.numbers.round(3).tolist(), visitors.categories.tolist(), strict=True)
        self._shared = [
            "shared |s n0:{} n1:{} n2:{} n3:{} c0={} c1={}\n".format(*one, *other) for one, other in pairs
        ]
        data, model, answers = (self._directory / name for name in ("data", "model", "answers"))
        unlabelled = "\n".join(_ACTIONS) + "\n\n"
        data.write_text("".join([*self._labelled, *(shared + unlabelled for shared in self._shared)]))
        Workspace(f"{_BASE} -b 14 {self._setting} {self._resume} -d {data} -f {model} -p {answers}").finish()
        self._resume = f"-i {model}"
        lines = answers.read_text().split()[len(self._labelled) :]
        ranked = np.array(",".join(lines).replace(":", ",").split(","), np.float64).reshape(-1, ARMS, 2)
        rows, edges = np.arange(len(ranked)), ranked[..., 1].cumsum(axis=1)
        picks = (edges < self._rng.random((len(ranked), 1)) * edges[:, -1:]).sum(axis=1)
        self._chances = ranked[rows, picks, 1]
        return ranked[rows, picks, 0].astype(np.int64)

    def learn(self, visitors: Visitors, arms: Ints, rewards: Floats) -> None:
        self._labelled = []
        for shared, arm, reward, chance in zip(
            self._shared, arms.tolist(), rewards, self._chances, strict=True
        ):
            actions = _ACTIONS.copy()
            actions[arm] = f"0:{-reward}:{chance} {actions[arm]}"
            self._labelled.append(shared + "\n".join(actions) + "\n\n")


def regret(scenario: str, policy: str, number: int, seed: int = 0) -> float:
    """`policy` is one of ours, or Vowpal Wabbit's flags. All meet the same worlds and visitors."""
    world = CONTEXT_SCENARIOS[scenario](np.random.default_rng([seed, number, 0]))
    own, visitors = np.random.default_rng([seed, number, 2]), np.random.default_rng([seed, number, 1])
    with tempfile.TemporaryDirectory() as directory:
        player = (
            VowpalWabbit(policy, directory, own)
            if policy.startswith("-")
            else ContextLearner(world, policy, own)
        )
        lost, possible = play_in_context(world, player, visitors)
    return float(lost.sum() / possible.sum())


def compare(scenario: str, policy: str, peer: str, peer_name: str, runs: int) -> Row:
    ours, theirs = (
        summarise([100 * regret(scenario, one, n) for n in range(runs)]) for one in (policy, peer)
    )
    errors = f"{runs} runs, standard errors {ours.standard_error:.2g} and {theirs.standard_error:.2g}"
    target = None if scenario == "context-non-linear" else 1
    return Row(
        f"Regret of {policy}, {scenario} ({errors})", ours.regret, "%", peer_name, theirs.regret, target, True
    )


def learning_speed(count: int) -> Row:
    """Twenty features, half of them categorical. The peer's lines of text are made before it is timed."""
    rng = random.Random(0)

    def context() -> dict[str, object]:
        return {f"n{n}": round(rng.gauss(0, 1), 3) for n in range(10)} | {
            f"c{n}": f"v{rng.randrange(5)}" for n in range(10)
        }

    features = {name: "numeric" if name[0] == "n" else "categorical" for name in context()}
    shape = event_streams.Shape(
        impression_fields=lambda: {"context": context()}, definition={"features": features}
    )
    with harness.deployment() as deployment:
        event_streams.prepare(deployment, shape)
        ours, servers = consume_rate(deployment, event_streams.fill(deployment, shape, count))

    examples = []
    for _ in range(count // 25):
        shared = " ".join(
            f"{name}{':' if name[0] == 'n' else '='}{value}" for name, value in context().items()
        )
        actions, arm = _ACTIONS.copy(), rng.randrange(ARMS)
        actions[arm] = f"0:{-(rng.random() < 0.02)}:0.1 {actions[arm]}"
        examples.append([f"shared |s {shared}", *actions])
    peer, started = Workspace(_BASE), time.process_time()
    for example in examples:
        peer.learn(example)
    theirs = len(examples) / (time.process_time() - started)
    work = "Learning through Kafka, 10 arms and 20 features"
    return Row(work, ours, "events per CPU-second", "Vowpal Wabbit's learn, in process", theirs, 5, **servers)


def run(quick: bool = False) -> list[Row]:
    runs = 2 if quick else 5
    return [
        learning_speed(50_000 if quick else 500_000),
        *(
            compare(name, "default", flags, f"Vowpal Wabbit {flags}", runs)
            for name, flags in BEST_SETTINGS.items()
        ),
        compare("context-two-modes", "mixture", "default", "The linear model", runs),
    ]


if __name__ == "__main__":
    harness.main(run)
