"""Decisions in process, beside MABWiser, River and Vowpal Wabbit. Needs the `bench` extra."""

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from random import random
from statistics import median

import msgspec
import numpy as np
from kafka import KafkaProducer
from kafka.partitioner import StickyPartitioner

from benchmarks import decision_load as load
from benchmarks.harness import Row, deployment, main
from benchmarks.released_decider import released_decider
from stream_bandit import Decider, Decision, Publisher
from stream_bandit.events.shapes import Impression
from stream_bandit.publisher import TUNING
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

_ARMS = load.arms(10)
_SECONDS = 0.4
_UNIT = "decisions/CPU s"
_HEADLINE = load.HEADLINE

Call = Callable[[], object]


def run(quick: bool = False) -> list[Row]:
    rounds = 1 if quick else 5
    with deployment() as fresh:
        load.install(fresh)
        with Decider(fresh.settings.redis_url.get_secret_value(), fresh.namespace) as decider:
            return [
                *_headline(fresh, decider, rounds),
                *_repeated_list(fresh, decider, rounds),
                *_other_requests(fresh, decider, rounds),
                *_by_context(fresh, decider, rounds),
                _publishing(fresh, decider.decide("plain"), rounds),
            ]


def _headline(fresh: Deployment, decider: Decider, rounds: int) -> Iterator[Row]:
    lists, vowpal = cycle(load.eligible_lists(1000, 20)), _listed_actions()
    with released_decider() as released:
        turns = []
        for _ in range(rounds):
            with load.learning(fresh, "wide"):
                ours = _per_cpu_second(lambda: decider.decide("wide", next(lists)))
            turns.append((ours, released(), _per_cpu_second(vowpal)))
    ours, before, listed = map(median, zip(*turns, strict=True))
    work = partial(Row, f"Decider.decide, {_HEADLINE}", ours, _UNIT)
    yield work("The first release", before, 3, aim=5)
    yield work("Vowpal Wabbit, listed actions", listed, 10)


def _repeated_list(fresh: Deployment, decider: Decider, rounds: int) -> Iterator[Row]:
    with load.learning(fresh, "plain"):
        rates = _in_turn({"ours": lambda: decider.decide("plain", _ARMS), **dict(_peers())}, rounds)
    ours = rates.pop("ours")
    for peer, figure in rates.items():
        yield Row("Decider.decide, the same 10 arms each time", ours, _UNIT, peer, figure, 2)


def _other_requests(fresh: Deployment, decider: Decider, rounds: int) -> Iterator[Row]:
    """Each round times the headline and then every other kind, so that all meet the same swings of the machine."""
    kinds, rates = load.kinds(), defaultdict(list)
    for _ in range(rounds):
        for kind in kinds:
            with load.learning(fresh, kind.experiment):
                rates[kind.work].append(kind.decisions * _per_cpu_second(_call_of(decider, kind)))
    headline = median(rates[_HEADLINE])
    for kind in kinds[1:]:
        yield Row(
            f"Decider, {kind.work}", median(rates[kind.work]), _UNIT, "The headline", headline, kind.target
        )


def _call_of(decider: Decider, kind: load.Kind) -> Call:
    requests, name = cycle(kind.requests), kind.experiment
    decide = decider.decide if kind.decisions == 1 else decider.decide_many
    return lambda: decide(name, **next(requests))


def _by_context(fresh: Deployment, decider: Decider, rounds: int) -> Iterator[Row]:
    contexts = load.contexts()
    visitors, chooser = cycle(contexts), decider._snapshots.chooser("contextual")
    with load.learning(fresh, "contextual"):
        wait_until(lambda: chooser.posterior.layout.arms, 10)
        calls = {"ours": lambda: decider.decide("contextual", _ARMS, next(visitors))}
        rates = _in_turn(calls | dict(_contextual_peers(contexts)), rounds)
    ours = rates.pop("ours")
    for peer, figure in rates.items():
        yield Row("Decider.decide, 10 arms, 20 features", ours, _UNIT, peer, figure, 2)


def _publishing(fresh: Deployment, decision: Decision, rounds: int) -> Row:
    """kafka-python has the same settings, and sends bytes that were made beforehand."""
    servers, topic = fresh.settings.kafka_bootstrap, fresh.settings.topic.impressions
    event = msgspec.json.encode(msgspec.convert(decision, Impression, from_attributes=True))
    with (
        Publisher(servers, fresh.namespace) as publisher,
        closing(KafkaProducer(bootstrap_servers=servers, partitioner=StickyPartitioner(), **TUNING)) as bare,
    ):
        senders = (
            (lambda: publisher.impression(decision), publisher.flush),
            (lambda: bare.send(topic, event), bare.flush),
        )
        # One full collection of the peers' libraries would take a third of whichever turn it fell in.
        gc.freeze()
        turns = [[_per_cpu_second(*sender) for sender in senders] for _ in range(rounds)]
        gc.unfreeze()
    ours, theirs = map(median, zip(*turns, strict=True))
    return Row("Publisher.impression", ours, "events/CPU s", "bare kafka-python", theirs)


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


def _listed_actions() -> Call:
    """Only `predict` is timed: the text of each list is made beforehand, and no arm is drawn."""
    from vowpalwabbit import Workspace

    rng, vowpal = np.random.default_rng(1), Workspace("--cb_explore_adf --epsilon 0.05 --quiet")
    lists = [[f"|A {arm}" for arm in arms] for arms in load.eligible_lists(1000, 20)]
    for first, *others in lists[:5000]:
        vowpal.learn([f"0:{-int(rng.random() < 0.02)}:0.05 {first}", *others])
    examples = cycle(lists)
    return lambda: vowpal.predict(next(examples))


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


def _in_turn(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    turns = [{name: _per_cpu_second(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: median(turn[name] for turn in turns) for name in calls}


def _per_cpu_second(call: Call, finish: Call = lambda: None) -> float:
    """By the CPU time of the whole process, so that background threads count."""
    calls, began, deadline = 0, time.process_time(), time.monotonic() + _SECONDS
    while time.monotonic() < deadline:
        for _ in range(200):
            call()
        calls += 200
    finish()
    return calls / (time.process_time() - began)


if __name__ == "__main__":
    main(run)
