"""`demo`: the whole loop on an embedded broker and a real Redis, with simulated visitors."""

import math
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import Producer
from rich.console import Console
from rich.live import Live

from stream_bandit.analysis.reading import read_report
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.local import demo_screen
from stream_bandit.local.env_file import KAFKA_VARIABLE, NAMESPACE_VARIABLE, REDIS_VARIABLE, write_env
from stream_bandit.local.ports import HOST
from stream_bandit.local.process import Process
from stream_bandit.local.redis import RedisServer
from stream_bandit.local.services import forget_variables, running_services, service_port, until_interrupted
from stream_bandit.local.visitors import CLICK_RATES, EXPERIMENT, DemoTraffic
from stream_bandit.operations.apply import apply_experiments
from stream_bandit.operations.install import install
from stream_bandit.settings import ENV_PREFIX, load_settings
from stream_bandit.store.connection import Store

# A verdict needs the weaker arms shown too, so the floor is far above its default.
_DEFINITION = {"name": EXPERIMENT, "arms": list(CLICK_RATES), "window": "5s", "floor": 0.2}
_VISIT_SECONDS = 0.05
_SCREEN_SECONDS = 0.5
# Output that is not a terminal gets a new table, and so less often.
_PIPED_SCREEN_SECONDS = 10.0


def run_demo(seconds: float | None, port: int | None) -> None:
    """Returns after `seconds` of traffic, or when interrupted. Raises BanditError if a process stops."""
    forget_variables(ENV_PREFIX)
    port = service_port(port)
    console = Console(markup=False, emoji=False, highlight=False)
    with until_interrupted(), ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-bandit-")))
        redis = RedisServer(directory / "redis")
        with console.status("Starting a broker, Redis, a consumer and the service"):
            variables = {
                KAFKA_VARIABLE: stack.enter_context(embedded_broker()),
                REDIS_VARIABLE: stack.enter_context(redis).url,
                NAMESPACE_VARIABLE: "bandit",
                # After a sleep or Ctrl-Z, the consumer restores from what the embedded broker still holds.
                f"{ENV_PREFIX}GRACE": "1m",
            }
            os.environ.update(variables)
            settings = load_settings()
            store = Store(settings)
            install(settings, embedded=True)
            experiment = parse_experiment(_DEFINITION)
            apply_experiments(store, [experiment], settings.grace)
            processes = [redis.process, *stack.enter_context(running_services(store, directory, port))]
        write_env(directory, variables)
        demo_screen.print_welcome(console, f"http://{HOST}:{port}", directory / "env")
        _send_traffic(console, store, DemoTraffic(f"{HOST}:{port}"), processes, seconds)
    console.print(f"\nStopped. To keep your data, run `{demo_screen.own_command()} dev`.", soft_wrap=True)


def _send_traffic(
    console: Console, store: Store, visitors: DemoTraffic, processes: Sequence[Process], seconds: float | None
) -> None:
    started = time.monotonic()
    end = math.inf if seconds is None else started + seconds
    next_screen = started if console.is_terminal else started + _PIPED_SCREEN_SECONDS
    with Live(console=console, auto_refresh=False) as live:
        while True:
            visitors.visit()
            for process in processes:
                process.check_running()
            now = time.monotonic()
            if now >= min(next_screen, end):
                report = read_report(store, EXPERIMENT)
                screen = demo_screen.results(report, visitors, now - started, console.width)
                if console.is_terminal:
                    live.update(screen, refresh=True)
                else:
                    console.print(screen)
                next_screen = now + (_SCREEN_SECONDS if console.is_terminal else _PIPED_SCREEN_SECONDS)
            if now >= end:
                return
            time.sleep(_VISIT_SECONDS)


@contextmanager
def embedded_broker() -> Iterator[str]:
    """librdkafka's mock broker. It starts at once, but keeps only 5 MiB a partition and has no admin calls.

    Yields its address, which other processes can use too. It lives in threads of this one."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()
