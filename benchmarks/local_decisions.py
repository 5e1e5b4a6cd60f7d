"""Decisions in process, beside MABWiser, River and Vowpal Wabbit. Needs the `bench` extra."""

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from hashlib import sha256
from itertools import cycle, islice
from random import random
from statistics import median

import msgspec
import numpy as np
from kafka import KafkaProducer
from kafka.partitioner import StickyPartitioner

from benchmarks import decision_load as load
from benchmarks.harness import Row, deployment, main
from stream_bandit import Decider, Decision, Publisher
from stream_bandit.events.shapes import Impression
from stream_bandit.publisher import TUNING
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

_ARMS = load.arms(10)
_SECONDS = 0.4
_UNIT = "decisions/CPU s"
_HEADLINE = "single decisions"

Call = Callable[[], object]


def run(quick: bool = False) -> list[Row]:
    rounds = 1 if quick else 5
    with deployment() as fresh:
        load.install(fresh)
        with Decider(fresh.settings.redis_url.get_secret_value(), fresh.namespace) as decider:
            return [
                *_beside_peers(fresh, decider, rounds),
                *_other_requests(fresh, decider, rounds),
                *_by_context(fresh, decider, rounds),
                _publishing(fresh, decider.decide("plain"), rounds),
            ]


def _beside_peers(fresh: Deployment, decider: Decider, rounds: int) -> Iterator[Row]:
    with load.learning(fresh, "plain"):
        rates = _in_turn({"ours": lambda: decider.decide("plain", _ARMS), **dict(_peers())}, rounds)
    ours = rates.pop("ours")
    for peer, figure in rates.items():
        yield Row("Decider.decide, 10 arms", ours, _UNIT, peer, figure, 5, aim=10)


def _other_requests(fresh: Deployment, decider: Decider, rounds: int) -> Iterator[Row]:
    """Each round times the headline and then every other kind, so that all meet the same swings of the machine."""
    kinds = [(_HEADLINE, "plain", 1, lambda: decider.decide("plain", _ARMS)), *_kinds(decider)]
    rates = defaultdict(list)
    for _ in range(rounds):
        for work, name, decisions, call in kinds:
            with load.learning(fresh, name):
                rates[work].append(decisions * _per_cpu_second(call))
    headline = median(rates.pop(_HEADLINE))
    for work, figures in rates.items():
        yield Row(f"Decider, {work}", median(figures), _UNIT, _HEADLINE, headline, 1 / 3)
    for work, rate in _in_turn(_hashes_alone(), rounds).items():
        yield Row(f"No decision, only {work}", rate, "calls/CPU s", _HEADLINE, headline)


def _kinds(decider: Decider) -> list[tuple[str, str, int, Call]]:
    """What it is, its experiment, and the decisions that each call makes."""

    def lists(name: str, of: int, length: int, slots: int = 1) -> tuple[str, str, int, Call]:
        work, listed = (
            f"a different {length} of {of:,} arms each time",
            cycle(load.eligible_lists(of, length)),
        )
        if slots == 1:
            return work, name, 1, lambda: decider.decide(name, next(listed))
        return (
            f"{slots} slots from {work}",
            name,
            slots,
            lambda: decider.decide_many(name, 1, next(listed), slots=slots),
        )

    visitors = cycle(load.visitors("segmented"))
    return [
        ("100 at a time", "plain", 100, lambda: decider.decide_many("plain", 100)),
        ("3 slots", "plain", 3, lambda: decider.decide_many("plain", slots=3)),
        ("1,000 arms", "wide", 1, lambda: decider.decide("wide")),
        (
            "5 segments, a holdout and units",
            "segmented",
            1,
            lambda: decider.decide("segmented", None, *next(visitors)),
        ),
        lists("plain", 10, 5),
        lists("thirty", 30, 10),
        lists("thirty", 30, 10, slots=3),
        lists("wide", 1000, 20),
    ]


def _hashes_alone() -> dict[str, Call]:
    """Work that the formats fix, written as plainly as it can be."""

    def digest(of: int, length: int) -> Call:
        listed = cycle(load.eligible_lists(of, length))
        return lambda: sha256("\0".join(sorted(set(next(listed)))).encode()).digest()[:6].hex()

    units = cycle([unit for _, unit in load.visitors("segmented")])
    return {
        "the digest of 5 arms": digest(10, 5),
        "the digest of 20 arms": digest(1000, 20),
        "a unit's hash": lambda: int.from_bytes(sha256(f"segmented\0{next(units)}".encode()).digest()[:6]),
    }


def _by_context(fresh: Deployment, decider: Decider, rounds: int) -> Iterator[Row]:
    contexts = load.contexts()
    visitors, chooser = cycle(contexts), decider._snapshots.chooser("contextual")
    with load.learning(fresh, "contextual"):
        weights = wait_until(lambda: chooser.posterior.weights, 10)
        draws = weights.draws[:, : len(_ARMS)].reshape(len(weights.draws), -1)
        terms = cycle(np.random.default_rng(1).standard_normal((1000, len(draws)), np.float32))
        calls = {
            "ours": lambda: decider.decide("contextual", _ARMS, next(visitors)),
            "arithmetic": lambda: next(terms).dot(draws).reshape(len(_ARMS), -1).argmax(0),
        }
        rates = _in_turn(calls | dict(_contextual_peers(contexts)), rounds)
    ours, arithmetic = rates.pop("ours"), rates.pop("arithmetic")
    for peer, figure in rates.items():
        yield Row("Decider.decide, 10 arms, 20 features", ours, _UNIT, peer, figure, 2)
    work = f"No decision, only the best arm in each of a context's {weights.draws.shape[2]} rows"
    yield Row(work, arithmetic, "calls/CPU s", *max(rates.items(), key=lambda peer: peer[1]))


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
