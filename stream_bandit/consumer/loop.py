"""The consumer's loop."""

import gc
import logging
import threading
from contextlib import ExitStack, closing, suppress

from stream_bandit.consumer import metrics
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.fit import Fitter
from stream_bandit.consumer.health import Health
from stream_bandit.consumer.join import Joiner
from stream_bandit.consumer.losses import StartAgain
from stream_bandit.consumer.reporting import StatusReporter
from stream_bandit.consumer.route import Router
from stream_bandit.consumer.unit_key import share_unit_key
from stream_bandit.errors import Unavailable
from stream_bandit.kafka.writer import WritesLost
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import check_server
from stream_bandit.store.joins import upgrade_layout

# Time for the batches just routed to come back from the broker, so that they are joined in the same turn.
_ECHO_SECONDS = 0.015
_RETRY_SECONDS = 0.5

_log = logging.getLogger(__name__)


def consume(settings: Settings, stopping: threading.Event, health: Health) -> None:
    """Runs until `stopping` is set. It rides out outages once started, and raises BanditError if it cannot go on."""
    tune_garbage_collector()
    with closing(Store(settings)) as store:
        check_server(store)
        has_run = False
        while not stopping.is_set():
            try:
                _run(settings, store, stopping, health)
            except StartAgain:
                _log.info("starting again, from what Redis has")
            except Unavailable as error:
                if not (has_run or isinstance(error, WritesLost)):
                    raise
                _wait_out(error, stopping, health)
            has_run = True


def tune_garbage_collector() -> None:
    """Each chunk of messages would set off collections, which find nothing and take a quarter of the time."""
    gc.freeze()
    gc.set_threshold(100_000)


def _run(settings: Settings, store: Store, stopping: threading.Event, health: Health) -> None:
    installation = upgrade_layout(store)
    installation.check_remember(settings.remember)
    uses = Dependencies(settings, store, installation)
    for warning in share_unit_key(settings, store):
        _log.warning("%s", warning)
    with ExitStack() as stack:
        fitter = stack.enter_context(closing(Fitter(uses)))
        router = stack.enter_context(closing(Router(uses)))
        joiner = stack.enter_context(closing(Joiner(uses)))
        reporter = stack.enter_context(closing(StatusReporter(uses, router, joiner, fitter)))
        join_is_behind = False
        while not stopping.is_set():
            try:
                route_is_behind = router.step(may_wait=not join_is_behind)
                join_is_behind = joiner.step(_ECHO_SECONDS)
                fitter.step(joiner.owned, route_is_behind)
                reporter.step()
                uses.failures.publish(store)
                health.looped(_why_unready(router, joiner))
            except WritesLost:
                raise
            except Unavailable as error:
                with suppress(Unavailable):
                    reporter.step(error)
                _wait_out(error, stopping, health)


def _wait_out(error: Unavailable, stopping: threading.Event, health: Health) -> None:
    _log.warning("%s", error)
    metrics.OUTAGES.inc()
    health.looped(str(error))
    stopping.wait(_RETRY_SECONDS)


def _why_unready(router: Router, joiner: Joiner) -> str | None:
    if not (router.assignment.has_joined and joiner.has_joined):
        return "joining its groups"
    return None if joiner.is_counting else "restoring"
