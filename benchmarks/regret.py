"""Clicks lost by the default policy, beside textbook Thompson sampling in the same worlds.

The full run takes about half an hour of CPU. Set UPWORTHY_TESTS to a CSV file with the columns test, impressions
and clicks to include real headline tests.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.harness import Row, argument_parser, main
from benchmarks.worlds import FURTHER, HELD_OUT, chapelle_li, upworthy
from stream_bandit.simulation.feed import Feed
from stream_bandit.simulation.learners import Learner
from stream_bandit.simulation.runs import play, run_many, summarise
from stream_bandit.simulation.scenarios import SCENARIOS, STANDARD, VOLUMES, Scenario

# Chapelle and Li (2011), table 1: Thompson sampling's lost clicks, by the delay of feedback.
_PUBLISHED = {100: 11_550, 1000: 59_256}


class Group(NamedTuple):
    """`target` is the most that the geometric mean of the ratios to textbook's regret may be."""

    scenarios: dict[str, Scenario]
    runs: int = 100
    target: float | None = None
    aim: float | None = None


def groups() -> dict[str, Group]:
    found = {
        "standard": Group(STANDARD, target=0.60, aim=0.50),
        "volumes": Group(VOLUMES, 60),
        "further": Group(FURTHER, 60),
        "held-out": Group(HELD_OUT, 60),
        "other built-in": Group(
            {name: each for name, each in SCENARIOS.items() if name not in STANDARD | VOLUMES}, 60
        ),
    }
    if path := os.environ.get("UPWORTHY_TESTS"):
        found["Upworthy"] = Group({"Upworthy": upworthy(Path(path))}, 1000, 0.85)
    return found


def regrets(scenario: Scenario, runs: int) -> np.ndarray:
    """Runs x (default, textbook)."""
    played = run_many(scenario, ("default", "textbook"), runs, processes=os.cpu_count())
    return np.array([[run.regret for run in each.values()] for each in played])


def ratio_of(pairs: np.ndarray) -> tuple[float, float]:
    """The ratio of mean regrets, and its standard error given that the runs are paired."""
    ours, textbook = pairs.T
    ratio = ours.mean() / textbook.mean()
    return ratio, summarise((ours - ratio * textbook) / textbook.mean()).standard_error


def lost_clicks(delay: int, runs: int) -> list[float]:
    played = run_many(partial(chapelle_li, delay), ["textbook"], runs, processes=os.cpu_count())
    return [each["textbook"].lost.sum() for each in played]


def covered(scenario: Scenario, seed: int) -> np.ndarray:
    """For each arm that is live at the end of a run, whether its 95% interval holds its true rate then.

    That is the rate of clicks within the window, since later ones are never credited."""
    world = scenario(rng := np.random.default_rng(seed))
    play(learner := Learner(Feed(world, rng)))
    arms, rates = world.live(world.steps - 1, 0)
    rates = rates * special.ndtr(np.log(world.window / world.median_delay) / world.delay_sigma)
    _, low, high = learner.posterior.estimates(learner.experiment, [world.arms[arm] for arm in arms], "")
    return (low <= rates) & (rates <= high)


def _coverage_rows(runs: int) -> Iterator[Row]:
    """`daily` is left out, since estimates are of the day's average level."""
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        for name in "steady", "slow", "drift", "many", "churn":
            share = np.concatenate(list(pool.map(partial(covered, STANDARD[name]), range(runs)))).mean()
            yield Row(
                f"95% intervals that hold the truth, {name}", 100 * share, f"% in {runs} runs", target=90
            )


def _group_rows(title: str, group: Group, quick: bool) -> Iterator[Row]:
    ratios, relative_errors = [], []
    for name, scenario in list(group.scenarios.items())[: 1 if quick else None]:
        pairs = regrets(scenario, 2 if quick else group.runs)
        (ours, our_error, *_), (textbook, its_error, *_) = map(summarise, 100 * pairs.T)
        ratio, error = ratio_of(pairs)
        ratios.append(ratio)
        relative_errors.append(error / ratio)
        (p95, its_p95), (worst, its_worst) = 100 * np.quantile(pairs, [0.95, 1], 0)
        tail = f"p95 {p95:.2f}; worst {worst:.1f}"
        work = f"Regret, {name} (± {our_error:.2f}; {tail}; {ratio:.2f} ± {error:.2f} of textbook's)"
        peer = f"textbook (± {its_error:.2f}; p95 {its_p95:.2f}; worst {its_worst:.1f})"
        yield Row(work, ours, "%", peer, textbook, 1 / 1.3 if title == "volumes" else None, True)
        if title == "standard":
            yield Row(
                f"Regret at p95, {name}", p95 / its_p95, "of textbook's", target=1.1, lower_is_better=True
            )
    if quick:
        return
    mean = geometric_mean(ratios)
    work = f"Regret, geometric mean of {title} (± {mean * np.linalg.norm(relative_errors) / len(ratios):.2f})"
    yield Row(work, mean, "of textbook's", target=group.target, aim=group.aim, lower_is_better=True)


def run(quick: bool = False, only: str = "") -> list[Row]:
    rows = [
        row for title, group in groups().items() if only in title for row in _group_rows(title, group, quick)
    ]
    rows += _coverage_rows(2 if quick else 30) if only in "coverage" else []
    for delay in [] if only not in "published" else [1000] if quick else _PUBLISHED:
        lost, error, *_ = summarise(lost_clicks(delay, 2 if quick else 100))
        work = f"Chapelle and Li, delay {delay}: {lost:,.0f} ± {error:,.0f} lost, {_PUBLISHED[delay]:,} published"
        rows.append(
            Row(work, 100 * abs(lost / _PUBLISHED[delay] - 1), "% apart", target=10, lower_is_better=True)
        )
    return rows


if __name__ == "__main__":
    parser = argument_parser()
    parser.add_argument(
        "--only", default="", help="run the groups whose name holds this text, `coverage` or `published`"
    )
    arguments = parser.parse_args()
    main(lambda quick: run(quick, arguments.only), arguments)
