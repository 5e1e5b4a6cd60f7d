"""Decisions in process, beside MABWiser, River and Vowpal Wabbit. Needs the `bench` extra."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from random import random
from statistics import median

import numpy as np

from benchmarks import decision_load as load
from benchmarks.harness import Row, deployment, main
from stream_bandit import Decider, Publisher

_ARMS = load.arms(10)

Call = Callable[[], object]


def run(quick: bool = False) -> list[Row]:
    seconds, rounds = (0.2, 1) if quick else (1.0, 3)
    rate = partial(_per_cpu_second, seconds=seconds)
    with deployment() as fresh:
        load.install(fresh)
        with Decider(fresh.settings.redis_url.get_secret_value(), fresh.namespace) as decider:
            calls = {"ours": lambda: decider.decide("plain", _ARMS), **dict(_peers())}
            with load.learning(fresh, "plain"):
                turns = [{name: rate(call) for name, call in calls.items()} for _ in range(rounds)]
                batches = 100 * rate(lambda: decider.decide_many("plain", 100))
            rates = {name: median(turn[name] for turn in turns) for name in calls}
            ours, unit = rates.pop("ours"), "decisions/CPU s"
            rows = [
                Row("Decider.decide, 10 arms", ours, unit, peer, figure, 5) for peer, figure in rates.items()
            ]
            rows.append(Row("Decider.decide_many, 100 at a time", batches, unit, "single decisions", ours))
            for work, name, call in _other_calls(decider):
                with load.learning(fresh, name):
                    rows.append(Row(f"Decider, {work}", rate(call), "calls/CPU s", "single decisions", ours))
            contexts = load.contexts()
            with load.learning(fresh, "contextual"):
                visitors = cycle(contexts)
                while not decider._snapshots.chooser("contextual").posterior.weights:
                    time.sleep(0.05)
                ours = rate(lambda: decider.decide("contextual", _ARMS, next(visitors)))
                for peer, call in _contextual_peers(contexts):
                    rows.append(Row("Decider.decide, 10 arms, 20 features", ours, unit, peer, rate(call), 2))
            decision = decider.decide("plain")
        with Publisher(fresh.settings.kafka_bootstrap, fresh.namespace) as publisher:
            sent = rate(lambda: publisher.impression(decision), finish=publisher.flush)
        return [*rows, Row("Publisher.impression", sent, "events/CPU s")]


def _other_calls(decider: Decider) -> list[tuple[str, str, Call]]:
    def with_lists(name: str, of: int, length: int) -> Call:
        lists = cycle(load.eligible_lists(of, length))
        return lambda: decider.decide(name, next(lists))

    visitors = cycle([({"site": n % 5, "page": f"/{n}"}, f"user-{n}") for n in range(20_000)])
    return [
        ("a different 5 of 10 arms each time", "plain", with_lists("plain", 10, 5)),
        ("3 slots", "plain", lambda: decider.decide_many("plain", slots=3)),
        ("1,000 arms", "wide", lambda: decider.decide("wide")),
        ("a different 20 of 1,000 arms each time", "wide", with_lists("wide", 1000, 20)),
        (
            "5 segments, a holdout and units",
            "segmented",
            lambda: decider.decide("segmented", None, *next(visitors)),
        ),
    ]


def _peers() -> Iterator[tuple[str, Call]]:
    """Each has learned from the same 10,000 impressions, and only decides while it is timed."""
    from mabwiser.mab import MAB, LearningPolicy
    from river import bandit, proba
    from vowpalwabbit import Workspace

    rng = np.random.default_rng(1)
    shown = list(islice(cycle(range(10)), 10_000))
    clicked = (rng.random(len(shown)) < 0.02).astype(int).tolist()

    mabwiser = MAB(_ARMS, LearningPolicy.ThompsonSampling())
    mabwiser.fit([_ARMS[arm] for arm in shown], clicked)
    yield "MABWiser", mabwiser.predict

    river = bandit.ThompsonSampling(proba.Beta(), seed=1)
    for arm, click in zip(shown, clicked, strict=True):
        river.update(_ARMS[arm], click)
    yield "River", partial(river.pull, _ARMS)

    # Its quickest form: fixed actions, and an example parsed once. It returns chances; the caller draws.
    vowpal = Workspace("--cb_explore 10 --epsilon 0.05 --quiet")
    for arm, click in zip(shown, clicked, strict=True):
        vowpal.learn(f"{arm + 1}:{-click}:0.1 | constant")
    example = vowpal.example("| constant")

    def vowpal_decide() -> int:
        lot = random()
        for arm, chance in enumerate(vowpal.predict(example)):
            if (lot := lot - chance) < 0:
                return arm
        return 0

    yield "Vowpal Wabbit", vowpal_decide


def _contextual_peers(contexts: list[dict]) -> Iterator[tuple[str, Call]]:
    """Only `predict` is timed: the text of each example is made beforehand, and no arm is drawn."""
    from vowpalwabbit import Workspace

    rng = np.random.default_rng(1)
    features = [
        " ".join(
            f"{name}={value}" if isinstance(value, str) else f"{name}:{value:.4f}"
            for name, value in one.items()
        )
        for one in contexts
    ]
    labels = [(rng.integers(10), -int(rng.random() < 0.2)) for _ in features]

    fixed = Workspace("--cb_explore 10 --epsilon 0.05 --quiet")
    for text, (arm, cost) in zip(features, labels, strict=True):
        fixed.learn(f"{arm + 1}:{cost}:0.1 | {text}")
    lines = cycle([f"| {text}" for text in features])
    yield "Vowpal Wabbit, fixed actions", lambda: fixed.predict(next(lines))

    # The form that can take an eligible list and arm attributes.
    named = Workspace("--cb_explore_adf -q UA --epsilon 0.05 --quiet")
    actions = [f"|A {arm}" for arm in _ARMS]
    for text, (arm, cost) in zip(features, labels, strict=True):
        named.learn(
            [f"shared |U {text}", *actions[:arm], f"0:{cost}:0.1 {actions[arm]}", *actions[arm + 1 :]]
        )
    examples = cycle([[f"shared |U {text}", *actions] for text in features])
    yield "Vowpal Wabbit, listed actions", lambda: named.predict(next(examples))


def _per_cpu_second(call: Call, seconds: float, finish: Call = lambda: None) -> float:
    """By the CPU time of the whole process, so that background threads count."""
    calls, began, deadline = 0, time.process_time(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        for _ in range(200):
            call()
        calls += 200
    finish()
    return calls / (time.process_time() - began)


if __name__ == "__main__":
    main(run)
