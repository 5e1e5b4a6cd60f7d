"""Seeded, untidy traffic, and its comparison with what a deployment counted."""

import random
from collections import Counter

import numpy as np

from stream_bandit import times
from stream_bandit.counts import columns
from stream_bandit.counts.terms import INTERCEPT, REWARD, VALUE, term_of
from stream_bandit.experiments.definition import Experiment
from stream_bandit.operations.apply import apply_experiments
from stream_bandit.store.counts import read_counts
from stream_bandit.store.experiments import read_experiment, watch_experiments
from stream_bandit.store.published import read_posterior
from tests.support.reference import expected_counts
from tests.support.waiting import wait_until

WINDOW = 30 * times.MINUTE
WINDOWS = {"banner": WINDOW, "sidebar": WINDOW, "offers": WINDOW}
ARMS = ["a", "b", "c"]
EXPERIMENTS = [
    {"name": "banner", "arms": ARMS},
    {"name": "sidebar", "arms": ARMS, "policy": "textbook"},
    {"name": "offers", "arms": ARMS, "features": {"age": "numeric", "device": "categorical"}},
]


def untidy_events(count, seed=0, click_rate=0.1):
    """About `count` events, with duplicates and with early, late and orphan clicks, and a few that are not JSON."""
    rng, now, events = random.Random(seed), times.now(), []
    names = list(WINDOWS)
    while len(events) < count:
        name, shown_at = f"{seed}-{len(events)}", now - rng.randrange(2 * WINDOW)
        roll = rng.random()
        own = [
            {
                "impression_id": name,
                "experiment": rng.choice(names),
                "arm": rng.choice("abc"),
                "timestamp": shown_at,
            }
        ]
        if own[0]["experiment"] == "offers":
            own[0]["context"] = {
                "age": rng.randrange(18, 90),
                "device": rng.choice(["phone", "desktop", None]),
            }
        if roll < 0.5:
            # Too many for any to be discounted, so their rows go round by unit and change nothing.
            own[0]["unit"] = f"{seed}-{rng.randrange(count)}"
        if roll < click_rate:
            delay = rng.choice([-5000, 1, 30_000, 30_000, WINDOW, WINDOW + 1])
            own.append({"impression_id": name, "timestamp": shown_at + delay})
        if roll < click_rate / 10:
            del own[0]
        events += own + [event for event in own if rng.random() < 0.05]
        if roll > 0.999:
            events.append({"tally": "dead_letters"})
    # Nearby events swap places, so that many clicks come before their impressions.
    return [event for _, event in sorted(enumerate(events), key=lambda pair: pair[0] + rng.random() * 200)]


def by_topic(events):
    return {
        "impressions": [
            event if "arm" in event else b"{oops" for event in events if "arm" in event or "tally" in event
        ],
        "clicks": [event for event in events if "arm" not in event and "tally" not in event],
    }


def send(deployment, events):
    for topic, messages in by_topic(events).items():
        deployment.send(topic, messages)


def counts_of(deployment, name):
    return next(read_counts(deployment.store, [read_experiment(deployment.store, name)]))


def counted(deployment, column):
    totals = Counter()
    experiments = watch_experiments(deployment.store)
    experiments.refresh()
    for name in experiments.current:
        for arm, total in counts_of(deployment, name).total_by_arm(column).items():
            totals[name, arm] = total
    return +totals


def sums_of_ages(deployment):
    """Of the contextual experiment's impressions, and of those that were clicked."""
    contexts, sums = counts_of(deployment, "offers").contexts, Counter()
    held, age = contexts.held, term_of(0, VALUE)[None]
    for name, term, weights in (("impressions", INTERCEPT, held.shown), ("clicks", REWARD, held.reward)):
        sums[name] = contexts.totals(term, age).sum() + np.nansum(weights[:, None] * held.values[:, :1])
    return +sums


def assert_exact(deployment, events, timeout=90):
    """Waits for lag 0. The events must all have been sent within one window."""
    expected = expected_counts(events, WINDOWS, deployment.settings.grace)
    wait_until(
        lambda: not any(one.running for one in deployment.processes) or not deployment.status()["lag"],
        timeout,
    )
    tallies = deployment.drain(1)["events"]
    assert tallies == expected.tallies, f"tallies differ: {tallies}, not {expected.tallies}"
    assert counted(deployment, columns.IMPRESSIONS) == expected.impressions, "counts differ"
    assert counted(deployment, columns.CLICKS) == expected.clicks, "counts differ"

    assert sums_of_ages(deployment) == +expected.ages, "counts differ"

    # The fitter keeps counts of its own in memory, and a textbook posterior shows them.
    means = [
        (1 + expected.clicks["sidebar", arm]) / (2 + expected.impressions["sidebar", arm]) for arm in ARMS
    ]
    stored = read_experiment(deployment.store, "sidebar")

    def posterior_agrees():
        posterior = read_posterior(deployment.store, stored.generation)
        return posterior and np.allclose(
            posterior.estimates(stored.definition, ARMS, "").mean, means, rtol=2e-6, atol=0
        )

    wait_until(posterior_agrees, timeout)


def prepare(deployment, **options):
    deployment.init(**options)
    apply(deployment, EXPERIMENTS)


def apply(deployment, experiments):
    """As the `apply` command does, without starting a process."""
    apply_experiments(
        deployment.store, list(map(Experiment.model_validate, experiments)), deployment.settings.grace
    )
