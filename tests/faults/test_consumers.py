"""Consumers die, freeze, come and go under load."""

import random
import signal
import time

import pytest

from stream_bandit import times
from tests.faults.harness import Load, start_sabotaged, wait_for_consumers
from tests.faults.saboteur import STEPS
from tests.support import traffic
from tests.support.waiting import wait_until


def test_kill_9_at_each_step(system, seed):
    rng = random.Random(seed)
    with Load(system, seed) as load:
        for step in rng.sample(list(STEPS), len(STEPS)):
            assert start_sabotaged(system, "kill", step, rng.randint(1, 3)).wait(90) == -signal.SIGKILL, step
    system.start("consume")
    traffic.assert_exact(system, load.events)


def test_scaling_from_one_to_four_to_two_with_a_kill_and_a_clean_stop(system, seed):
    with Load(system, seed) as load:
        consumers = [system.start("consume")]
        load.wait_for_counting()
        consumers += [system.start("consume") for _ in range(3)]
        wait_for_consumers(system, *consumers)
        load.wait_for_counting()

        random.Random(seed).shuffle(consumers)
        consumers.pop().kill()
        assert consumers.pop().stop() == 0
        wait_for_consumers(system, *consumers)
        load.wait_for_counting()
    traffic.assert_exact(system, load.events)


def test_sigterm_hands_over_without_waiting_for_the_group_timeout(system):
    system.configure(kafka={"session.timeout.ms": 200_000})
    with Load(system, 0) as load:
        leaving, staying = system.start("consume"), system.start("consume")
        wait_for_consumers(system, leaving, staying)
        assert leaving.stop() == 0
        wait_for_consumers(system, staying)
    traffic.assert_exact(system, load.events)


@pytest.mark.parametrize("step", ["commit: before", "route: some batches written"])
def test_a_consumer_frozen_past_its_group_timeout_and_woken(system, seed, step):
    with Load(system, seed) as load:
        zombie = start_sabotaged(system, "freeze", step, 3 + seed)
        wait_until(lambda: "struck" in zombie.logs(), 60)
        successor = system.start("consume")
        wait_for_consumers(system, successor)
        load.wait_for_counting()
        zombie.signal(signal.SIGCONT)
        time.sleep(1)
        wait_for_consumers(system, zombie, successor)
        load.wait_for_counting()
    traffic.assert_exact(system, load.events)
    assert step != "commit: before" or "not the expected one" in zombie.logs()


def test_without_the_source_offset_check_the_suite_fails(system):
    with Load(system, 0) as load:
        start_sabotaged(system, "kill", "route: some batches written", 2).wait(90)
    start_sabotaged(system, "no-source-offset-check")
    with pytest.raises(AssertionError, match="tallies differ"):
        traffic.assert_exact(system, load.events)


@pytest.mark.parametrize("hours", [2, -2])
def test_a_consumer_with_a_wrong_clock_closes_nothing_early(system, hours):
    events = traffic.untidy_events(3000)
    start_sabotaged(system, "clock", hours)
    traffic.send(system, [event for event in events if "arm" in event])
    sent_at = times.now()
    assert wait_until(lambda: (progress := system.status()["progress"]) > sent_at and progress) <= times.now()
    traffic.send(system, [event for event in events if "arm" not in event])
    traffic.assert_exact(system, events)
