"""What one experiment or one producer does must not harm the others."""

from collections import Counter

import httpx
import numpy as np
import pytest

from stream_bandit import limits, times
from stream_bandit.counts import columns
from stream_bandit.kafka.allocations import read_allocations
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.published import read_posterior
from stream_bandit.store.versioned import VersionedHash
from tests.faults.harness import start_sabotaged
from tests.support import traffic
from tests.support.reference import expected_counts
from tests.support.waiting import wait_until


def problem_with(system, *words):
    return wait_until(
        lambda: [one for one in system.status()["problems"] if all(word in one for word in words)]
    )


def test_an_experiment_that_fails_in_every_stage_of_a_consumer(system):
    consumer = start_sabotaged(system, "break", "doomed")
    traffic.apply(system, [{"name": "doomed", "arms": ["a"]}])
    doomed = [{"impression_id": f"doomed-{n}", "experiment": "doomed", "arm": "a"} for n in range(50)]
    events = traffic.untidy_events(3000)
    traffic.send(system, events[:1500] + doomed + events[1500:])

    traffic.assert_exact(system, events + [{"tally": "dead_letters"}] * 50)
    wait_until(lambda: "banner" in [one.definition.name for one, _ in read_allocations(system.settings)])
    for effect in ("cannot be counted", "cannot be fitted"):
        problem_with(system, "'doomed'", effect, "broken on purpose")
    problem_with(system, "'sidebar'", "cannot have its allocation published")

    consumer.stop()
    system.start("consume")
    system.cli("dead-letters", "retry")
    wait_until(lambda: traffic.counted(system, columns.IMPRESSIONS)["doomed", "a"] == 50)


@pytest.mark.parametrize("damaged", ["experiments", "posteriors"])
def test_a_service_follows_the_others_when_one_cannot_be_read(system, damaged):
    def served(url, name):
        answer = httpx.post(f"{url}/v1/decide", json={"experiment": name, "count": 200})
        return {one["arm"] for one in answer.json().get("decisions", ())}

    running = system.serve()
    field = "sidebar" if damaged == "experiments" else read_experiment(system.store, "sidebar").generation
    VersionedHash(system.store, damaged).write({field: ("damaged", b"{}")})
    traffic.apply(
        system, [{"name": "banner", "arms": ["a", *({"name": arm, "paused": True} for arm in "bc")]}]
    )

    wait_until(lambda: served(running, "banner") == {"a"})
    assert served(running, "sidebar") == {"a", "b", "c"}
    assert served(system.serve(), "banner") == {"a"}
    problem_with(system, "'sidebar'", "cannot be served")


def test_a_first_consumer_on_a_month_of_old_stamps_stays_small(system):
    rng, now = np.random.default_rng(0), times.now()
    traffic.apply(system, [{"name": "wide", "arms": [str(arm) for arm in range(1000)]}])
    arms, stamps = rng.integers(1000, size=200_000), now - rng.integers(30 * times.DAY, size=200_000)
    shown = enumerate(zip(arms.tolist(), stamps.tolist(), strict=True))
    system.send(
        "impressions",
        ({"impression_id": n, "experiment": "wide", "arm": arm, "timestamp": at} for n, (arm, at) in shown),
    )
    system.send(
        "clicks",
        ({"impression_id": n, "timestamp": int(stamps[n])} for n in (arms == 7).nonzero()[0].tolist()),
    )

    # Progress stays 0 for as long as one partition is not heard from.
    system.configure(memory_limit="700MiB")
    consumer, stored = start_sabotaged(system, "no-progress"), read_experiment(system.store, "wide")

    def has_learned():
        assert consumer.running
        posterior = read_posterior(system.store, stored.generation)
        return posterior and posterior.estimates(stored.definition, ["7"], "").mean[0] > 0.5

    wait_until(has_learned, 90)
    assert system.drain()["progress"] == 0


def test_one_id_on_every_click_is_cheap_and_named_in_status(system):
    flood = 200_000
    system.start("consume")
    system.send("clicks", ({"impression_id": "${IMPRESSION_ID}", "event_id": n} for n in range(flood)))
    traffic.send(system, events := traffic.untidy_events(2000))

    expected = Counter(expected_counts(events, traffic.WINDOWS, system.settings.grace).tallies)
    expected.update(
        waiting_clicks=limits.CLICKS_PER_IMPRESSION, duplicates=flood - limits.CLICKS_PER_IMPRESSION
    )
    assert system.drain()["events"] == dict(expected)
    wait_until(lambda: 0 < sum(one["open_rows"] for one in system.status()["consumers"]) < 4000)
    problem_with(system, "impression_id", "macro")
