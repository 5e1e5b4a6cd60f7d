"""How fast a contextual experiment learns through Kafka, beside Vowpal Wabbit in process."""

import random
import time

from vowpalwabbit import Workspace

from benchmarks import harness
from benchmarks.consume import UNIT, backlog, median_row
from benchmarks.context_regret import ACTIONS, BASE_SETTING
from benchmarks.event_streams import Shape
from benchmarks.harness import Row

_rng = random.Random(0)


def _context() -> dict[str, object]:
    """Twenty features, half of them categorical."""
    numbers = {f"n{n}": round(_rng.gauss(0, 1), 3) for n in range(10)}
    return numbers | {f"c{n}": f"v{_rng.randrange(5)}" for n in range(10)}


def _example() -> list[str]:
    shared = " ".join(f"{name}{':' if name[0] == 'n' else '='}{value}" for name, value in _context().items())
    actions, arm = ACTIONS.copy(), _rng.randrange(len(ACTIONS))
    actions[arm] = f"0:{-(_rng.random() < 0.02)}:0.1 {actions[arm]}"
    return [f"shared |s {shared}", *actions]


def _peer_rate(count: int) -> float:
    """Its lines of text are made before it is timed."""
    examples = [_example() for _ in range(count)]
    peer, started = Workspace(BASE_SETTING), time.process_time()
    for example in examples:
        peer.learn(example)
    return count / (time.process_time() - started)


def run(quick: bool = False) -> list[Row]:
    count = 50_000 if quick else 500_000
    features = {name: "numeric" if name[0] == "n" else "categorical" for name in _context()}
    shape = Shape(impression_fields=lambda _: {"context": _context()}, definition={"features": features})
    with backlog(shape, count) as events:

        def pair() -> Row:
            theirs, (ours, servers) = _peer_rate(count // 10), events.consume()
            work = "Learning through Kafka, 10 arms and 20 features"
            return Row(work, ours, UNIT, "Vowpal Wabbit's learn, in process", theirs, 5, **servers)

        return [median_row(pair() for _ in range(3))]


if __name__ == "__main__":
    harness.main(run)
