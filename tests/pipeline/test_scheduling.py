"""When the consumer's stages do their work, by a clock that moves only when the test says. Nothing sleeps."""

from contextlib import closing
from http import HTTPStatus
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from stream_bandit import times
from stream_bandit.consumer import fit
from stream_bandit.consumer.assignment import SourceAssignment
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.health import Health
from stream_bandit.consumer.route import Router
from stream_bandit.kafka.cluster import partitions_of
from stream_bandit.pacing import CpuBudget
from stream_bandit.store.checkpoints import append_delta
from stream_bandit.store.experiments import read_experiment
from stream_bandit.store.installation import read_installation
from stream_bandit.store.published import allocation_key
from tests.models.counting import seen
from tests.support import traffic


class ManualClock:
    def __init__(self):
        self.seconds, self.cpu_seconds = 1000.0, 0.0

    def monotonic(self):
        return self.seconds

    def thread_time(self):
        return self.cpu_seconds

    def work(self, seconds):
        self.seconds += seconds
        self.cpu_seconds += seconds


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def uses(deployment, clock):
    traffic.prepare(deployment, partitions=1)
    return Dependencies(deployment.settings, deployment.store, read_installation(deployment.store), clock)


def test_a_budget_holds_work_to_its_share_and_saves_up_only_one_burst(clock):
    budget = CpuBudget(0.1, burst_seconds=0.5, clock=clock)
    clock.seconds += 3600
    until = clock.seconds + 100
    while clock.seconds < until:
        clock.seconds += budget.rest_seconds
        with budget.spending():
            clock.work(0.01)
    assert clock.cpu_seconds == pytest.approx(10.5, abs=0.02)


def test_a_consumer_is_unhealthy_only_after_two_minutes_without_a_turn(clock):
    health = Health(clock)
    health.looped("Redis is down")
    clock.seconds += 119
    assert health.answer("/healthz")[0] == HTTPStatus.OK
    clock.seconds += 2
    assert health.answer("/healthz")[0] == HTTPStatus.SERVICE_UNAVAILABLE
    health.looped(None)
    assert health.answer("/healthz")[0] == HTTPStatus.OK


@pytest.fixture
def fits(monkeypatch, clock):
    """The names of the experiments that were fitted, in order. Each fit takes `cost` seconds."""
    record, real = SimpleNamespace(names=[], cost=0.0), fit.fit

    def timed(experiment, *arguments):
        record.names.append(experiment.name)
        clock.work(record.cost)
        return real(experiment, *arguments)

    monkeypatch.setattr(fit, "fit", timed)
    return record


def run_for(seconds, clock, fitter, in_backlog=False):
    until = clock.seconds + seconds
    while clock.seconds < until:
        fitter.step([0], in_backlog)
        clock.seconds += 0.25


def test_slow_fits_take_a_tenth_of_the_time_and_the_experiments_take_turns(uses, clock, fits):
    fits.cost = 1.0
    with closing(fit.Fitter(uses)) as fitter:
        run_for(100, clock, fitter)
    # New definitions are fitted at once, on credit.
    assert 9 <= len(fits.names) <= 11
    assert all(set(fits.names[at : at + 3]) == set(traffic.WINDOWS) for at in (0, 3, 6))


def test_refits_slow_down_while_an_experiment_is_quiet(uses, clock, fits):
    with closing(fit.Fitter(uses)) as fitter:
        run_for(10, clock, fitter)
        early, fits.names = fits.names.count("banner"), []
        run_for(90, clock, fitter)
        fits.names = []
        run_for(10, clock, fitter)
    assert early >= 6
    assert fits.names.count("banner") <= 1


def test_a_backlog_delays_refits_but_not_a_pause(deployment, uses, clock, fits):
    with closing(fit.Fitter(uses)) as fitter:
        run_for(4, clock, fitter, in_backlog=True)
        assert fits.names.count("banner") == 1
        traffic.apply(deployment, [{"name": "banner", "arms": ["a", {"name": "b", "paused": True}]}])
        fitter.step([0], in_backlog=True)
    with deployment.store.client() as client:
        assert b'"paused":true' in client.get(allocation_key(deployment.store, "banner")).replace(b"\\", b"")


def test_counts_that_near_what_redis_takes_are_a_problem(deployment, uses, monkeypatch):
    monkeypatch.setattr(fit, "_LARGE_COUNTS_BYTES", 16)
    append_delta(deployment.store, {read_experiment(deployment.store, "banner").generation: seen("a", 10, 1)})
    with closing(fit.Fitter(uses)) as fitter:
        fitter.step([0], in_backlog=False)
        [problem] = fitter.problems
    assert problem.startswith("experiment 'banner': its counts take")


@pytest.fixture
def routing(uses):
    """An assignment of all sources, whose group, reader and end offsets are the test's to set."""
    topics = uses.guard.topics()
    sources = {name: topics[name] for name in uses.installation.source_topics(uses.settings)}
    ends = dict.fromkeys(partitions_of(sources), 0)
    group = Mock(partitions=set(ends), committed=lambda some: dict.fromkeys(some, (0, "")))
    uses.membership, uses.reader = Mock(return_value=group), Mock()
    uses.cluster = Mock(**{"ask_ends.side_effect": lambda _: Mock(answered=ends.copy().copy)})
    assignment = SourceAssignment(uses)
    assignment.update(topics)
    return SimpleNamespace(assignment=assignment, ends=ends, topics=topics)


def test_an_idle_partition_reaches_only_the_time_at_which_its_end_was_asked_for(uses, clock, routing):
    unread, idle, *_ = routing.ends
    routing.ends[unread], asked_at = 5, uses.broker_clock.now()
    routing.assignment.advance_idle(had_messages=False)
    clock.seconds += 60
    routing.assignment.advance_idle(had_messages=False)
    assert asked_at - times.SECOND < routing.assignment.sources[idle].progress < asked_at
    assert routing.assignment.sources[unread].progress == 0


def test_a_quiet_consumer_asks_for_the_ends_every_five_seconds_and_a_busy_one_four_times_a_second(
    uses, clock, routing
):
    def queries_in_ten_seconds(had_messages):
        uses.cluster.ask_ends.reset_mock()
        for _ in range(80):
            routing.assignment.advance_idle(had_messages)
            clock.seconds += 0.125
        return uses.cluster.ask_ends.call_count

    assert [queries_in_ten_seconds(busy) for busy in (True, False, True)] == [40, 2, 40]


def test_a_backlog_that_runs_ahead_waits_for_the_slowest_partition(uses, routing):
    ahead, live, slow = routing.assignment.sources.values()
    grace = uses.settings.grace
    ahead.end = 1000
    ahead.progress = live.progress = slow.progress + grace
    routing.assignment.update(routing.topics)
    assert (ahead.is_paused, live.is_paused, slow.is_paused) == (True, False, False)
    slow.progress += grace
    routing.assignment.update(routing.topics)
    assert not ahead.is_paused


@pytest.mark.parametrize(("events_a_second", "turns"), [(0, 100), (10, 20), (2000, 100)])
def test_only_a_lasting_trickle_gets_fewer_turns(uses, clock, events_a_second, turns):
    router = Router(uses)

    def gather(seconds):
        clock.seconds += seconds
        router._rows = [Mock(size=round(events_a_second * seconds))]

    router._read, router._send = gather, lambda: router._rows.clear()
    with closing(router):
        for _ in range(50):
            router.step(may_wait=True)
        began = clock.seconds
        for _ in range(turns):
            router.step(may_wait=True)
    assert clock.seconds - began == pytest.approx(10, abs=0.5)
